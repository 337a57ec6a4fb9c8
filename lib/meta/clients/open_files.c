#include "meta/clients/open_files.h"

#include <errno.h>
#include <sodium.h>

#include "cluster/cluster.h"
#include "meta/clients/client.h"
#include "rpc/server.h"
#include "rpc/session.h"

#define FILES_PER_CLIENT_MAX (1 << 20)
#define USES_MAX (1 << 24) /* each child has its own use of all that its parent has open */
#define RECENT_OPENS_MAX 4096

/* A file is recorded once it has been open this long, which is also how often that is looked at. */
#define RECORD_DELAY_NS (10 * BB_NS_PER_MS)

/*
 * A handle is 32 bits of its open's request id, 24 of its client's incarnation, and its enum bb_handle_bit.
 */
#define CLIENT_MASK UINT64_C(0xffffff00)

/* The part of a struct bb_file before its signature. */
#define KEY_BYTES offsetof(struct bb_file, capability)

struct open_file {
	struct bb_file name;
	UT_hash_handle hh;
	unsigned uses;
	struct lock_owner locks;
};

struct file_use {
	UT_hash_handle hh; /* in its client's `files` */
	struct open_file *file;
	struct client *client;
	uint64_t request_id; /* of the open; 0 if the file was inherited, received or restored */
	uint64_t record;
	bool is_restored;
	bool awaits_record;
	uint64_t opened_ns;
	TAILQ_ENTRY(file_use) unrecorded_link;
};

static struct file_use *
find_use(const struct client *client, const struct bb_file *name)
{
	struct file_use *use;

	HASH_FIND(hh, client->files, name, KEY_BYTES, use);
	return use;
}

static struct open_file *
find_file(const struct clients *clients, const struct bb_file *name)
{
	struct open_file *file;

	HASH_FIND(hh, clients->files.by_name, name, KEY_BYTES, file);
	return file;
}

/* ---- Records ---- */

static struct record
record_of(const struct file_use *use)
{
	return (struct record){RECORD_VERSION, RECORD_OF_OPEN, use->client->id, .open = use->file->name};
}

static void
stop_waiting(struct clients *clients, struct file_use *use)
{
	if (use->awaits_record) {
		TAILQ_REMOVE(&clients->files.unrecorded, use, unrecorded_link);
		use->awaits_record = false;
	}
}

static void
record_if_waiting(struct clients *clients, struct file_use *use)
{
	if (use == NULL || !use->awaits_record) {
		return;
	}
	stop_waiting(clients, use);
	if (use->client->record == 0) {
		records_put(&clients->records, &use->client->record, client_record(use->client));
	}
	records_put(&clients->records, &use->record, record_of(use));
}

/* False if there is no room for all. */
static bool
record_older_than(struct clients *clients, uint64_t age_ns)
{
	struct file_use *use;

	while ((use = TAILQ_FIRST(&clients->files.unrecorded)) != NULL &&
	       clients->env->now_ns - use->opened_ns >= age_ns) {
		if (!records_have_room(&clients->records)) {
			return false;
		}
		record_if_waiting(clients, use);
	}
	return true;
}

static void
on_records_due(struct timer *timer)
{
	struct clients *clients = BB_CONTAINER_OF(timer, struct clients, files.record_timer);

	if (!record_older_than(clients, RECORD_DELAY_NS)) {
		records_warn_of_shortage(&clients->records);
	}
	records_write(&clients->records);
	if (!TAILQ_EMPTY(&clients->files.unrecorded)) {
		timer_set(clients->env, timer, clients->env->now_ns + RECORD_DELAY_NS, on_records_due);
	}
}

static void
record_later(struct clients *clients, struct file_use *use)
{
	struct file_table *table = &clients->files;

	use->awaits_record = true;
	use->opened_ns = clients->env->now_ns;
	TAILQ_INSERT_TAIL(&table->unrecorded, use, unrecorded_link);
	if (!timer_is_running(&table->record_timer)) {
		timer_set(clients->env, &table->record_timer, use->opened_ns + RECORD_DELAY_NS,
			  on_records_due);
	}
}

void
files_record_all(struct clients *clients)
{
	record_older_than(clients, 0);
}

/* Records every client's open files: another process may share this one, and then keeps its locks alive. */
void
files_record_for_lock(struct clients *clients, struct session *session, const struct bb_file *file)
{
	files_record_all(clients);
	record_if_waiting(clients, find_use(session->client, file));
}

void
files_each_record(const struct client *client, record_visitor *visit, void *context)
{
	for (const struct file_use *use = client->files; use != NULL; use = use->hh.next) {
		const struct record record = record_of(use);

		visit(context, &record);
	}
}

/* ---- Closing ---- */

static void
close_if_unused(struct clients *clients, struct open_file *file)
{
	struct file_table *table = &clients->files;

	if (file->uses > 0) {
		return;
	}
	locks_drop_all(&clients->locks, &file->locks);
	table->hooks.release(table->hooks.context, &file->name);
	HASH_DEL(table->by_name, file);
	free(file);
}

