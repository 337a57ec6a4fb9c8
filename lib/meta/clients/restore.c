#include "meta/clients/restore.h"

#include <stdio.h>

#include "store/commit.h"
#include "store/store.h"

#define FORMAT_1_OPEN_PAGES 64

/* ---- From records ---- */

static void
restore_client(struct clients *clients, const struct record *record)
{
	if (record->client_id == 0 || client_find(clients, record->client_id) != NULL) {
		return;
	}
	struct client *client = client_find_or_make(clients, record->client_id);

	if (client != NULL) {
		client->probe.listener = record->client.listener;
		client->incarnation = record->client.incarnation;
		client->job_crc = record->client.job_crc;
		client->restored = true;
	}
}

/* A record may outlive what it refers to: an open file's lock, say, if only a target had that file open. */
static void
restore(void *context, const struct record *record)
{
	struct clients *clients = context;
	struct client *client = client_find(clients, record->client_id);

	if (record->version != RECORD_VERSION) {
		return;
	}
	if (record->type == RECORD_OF_CLIENT) {
		restore_client(clients, record);
	} else if (record->type == RECORD_OF_OPEN && client != NULL) {
		files_restore(clients, client, &record->open);
	} else if (record->type == RECORD_OF_LOCK) {
		const struct bb_file file = {record->lock.ino, record->lock.handle, 0};
		struct lock_owner *owner = client != NULL ? &client->locks : files_lock_owner(clients, &file);

		if (owner != NULL) {
			locks_set(&clients->locks, owner, record->lock.ino, &record->lock.range);
		}
	}
}

void
clients_restore(struct clients *clients, const struct record *records, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		restore(clients, &records[i]);
	}
}

void
clients_review(struct clients *clients)
{
	struct client *client, *next;

	HASH_ITER(hh, clients->by_id, client, next) {
		client_review(client);
	}
}

/* ---- To records ---- */

struct exported {
	struct record *records; /* NULL while they are only counted */
	size_t count;
};

static void
export_record(void *context, const struct record *record)
{
	struct exported *export = context;

	if (export->records != NULL) {
		export->records[export->count] = *record;
	}
	export->count++;
}

static void
export_all(const struct clients *clients, struct exported *export)
{
	export->count = 0;
	for (const struct client *client = clients->by_id; client != NULL; client = client->hh.next) {
		const struct record record = client_record(client);

		if (client->files != NULL) {
			export_record(export, &record);
			files_each_record(client, export_record, export);
		}
	}
	locks_each_record(&clients->locks, export_record, export);
}

struct record *
clients_export(struct clients *clients, size_t *count)
{
	struct exported export = {0};

	export_all(clients, &export);
	export.records = calloc(export.count + 1, sizeof(*export.records));
	export_all(clients, &export);
	*count = export.count;
	return export.records;
}

/* ---- The start and the stop ---- */

/* Version 0.1 listed open files in these attributes. Its clients cannot come back to this version. */
static void
remove_old_lists(struct bbfs *fs)
{
	char name[16];

	for (unsigned page = 0; page < FORMAT_1_OPEN_PAGES; page++) {
		snprintf(name, sizeof(name), "open.%u", page);
		bbfs_set_private(fs, BBFS_ROOT, name, NULL, 0);
	}
}

int
clients_start(struct clients *clients, struct bb_error *error)
{
	if (!store_is_persistent(clients->store)) {
		return 0;
	}
	remove_old_lists(clients->store->fs);

	int rc = records_start(&clients->records, clients->env, clients->store->fs, restore, clients);

	clients_review(clients);
	return rc == 0 ? 0 : bb_fail(error, rc, "no memory for the open files and locks");
}

/*
 * The absent clients are ended only to free their memory. So the records stop first, or that would drop them,
 * and the store keeps the removed files that those clients had open.
 */
void
clients_stop(struct clients *clients)
{
	timer_cancel(clients->env, &clients->files.record_timer);
	files_record_all(clients);
	STORE_APPLY(clients->store, records_write(&clients->records));
	records_stop(&clients->records);
	store_keep_orphans(clients->store);
	while (clients->by_id != NULL) {
		client_end(clients->by_id);
	}
}
