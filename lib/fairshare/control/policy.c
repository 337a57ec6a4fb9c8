#include "fairshare/control/policy.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

const char *const fairshare_level_names[FAIRSHARE_LEVELS + 1] = {
	[FAIRSHARE_GROUP] = "group",
	[FAIRSHARE_ACCOUNT] = "account",
	[FAIRSHARE_USER] = "user",
};

const char *const fs_basis_names[FS_BASES] = {
	[FS_JOB] = "job",   [FS_SIZE] = "size", [FS_PRIORITY] = "priority",
	[FS_FIFO] = "fifo", [FS_GIFT] = "gift", [FS_TBF] = "tbf",
};

static int
find(const char *word, const char *const *names, int count)
{
	while (--count >= 0 && strcmp(word, names[count]) != 0) {
	}
	return count;
}

static int
refuse(const char *name, const char *word, const char *cause, struct bb_error *error)
{
	return bb_fail(
		error, -EINVAL,
		"policy '%.96s': '%.96s' %s; use fifo, gift, tbf, or levels from group, account and user "
		"followed by job, size or priority, as in user-size-fair",
		name, word, cause);
}

/* Returns what is wrong with the word, or NULL. */
static const char *
add_level(struct fs_policy *policy, const char *word, bool *closed)
{
	int level = find(word, fairshare_level_names, FAIRSHARE_LEVELS);
	int basis = find(word, fs_basis_names, FS_FIFO);

	if (level < 0 && basis < 0) {
		return "is not a level";
	}
	if (*closed) {
		return "comes after the last level";
	}
	if (basis >= 0) {
		policy->basis = basis;
		*closed = true;
		return NULL;
	}
	for (unsigned i = 0; i < policy->level_count; i++) {
		if ((int)policy->levels[i] == level) {
			return "is there twice";
		}
	}
	policy->levels[policy->level_count++] = level;
	return NULL;
}

int
fs_policy_parse(const char *name, struct fs_policy *policy, struct bb_error *error)
{
	char words[sizeof(policy->name)];
	int rival = find(name, fs_basis_names, FS_BASES);

	*policy = (struct fs_policy){.basis = rival >= FS_FIFO ? rival : FS_JOB};
	if (snprintf(policy->name, sizeof(policy->name), "%s", name) >= (int)sizeof(policy->name)) {
		return refuse(name, "...", "is too long", error);
	}
	memcpy(words, policy->name, sizeof(words));

	char *rest = rival >= FS_FIFO ? NULL : words;
	bool after_level = false;
	bool closed = false;

	while (rest != NULL) {
		const char *word = strsep(&rest, "-");

		if (after_level && strcmp(word, rest != NULL ? "then" : "fair") == 0) {
			after_level = false;
			continue;
		}
		const char *cause = add_level(policy, word, &closed);

		if (cause != NULL) {
			return refuse(name, word, cause, error);
		}
		after_level = true;
	}
	return 0;
}

int
fairshare_check_policy(const char *policy, struct bb_error *error)
{
	struct fs_policy parsed;

	return fs_policy_parse(policy, &parsed, error);
}
