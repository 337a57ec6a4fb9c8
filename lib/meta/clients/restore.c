#include "meta/clients/restore.h"

#include "spdk/thread.h"

#include "bdev/fairshare/service.h"
#include "devices/devices.h"
#include "forward/forward.h"
#include "legacy.h"
#include "meta/clients/client.h"
#include "meta/clients/files.h"
#include "store/store.h"
#include "util/util.h"

#define POLL_US 10000
#define FORMAT_1_OPEN_PAGES 64

static struct {
	struct spdk_poller *poller;
	bool has_warned;
	struct bbfs_waiter waiter;
	step_done_fn stopped;
} state;

/* ---- From records ---- */

static void
restore_client(const struct record *record)
{
	if (record->client_id == 0 || client_find(g_target.clients, record->client_id) != NULL) {
		return;
	}
	struct client *client = client_find_or_make(g_target.clients, record->client_id);

	if (client != NULL) {
		client->probe.listener = record->client.listener;
		client->incarnation = record->client.incarnation;
		client->job_crc = record->client.job_crc;
		client->restored = true;
	}
}

/* A record may outlive what it refers to: an open file's lock, say, if only a target had that file open. */
static void
restore(void *unused, const struct record *record)
{
	struct client *client = client_find(g_target.clients, record->client_id);

	(void)unused;
	if (record->version != RECORD_VERSION) {
		return;
	}
	if (record->type == RECORD_OF_CLIENT) {
		restore_client(record);
	} else if (record->type == RECORD_OF_OPEN && client != NULL) {
		files_restore(client, &record->open);
	} else if (record->type == RECORD_OF_LOCK) {
		const struct bb_file file = {record->lock.ino, record->lock.handle, 0};
		struct lock_holder *holder = client != NULL ? &client->locks : files_lock_holder(&file);

		if (holder != NULL) {
			locks_set(holder, record->lock.ino, &record->lock.range);
		}
	}
}

void
clients_restore(struct clients *context_, const struct record *records, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		restore(NULL, &records[i]);
	}
}

static void
review(struct client *client, void *unused)
{
	(void)unused;
	client_review(g_target.clients, client);
}

void
clients_review(struct clients *context_)
{
	clients_each(review, NULL);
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
export_client(struct client *client, void *export)
{
	const struct record record = client_record(client);

	if (client->files != NULL) {
		export_record(export, &record);
		files_each_record(client, export_record, export);
	}
}

static void
export_all(struct exported *export)
{
	export->count = 0;
	clients_each(export_client, export);
	locks_each_record(export_record, export);
}

struct record *
clients_export(struct clients *context_, size_t *count)
{
	struct exported export = {0};

	export_all(&export);
	export.records = calloc(export.count + 1, sizeof(*export.records));
	export_all(&export);
	*count = export.count;
	return export.records;
}

/* ---- The start and the stop ---- */

static int
poll_clients(void *unused)
{
	uint64_t change_count = records_change_count(g_target.clients);
	int work = probes_retry();
	bool fits =
		files_record_opened_by(g_target.clients, fairshare_service_now_ns() - POLL_US * BB_NS_PER_US);

	(void)unused;
	records_write(g_target.clients);
	if (!state.has_warned && !(fits && records_are_complete(g_target.clients))) {
		log_line("more files are open and locked than this store can record, so some would not "
			 "outlast a restart; a larger store records more");
		state.has_warned = true;
	}
	return work > 0 || records_change_count(g_target.clients) != change_count ? SPDK_POLLER_BUSY
										  : SPDK_POLLER_IDLE;
}

/* Version 0.1 listed open files in these attributes. Its clients cannot come back to this version. */
static void
remove_old_lists(void)
{
	char name[16];

	for (unsigned page = 0; page < FORMAT_1_OPEN_PAGES; page++) {
		snprintf(name, sizeof(name), "open.%u", page);
		bbfs_set_private(g_target.store->fs, BBFS_ROOT, name, NULL, 0);
	}
}

void
clients_start(step_done_fn done)
{
	struct bb_error error;
	int rc = probes_open();

	if (rc == 0 && store_is_persistent(g_target.store)) {
		remove_old_lists();
		rc = records_start(g_target.store->fs, restore);
		clients_review(g_target.clients);
	}
	state.poller = rc == 0 ? SPDK_POLLER_REGISTER(poll_clients, NULL, POLL_US) : NULL;
	done(state.poller != NULL ? 0 : bb_fail(&error, -ENOMEM, "no memory for the open files and locks"),
	     &error);
}

static void
finish_stop(struct bbfs_waiter *waiter, int status)
{
	if (status == 0 && records_write(g_target.clients) == -EAGAIN) {
		bbfs_sync(g_target.store->fs, waiter);
		return;
	}
	records_stop();
	store_keep_orphans(g_target.store);
	clients_end(NULL);
	state.stopped(0, NULL);
}

void
clients_stop(step_done_fn done)
{
	spdk_poller_unregister(&state.poller);
	files_record_opened_by(g_target.clients, UINT64_MAX);
	state.stopped = done;
	state.waiter.done = finish_stop;
	finish_stop(&state.waiter, 0);
}
