#include "admin/usage.h"

#include <stdlib.h>
#include <string.h>

#include "util/util.h"

static struct usage_row *
find_row(struct usage_row *table, uint64_t key)
{
	struct usage_row *row;

	HASH_FIND(hh, table, &key, sizeof(key), row);
	return row;
}

static struct usage_row *
add_row(struct usage *usage, struct usage_row **table, uint64_t key, const char *path)
{
	size_t size = strlen(path) + 1;
	struct usage_row *row = calloc(1, sizeof(*row) + size);

	if (row == NULL) {
		walk_note_failure(&usage->walk, -ENOMEM);
		return NULL;
	}
	row->key = key;
	memcpy(row->path, path, size);
	HASH_ADD(hh, *table, key, sizeof(row->key), row);
	return row;
}

static void
count(struct usage_tally *tally, const struct stat *st)
{
	tally->files++;
	tally->used_bytes += (uint64_t)st->st_blocks * S_BLKSIZE;
}

static void
count_file(struct usage *usage, const struct walk_entry *entry)
{
	const struct stat *st = &entry->st;
	struct usage_row *user = find_row(usage->users, st->st_uid);

	if (st->st_nlink > 1 && find_row(usage->linked, st->st_ino) != NULL) {
		return;
	}
	if (st->st_nlink > 1) {
		add_row(usage, &usage->linked, st->st_ino, "");
	}
	if (user != NULL || (user = add_row(usage, &usage->users, st->st_uid, "")) != NULL) {
		user->uid = st->st_uid;
		count(&user->tally, st);
	}
	count(&usage->total, st);
	if (entry->depth > 1) {
		count(&usage->branch, st);
	}
}

static bool
visit(struct walk *walk, const struct walk_entry *entry)
{
	struct usage *usage = BB_CONTAINER_OF(walk, struct usage, walk);

	if (!S_ISDIR(entry->st.st_mode)) {
		count_file(usage, entry);
	} else if (entry->depth == 1) {
		struct usage_row *row =
			add_row(usage, &usage->directories, HASH_COUNT(usage->directories), walk->path);

		if (row != NULL) {
			row->uid = entry->st.st_uid;
			row->tally = usage->branch;
		}
		usage->branch = (struct usage_tally){0};
	}
	return false;
}

int
usage_count(struct admin_task *task)
{
	struct usage *usage = BB_CONTAINER_OF(task, struct usage, task);

	usage->walk.visit = visit;
	return walk_run(&usage->walk, task);
}

static void
free_rows(struct usage_row *table)
{
	struct usage_row *row = table;

	HASH_CLEAR(hh, table);
	for (struct usage_row *next; row != NULL; row = next) {
		next = row->hh.next;
		free(row);
	}
}

void
usage_free_rows(struct usage *usage)
{
	free_rows(usage->users);
	free_rows(usage->directories);
	free_rows(usage->linked);
	walk_free_notes(&usage->walk);
}