static void
drop_use(struct clients *clients, struct file_use *use)
{
	struct file_table *table = &clients->files;
	uint64_t ino = use->file->name.ino;

	assert(table->use_count > 0 && use->file->uses > 0);
	stop_waiting(clients, use);
	/*
	 * A parent may close a file that its child has only just inherited. If the parent's record went
	 * before the child had one, a crash would lose the file and its locks.
	 */
	if (use->record != 0 && use->file->uses > 1) {
		files_record_all(clients);
	}
	records_drop(&clients->records, &use->record);
	HASH_DEL(use->client->files, use);
	table->use_count--;
	use->file->uses--;
	close_if_unused(clients, use->file);
	free(use);
	if (table->hooks.closed != NULL) {
		table->hooks.closed(table->hooks.context, ino);
	}
}

void
files_close(struct clients *clients, struct session *session, const struct bb_file *file, bool keep_locks)
{
	struct file_use *use = find_use(session->client, file);

	if (use == NULL) {
		return;
	}
	if (!keep_locks && (file->handle & BB_HANDLE_OPEN)) {
		locks_drop_on_close(&clients->locks, &session->client->locks, file->ino);
	}
	drop_use(clients, use);
}

void
files_close_all(struct clients *clients, struct client *client)
{
	struct file_use *use, *next;

	HASH_ITER(hh, client->files, use, next) {
		drop_use(clients, use);
	}
}

/* ---- Opening ---- */

static int
add_use(struct clients *clients, struct client *client, struct open_file *file)
{
	bool is_full = clients->files.use_count >= USES_MAX;
	struct file_use *use = is_full ? NULL : malloc(sizeof(*use));

	if (use == NULL) {
		close_if_unused(clients, file);
		return is_full ? -ENFILE : -ENOMEM;
	}
	clients->files.use_count++;
	*use = (struct file_use){.file = file, .client = client};
	file->uses++;
	HASH_ADD_KEYPTR(hh, client->files, &file->name, KEY_BYTES, use);
	if (client->id != 0 && records_are_kept(&clients->records)) {
		record_later(clients, use);
	}
	return 0;
}

/* Gives the client a use of the file, which is opened unless another client has it. */
static int
take_up(struct clients *clients, struct client *client, const struct bb_file *name)
{
	struct file_table *table = &clients->files;
	struct open_file *file = find_file(clients, name);

	if (HASH_COUNT(client->files) >= FILES_PER_CLIENT_MAX) {
		return -EMFILE;
	}
	if (file != NULL) {
		return add_use(clients, client, file);
	}
	file = malloc(sizeof(*file));
	if (file == NULL) {
		return -ENOMEM;
	}
	int rc = table->hooks.hold != NULL ? table->hooks.hold(table->hooks.context, name) : 0;

	if (rc != 0) {
		free(file);
		return rc;
	}
	*file = (struct open_file){.name = *name, .locks.handle = name->handle};
	HASH_ADD(hh, table->by_name, name, KEY_BYTES, file);
	return add_use(clients, client, file);
}

static uint64_t
sign(struct clients *clients, const struct session *session, const struct bb_file *file)
{
	const uint64_t words[] = {file->ino, file->handle,
				  clients->server->config.binds_to_user ? session->caller.uid : UINT64_MAX};
	uint64_t signature;

	crypto_shorthash((unsigned char *)&signature, (const unsigned char *)words, sizeof(words),
			 cluster_secret(clients->cluster));
	return signature;
}

static uint64_t
client_bits(const struct client *client)
{
	return (uint64_t)client->incarnation << 8 & CLIENT_MASK;
}

uint32_t
files_handle_bits(uint32_t open_flags)
{
	if (open_flags & BB_OPEN_PATH) {
		return open_flags & BB_OPEN_PIN ? BB_HANDLE_PIN : 0;
	}
	uint32_t access = (open_flags & BB_OPEN_READ ? BB_HANDLE_READ : 0) |
			  (open_flags & BB_OPEN_WRITE ? BB_HANDLE_WRITE : 0);

	return BB_HANDLE_OPEN | (open_flags & BB_OPEN_NO_DATA ? 0 : access);
}

static uint64_t
handle_for(const struct client *client, uint64_t request_id, uint32_t bits)
{
	return bits != 0 ? request_id << 32 | client_bits(client) | bits : 0;
}

struct bb_file
files_name(struct clients *clients, const struct session *session, uint64_t request_id, uint64_t ino,
	   uint32_t bits)
{
	struct bb_file file = {ino, handle_for(session->client, request_id, bits), 0};

	file.capability = sign(clients, session, &file);
	return file;
}

int
files_open(struct clients *clients, struct session *session, uint64_t request_id, uint64_t ino, uint32_t bits,
	   struct bb_file *file)
{
	assert(!session->client->ended);
	*file = files_name(clients, session, request_id, ino, bits);
	if (bits == 0 || find_use(session->client, file) != NULL) {
		return 0;
	}
	int rc = take_up(clients, session->client, file);

