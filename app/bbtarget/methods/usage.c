/* bbtarget_get_usage: the space under a directory, by user and by the directories in it. */
#include "spdk/rpc.h"

#include "admin/walk.h"
#include "bdev/fairshare/rpc_params.h"
#include "util/hash.h"
#include "util/util.h"

struct tally {
	uint64_t files;
	uint64_t used_bytes;
};

/* For a user, for a directory, or for a file with several names that has been counted. */
struct row {
	uint64_t key;
	UT_hash_handle hh;
	struct tally tally;
	uint32_t uid;
	char path[];
};

struct usage {
	struct walk walk;
	struct tally total;
	struct tally branch; /* of the directory that is being walked */
	struct row *users;
	struct row *directories;
	struct row *linked;
};

static struct row *
find_row(struct row *table, uint64_t key)
{
	struct row *row;

	HASH_FIND(hh, table, &key, sizeof(key), row);
	return row;
}

static struct row *
add_row(struct usage *usage, struct row **table, uint64_t key, const char *path)
{
	size_t size = strlen(path) + 1;
	struct row *row = calloc(1, sizeof(*row) + size);

	if (row == NULL) {
		walk_note_failure(&usage->walk, -ENOMEM);
		return NULL;
	}
	row->key = key;
	memcpy(row->path, path, size);
	rpc_mend_utf8(row->path);
	HASH_ADD(hh, *table, key, sizeof(row->key), row);
	return row;
}

static void
count(struct tally *tally, const struct stat *st)
{
	tally->files++;
	tally->used_bytes += (uint64_t)st->st_blocks * S_BLKSIZE;
}

static void
count_file(struct usage *usage, const struct walk_entry *entry)
{
	const struct stat *st = &entry->st;
	struct row *user = find_row(usage->users, st->st_uid);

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
		struct row *row =
			add_row(usage, &usage->directories, HASH_COUNT(usage->directories), walk->path);

		if (row != NULL) {
			row->uid = entry->st.st_uid;
			row->tally = usage->branch;
		}
		usage->branch = (struct tally){0};
	}
	return false;
}

static int
run(struct chore *chore, struct bbio *client)
{
	return walk_run((struct walk *)chore, client);
}

static void
write_tally(struct spdk_json_write_ctx *json, const struct tally *tally)
{
	spdk_json_write_named_uint64(json, "files", tally->files);
	spdk_json_write_named_uint64(json, "used_bytes", tally->used_bytes);
}

static void
write_rows(struct spdk_json_write_ctx *json, const char *name, const struct row *row)
{
	spdk_json_write_named_array_begin(json, name);
	for (; row != NULL; row = row->hh.next) {
		spdk_json_write_object_begin(json);
		if (row->path[0] != '\0') {
			spdk_json_write_named_string(json, "path", row->path);
		}
		spdk_json_write_named_uint32(json, "uid", row->uid);
		write_tally(json, &row->tally);
		spdk_json_write_object_end(json);
	}
	spdk_json_write_array_end(json);
}

static void
answer(struct chore *chore, struct spdk_json_write_ctx *json)
{
	const struct usage *usage = (struct usage *)chore;

	spdk_json_write_object_begin(json);
	write_tally(json, &usage->total);
	write_rows(json, "users", usage->users);
	write_rows(json, "directories", usage->directories);
	walk_write_notes(&usage->walk, json);
	spdk_json_write_object_end(json);
}

static void
free_rows(struct row *table)
{
	struct row *row = table;

	HASH_CLEAR(hh, table);
	for (struct row *next; row != NULL; row = next) {
		next = row->hh.next;
		free(row);
	}
}

static void
release(struct chore *chore)
{
	struct usage *usage = (struct usage *)chore;

	free_rows(usage->users);
	free_rows(usage->directories);
	free_rows(usage->linked);
	walk_free_notes(&usage->walk);
}

static void
rpc_bbtarget_get_usage(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct rpc_param table[] = {{RPC_TEXT(struct walk, path, 1)}};
	struct usage usage = {.walk = {.chore = {.run = run, .answer = answer, .release = release},
				       .path = "/",
				       .visit = visit}};

	if (rpc_params_read(request, params, table, BB_COUNT_OF(table), &usage.walk, NULL)) {
		chore_submit(request, &usage.walk.chore, sizeof(usage));
	}
}
SPDK_RPC_REGISTER("bbtarget_get_usage", rpc_bbtarget_get_usage, SPDK_RPC_RUNTIME)
