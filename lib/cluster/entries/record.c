#include "cluster/entries/record.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cluster/context.h"
#include "cluster/ledger.h"
#include "store/commit.h"
#include "store/private.h"
#include "store/store.h"

#define IDENTITY "cluster.identity"
#define PAGE "cluster.page.%u"

struct record_write {
	struct inbox_message message;
	unsigned page;
	int status;
	size_t size;
	_Alignas(struct identity) char value[];
};

struct page_name {
	char text[32];
};

static struct page_name
name_of(unsigned page)
{
	struct page_name name;

	snprintf(name.text, sizeof(name.text), PAGE, page);
	return name;
}

/* ---- Reading ---- */

static bool
is_sound(const struct identity *identity)
{
	return identity->reserved == 0 && identity->name[CLUSTER_NAME_MAX] == '\0' &&
	       identity->etcd_name[CLUSTER_NAME_MAX] == '\0';
}

int
record_read_identity(struct cluster *cluster, struct identity *identity)
{
	int rc = private_load(cluster->store, BBFS_ROOT, IDENTITY, identity, sizeof(*identity));

	if (rc == 0 && !is_sound(identity)) {
		return private_reject(cluster->store, BBFS_ROOT, IDENTITY);
	}
	return rc;
}

/* Adds the page's sound lines. Returns false if it has others. */
static bool
read_page(struct bbfs *fs, unsigned page, char value[BBFS_XATTR_MAX], struct bb_text *lines)
{
	int size = bbfs_get_private(fs, BBFS_ROOT, name_of(page).text, value, BBFS_XATTR_MAX);
	char *end = value + bb_max(size, 0);
	bool is_whole = size >= 0 || size == -ENODATA;

	for (char *line = value, *newline; line < end; line = newline + 1) {
		newline = memchr(line, '\n', (size_t)(end - line));
		if (newline == NULL) {
			return false;
		}
		*newline = '\0';
		if (line + strlen(line) == newline && ledger_line_is_sound(line)) {
			bb_text_add(lines, "%s\n", line);
		} else {
			is_whole = false;
		}
	}
	return is_whole;
}

/*
 * Suppose that the line of a job is lost. A "seen/" entry would still say that this store has taken that job,
 * so when another target sends it, it would be taken for deleted, throughout the cluster. So after any lost
 * line the "seen/" entries are erased.
 */
char *
record_read_ledger(struct cluster *cluster)
{
	char value[BBFS_XATTR_MAX];
	struct bb_text lines = {0};
	bool has_lost_lines = false;

	for (unsigned page = 0; page < RECORD_PAGES; page++) {
		if (has_lost_lines && page >= RECORD_FIRST_SEEN_PAGE) {
			record_write_page(cluster, page, "");
		} else if (!read_page(cluster->store->fs, page, value, &lines)) {
			has_lost_lines = true;
			env_log(cluster->env,
				"the store's record \"%s\" is damaged or of a later version, so a setting "
				"may be missing; unless another target has it, set it again with bbctl",
				name_of(page).text);
		}
	}
	return bb_text_end(&lines);
}

/* ---- Writing ---- */

static int
set_attribute(struct store *store, const char *name, const struct record_write *write)
{
	const void *value = write->size > 0 ? write->value : NULL;
	char old[BBFS_XATTR_MAX];
	int old_size = bbfs_get_private(store->fs, BBFS_ROOT, name, old, sizeof(old));

	if (old_size == (int)write->size && memcmp(old, write->value, write->size) == 0) {
		return 0;
	}
	return STORE_APPLY(store, bbfs_set_private(store->fs, BBFS_ROOT, name, value, write->size));
}

static void
write_identity(struct cluster *cluster, struct inbox_message *message)
{
	struct record_write *write = BB_CONTAINER_OF(message, struct record_write, message);

	members_set_founder(cluster, ((struct identity *)write->value)->founder);

	int rc = set_attribute(cluster->store, IDENTITY, write);

	if (rc != 0) {
		env_log(cluster->env,
			"the store cannot keep %s, which a restart will have to learn from the others: %s",
			IDENTITY, strerror(-rc));
	}
	free(write);
}

int
record_status(const struct record *record, unsigned first, unsigned end)
{
	for (unsigned page = first; record->refused_count > 0 && page < end; page++) {
		if (record->refused[page] != NULL) {
			return record->refused[page]->status;
		}
	}
	return 0;
}

/*
 * A page of "seen/" entries is held back while any page of settings is refused. Otherwise a restart would
 * find a field seen and absent, and delete it throughout the cluster.
 */
static void
write_page(struct cluster *cluster, struct inbox_message *message)
{
	struct record_write *write = BB_CONTAINER_OF(message, struct record_write, message);
	struct record *record = &cluster->record;
	struct record_write *former = record->refused[write->page];
	unsigned count_before = record->refused_count;
	int rc = 0;

	if (write->page >= RECORD_FIRST_SEEN_PAGE) {
		rc = record_status(record, RECORD_FIRST_SETTINGS_PAGE, RECORD_FIRST_SEEN_PAGE);
	}
	if (rc == 0) {
		rc = set_attribute(cluster->store, name_of(write->page).text, write);
	}
	write->status = rc;
	record->refused_count += (rc != 0) - (former != NULL);
	record->refused[write->page] = rc != 0 ? write : NULL;
	if (count_before == 0 && record->refused_count > 0) {
		env_log(cluster->env,
			"the store cannot keep the latest settings: %s; trying again until it can",
			strerror(-rc));
	} else if (count_before > 0 && record->refused_count == 0) {
		env_log(cluster->env, "the store has kept all the settings now");
	}
	if (former != write) {
		free(former);
	}
	if (rc == 0) {
		free(write);
	}
}

void
record_retry(struct cluster *cluster)
{
	struct record *record = &cluster->record;

	for (unsigned page = 0; record->refused_count > 0 && page < RECORD_PAGES; page++) {
		if (record->refused[page] != NULL) {
			write_page(cluster, &record->refused[page]->message);
		}
	}
}

static struct record_write *
make_write(struct cluster *cluster, const void *value, size_t size)
{
	struct record_write *write = env_must_alloc(cluster->env, sizeof(*write) + size);

	write->size = size;
	memcpy(write->value, value, size);
	return write;
}

void
record_write_identity(struct cluster *cluster, const struct identity *identity)
{
	inbox_post(&cluster->inbox, &make_write(cluster, identity, sizeof(*identity))->message,
		   write_identity);
}

void
record_write_page(struct cluster *cluster, unsigned page, const char *lines)
{
	struct record_write *write = make_write(cluster, lines, strlen(lines));

	write->page = page;
	inbox_post(&cluster->inbox, &write->message, write_page);
}

void
record_destroy(struct record *record)
{
	for (unsigned page = 0; record->refused_count > 0 && page < RECORD_PAGES; page++) {
		free(record->refused[page]);
	}
}