	if (rc == 0) {
		find_use(session->client, file)->request_id = request_id;
	}
	return rc;
}

/* The open has not returned, so only the opens that other threads have made since can be newer. */
static struct file_use *
find_earlier_copy(const struct client *client, uint64_t request_id, uint32_t bits)
{
	struct file_use *use = client->files != NULL
				       ? ELMT_FROM_HH(client->files->hh.tbl, client->files->hh.tbl->tail)
				       : NULL;

	for (unsigned i = 0; use != NULL && i < RECENT_OPENS_MAX; i++, use = use->hh.prev) {
		if (((use->file->name.handle ^ handle_for(client, request_id, bits)) & ~CLIENT_MASK) == 0 &&
		    (use->request_id == request_id || use->is_restored)) {
			return use;
		}
	}
	return NULL;
}

/*
 * If the earlier copy went to a target that has been drained since, its handle has that target's incarnation
 * of the client, and the answer from here will have this one's.
 */
uint64_t
files_resume_open(struct clients *clients, struct session *session, uint64_t request_id, uint32_t bits)
{
	const struct file_use *use = bits != 0 ? find_earlier_copy(session->client, request_id, bits) : NULL;
	struct bb_file earlier = use != NULL ? use->file->name : (struct bb_file){0}, file;

	if (use == NULL || files_open(clients, session, request_id, earlier.ino, bits, &file) != 0) {
		return 0;
	}
	if (file.handle != earlier.handle) {
		files_close(clients, session, &earlier, true);
	}
	return earlier.ino;
}

int
files_inherit(struct clients *clients, struct client *child, const struct client *parent)
{
	int rc = HASH_COUNT(parent->files) > USES_MAX - clients->files.use_count ? -ENFILE : 0;

	for (const struct file_use *use = parent->files; use != NULL && rc == 0; use = use->hh.next) {
		rc = find_use(child, &use->file->name) == NULL ? add_use(clients, child, use->file) : 0;
	}
	return rc;
}

void
files_restore(struct clients *clients, struct client *client, const struct bb_file *file)
{
	if (find_use(client, file) == NULL && take_up(clients, client, file) == 0) {
		find_use(client, file)->is_restored = true;
	}
	record_if_waiting(clients, find_use(client, file));
}

unsigned
files_open_count(const struct clients *clients)
{
	return HASH_COUNT(clients->files.by_name);
}

/* ---- Using a handle ---- */

void
files_receive(struct clients *clients, struct session *session, const struct bb_request *wire)
{
	const struct bb_file *file = &wire->file;

	if (wire->op == BB_OP_STATFS && (wire->arg.flags & BB_STATFS_RECEIVED) &&
	    (file->handle & (BB_HANDLE_OPEN | BB_HANDLE_PIN)) && find_use(session->client, file) == NULL &&
	    file->capability == sign(clients, session, file)) {
		take_up(clients, session->client, file);
	}
}

int
files_check(struct clients *clients, struct session *session, const struct bb_file *file,
	    uint32_t needed_bits)
{
	bool is_open = file->handle & (BB_HANDLE_OPEN | BB_HANDLE_PIN);

	if ((file->handle & needed_bits) != needed_bits) {
		return -EBADF;
	}
	const struct file_use *use = is_open ? find_use(session->client, file) : NULL;

	/*
	 * Even a file that the client holds needs its signature. After exec the client still holds the files
	 * that were closed on exec, and only the lack of their signatures keeps the new program, perhaps
	 * another user's, from them.
	 */
	if ((file->ino == 0 && file->handle == 0) ||
	    (use != NULL && use->file->name.capability == file->capability)) {
		return 0;
	}
	if (file->capability != sign(clients, session, file)) {
		return -ESTALE;
	}
	if (!is_open || use != NULL) {
		return 0;
	}
	/*
	 * The handle is genuine, and the client has no use of it. If this client opened it, then it has
	 * closed it since, unless the target restarted before it had recorded the file. If another client
	 * opened it, that one has passed it on.
	 */
	if ((file->handle & CLIENT_MASK) == client_bits(session->client) && !session->client->restored) {
		return -EBADF;
	}
	return take_up(clients, session->client, file);
}

struct lock_owner *
files_lock_owner(const struct clients *clients, const struct bb_file *name)
{
	struct open_file *file = find_file(clients, name);

	return file != NULL ? &file->locks : NULL;
}

int
files_check_locks(struct clients *clients, struct session *session, const struct bb_request *wire,
		  uint32_t needed_bits)
{
	const struct bb_file *file = &wire->file;
	bool uses_file = wire->op != BB_OP_SETLK && (needed_bits != 0 || wire->op == BB_OP_TRUNCATE);

	if (!uses_file || clients->locks.lost_count == 0 || !(file->handle & BB_HANDLE_OPEN)) {
		return 0;
	}
	bool is_lost = locks_are_lost(&clients->locks, &session->client->locks, file->ino) ||
		       locks_are_lost(&clients->locks, files_lock_owner(clients, file), file->ino);

	return is_lost ? -EIO : 0;
}
