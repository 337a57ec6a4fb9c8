#include "cache/backing/private_name.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "proto/stage.h"

#define TEMPORARY_MARK BB_DRAFT_PREFIX "aside-"

static struct private_name
mark_of(struct name_owner owner)
{
	struct private_name mark;

	snprintf(mark.text, sizeof(mark.text), TEMPORARY_MARK "%08" PRIx32 "%" PRIx64, owner.store_tag,
		 owner.ino);
	return mark;
}

struct private_name
name_before_temporary(struct name_owner owner, const char *name)
{
	const struct private_name mark = mark_of(owner);
	size_t length = strlen(name), mark_length = strlen(mark.text);
	struct private_name before = {""}, released;

	/* Release 0.1.0 kept no NAME, so the inode number has to do. */
	snprintf(released.text, sizeof(released.text), TEMPORARY_MARK "%" PRIx64, owner.ino);
	if (strcmp(name, released.text) == 0) {
		stpcpy(before.text, name + strlen(TEMPORARY_MARK));
	} else if (strncmp(name, mark.text, mark_length) == 0 && name[mark_length] == '-') {
		stpcpy(before.text, name + mark_length + 1);
	} else if (length > mark_length && strcmp(name + length - mark_length, mark.text) == 0) {
		memcpy(before.text, name, length - mark_length);
	}
	return before;
}

bool
name_is_temporary(struct name_owner owner, const char *name)
{
	return name_before_temporary(owner, name).text[0] != '\0';
}

struct private_name
temporary_name(struct name_owner owner, const char *name, bool is_hidden)
{
	const struct private_name mark = mark_of(owner), before = name_before_temporary(owner, name);
	const char *kept = before.text[0] != '\0' ? before.text : name;
	size_t length = strnlen(kept, BBFS_NAME_MAX - strlen(mark.text) - is_hidden);
	struct private_name temporary = {""};

	if (is_hidden) {
		memcpy(stpcpy(stpcpy(temporary.text, mark.text), "-"), kept, length);
	} else {
		stpcpy(mempcpy(temporary.text, kept, length), mark.text);
	}
	return temporary;
}

struct private_name
name_to_remove(struct name_owner owner)
{
	struct private_name name;

	snprintf(name.text, sizeof(name.text), BB_DRAFT_PREFIX "removed-%08" PRIx32 "%" PRIx64,
		 owner.store_tag, owner.ino);
	return name;
}
