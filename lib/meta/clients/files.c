#include "meta/clients/files.h"

#include <sodium.h>

#include "bdev/fairshare/service.h"
#include "cluster/cluster.h"
#include "forward/forward.h"
#include "legacy.h"
#include "meta/clients/client.h"
#include "meta/meta.h"
#include "rpc/session.h"

#define FILES_PER_CLIENT_MAX (1 << 20)
#define USES_MAX (1 << 24) /* each child has its own use of all that its parent has open */

/* A handle is 32 bits of its call's token, 24 of its client's incarnation, and its enum bb_handle_bit. */
#define CLIENT_MASK UINT64_C(0xffffff00)

/* The part of a struct bb_file before its ticket. */
#define KEY_BYTES offsetof(struct bb_file, ticket)

struct open_file {
	struct bb_file name;
	UT_hash_handle hh;
	unsigned uses;
	struct lock_holder locks;
};

struct file_use {
	UT_hash_handle hh;
	struct open_file *file;
	struct client *client;
	uint64_t record;
	uint64_t opened_ns; /* 0 unless it waits for its record */
	TAILQ_ENTRY(file_use) unrecorded_link;
};

static struct open_file *open_files;
static unsigned use_count;
static TAILQ_HEAD(, file_use) unrecorded = TAILQ_HEAD_INITIALIZER(unrecorded);

static uint64_t
ticket_for(const struct session *session, const struct bb_file *file)
{
	const uint64_t signed_words[] = {file->ino, file->handle,
					 g_options.auth == AUTH_MUNGE ? session->caller.uid : UINT64_MAX};
	uint64_t ticket;

	crypto_shorthash((unsigned char *)&ticket, (const unsigned char *)signed_words, sizeof(signed_words),
			 cluster_secret(g_target.cluster));
	return ticket;
}

static uint64_t
client_bits(const struct client *client)
{
	return (uint64_t)client->incarnation << 8 & CLIENT_MASK;
}

static struct file_use *
find_use(const struct client *client, const struct bb_file *name)
{
	struct file_use *use;

	HASH_FIND(hh, client->files, name, KEY_BYTES, use);
	return use;
}

static struct open_file *
find_file(const struct bb_file *name)
{
	struct open_file *file;

	HASH_FIND(hh, open_files, name, KEY_BYTES, file);
	return file;
}

static void
close_if_unused(struct open_file *file)
{
	if (file->uses > 0) {
		return;
	}
	locks_drop_all(&file->locks);
	if (forwarding()) {
		forward_release(g_target.forward, &file->name);
	} else {
		store_release(g_target.store, file->name.ino);
	}
	HASH_DEL(open_files, file);
	free(file);
}

static int
add_use(struct client *client, struct open_file *file)
{
	struct file_use *use = use_count < USES_MAX ? malloc(sizeof(*use)) : NULL;

	if (use == NULL) {
		close_if_unused(file);
		return use_count < USES_MAX ? -ENOMEM : -ENFILE;
	}
	use_count++;
	*use = (struct file_use){.file = file, .client = client};
	file->uses++;
	HASH_ADD_KEYPTR(hh, client->files, &file->name, KEY_BYTES, use);
	if (client->id != 0 && records_are_kept(g_target.clients)) {
		use->opened_ns = fairshare_service_poll_ns() ?: 1;
		TAILQ_INSERT_TAIL(&unrecorded, use, unrecorded_link);
	}
	return 0;
}

static int
take_up(struct client *client, const struct bb_file *name)
{
	struct open_file *file = find_file(name);

	if (HASH_COUNT(client->files) >= FILES_PER_CLIENT_MAX) {
		return -EMFILE;
	}
	if (file == NULL) {
		file = calloc(1, sizeof(*file));

		int rc = file == NULL ? -ENOMEM : !forwarding() ? store_hold(g_target.store, name->ino) : 0;

		if (rc != 0) {
			free(file);
			return rc;
		}
		file->name = *name;
		file->locks.handle = name->handle;
		HASH_ADD(hh, open_files, name, KEY_BYTES, file);
	}
	return add_use(client, file);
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

struct bb_file
files_name(const struct session *session, uint64_t token, uint64_t ino, uint32_t bits)
{
	struct bb_file file = {ino, bits != 0 ? token << 32 | client_bits(session->client) | bits : 0, 0};

	file.ticket = ticket_for(session, &file);
	return file;
}

int
files_open(struct session *session, uint64_t token, uint64_t ino, uint32_t bits, struct bb_file *file)
{
	*file = files_name(session, token, ino, bits);
	return bits == 0 || find_use(session->client, file) != NULL ? 0 : take_up(session->client, file);
}

int
files_check(struct clients *context_, struct session *session, const struct bb_file *file,
	    uint32_t needed_bits)
{
	bool is_open = file->handle & (BB_HANDLE_OPEN | BB_HANDLE_PIN);

	if ((file->handle & needed_bits) != needed_bits) {
		return -EBADF;
	}
	const struct file_use *use = is_open ? find_use(session->client, file) : NULL;

	/*
	 * Even a file that the client holds needs its ticket. After exec it still holds those that were
	 * closed on exec, and only the lack of tickets keeps the new program, perhaps another user's, from
	 * them.
	 */
	if ((file->ino == 0 && file->handle == 0) ||
	    (use != NULL && use->file->name.ticket == file->ticket)) {
		return 0;
	}
	if (file->ticket != ticket_for(session, file)) {
		return -ESTALE;
	}
	if (!is_open || use != NULL) {
		return 0;
	}
	/*
	 * If this client opened it, it has closed it, unless the target has restarted since and had yet to
	 * record it. If another did, it has been passed on.
	 */
	if ((file->handle & CLIENT_MASK) == client_bits(session->client) && !session->client->restored) {
		return -EBADF;
	}
	return take_up(session->client, file);
}

void
files_receive(struct clients *context_, struct session *session, const struct bb_request *wire)
{
	const struct bb_file *file = &wire->file;

	if (wire->op == BB_OP_STATFS && (wire->arg.flags & BB_STATFS_RECEIVED) &&
	    (file->handle & (BB_HANDLE_OPEN | BB_HANDLE_PIN)) && find_use(session->client, file) == NULL &&
	    file->ticket == ticket_for(session, file)) {
		take_up(session->client, file);
	}
}

struct lock_holder *
files_lock_holder(const struct bb_file *name)
{
	struct open_file *file = find_file(name);

	return file != NULL ? &file->locks : NULL;
}

int
files_check_locks(struct clients *context_, struct session *session, const struct bb_request *wire,
		  uint32_t needed_bits)
{
	const struct bb_file *file = &wire->file;
	bool uses_file = wire->op != BB_OP_SETLK && (needed_bits != 0 || wire->op == BB_OP_TRUNCATE);

	if (!uses_file || !locks_any_lost() || !(file->handle & BB_HANDLE_OPEN)) {
		return 0;
	}
	return locks_are_lost(&session->client->locks, file->ino) ||
			       locks_are_lost(files_lock_holder(file), file->ino)
		       ? -EIO
		       : 0;
}

/* ---- Records ---- */

static struct record
record_of(const struct file_use *use)
{
	return (struct record){RECORD_VERSION, RECORD_OF_OPEN, use->client->id, .open = use->file->name};
}

static void
stop_waiting(struct file_use *use)
{
	if (use->opened_ns != 0) {
		TAILQ_REMOVE(&unrecorded, use, unrecorded_link);
		use->opened_ns = 0;
	}
}

static void
record_if_waiting(struct file_use *use)
{
	if (use == NULL || use->opened_ns == 0) {
		return;
	}
	stop_waiting(use);
	if (use->client->record == 0) {
		records_put(&use->client->record, client_record(use->client));
	}
	records_put(&use->record, record_of(use));
}

bool
files_record_opened_by(struct clients *context_, uint64_t time_ns)
{
	for (struct file_use *use; (use = TAILQ_FIRST(&unrecorded)) != NULL && use->opened_ns <= time_ns;) {
		if (!records_have_room()) {
			return false;
		}
		record_if_waiting(use);
	}
	return true;
}

/* Records every client's open files: another process may share this one, and then keeps its locks alive. */
void
files_record_for_lock(struct session *session, const struct bb_file *file)
{
	files_record_opened_by(g_target.clients, UINT64_MAX);
	record_if_waiting(find_use(session->client, file));
}

void
files_restore(struct client *client, const struct bb_file *file)
{
	if (find_use(client, file) == NULL) {
		take_up(client, file);
	}
	record_if_waiting(find_use(client, file));
}

void
files_each_record(const struct client *client, record_visitor *visit, void *context)
{
	for (const struct file_use *use = client->files; use != NULL; use = use->hh.next) {
		const struct record record = record_of(use);

		visit(context, &record);
	}
}

/* ---- Closing and inheriting ---- */

static void
drop_use(struct file_use *use)
{
	uint64_t ino = use->file->name.ino;

	stop_waiting(use);
	/* A child that has just inherited the file is about to be all that keeps it, and its locks. */
	if (use->record != 0 && use->file->uses > 1) {
		files_record_opened_by(g_target.clients, UINT64_MAX);
	}
	records_drop(&use->record);
	HASH_DEL(use->client->files, use);
	use_count--;
	use->file->uses--;
	close_if_unused(use->file);
	free(use);
	if (forwarding()) {
		forward_check_locks(g_target.forward, ino);
	}
}

void
files_close(struct session *session, const struct bb_file *file, bool keep_locks)
{
	struct file_use *use = find_use(session->client, file);

	if (use != NULL && !keep_locks && (file->handle & BB_HANDLE_OPEN)) {
		locks_drop_on_close(&session->client->locks, file->ino);
	}
	if (use != NULL) {
		drop_use(use);
	}
}

void
files_close_all(struct client *client)
{
	struct file_use *use, *next;

	HASH_ITER(hh, client->files, use, next) {
		drop_use(use);
	}
}

int
files_inherit(struct clients *context_, struct client *child, const struct client *parent)
{
	int rc = HASH_COUNT(parent->files) > USES_MAX - use_count ? -ENFILE : 0;

	for (const struct file_use *use = parent->files; use != NULL && rc == 0; use = use->hh.next) {
		rc = find_use(child, &use->file->name) == NULL ? add_use(child, use->file) : 0;
	}
	return rc;
}

unsigned
files_open_count(struct clients *context_)
{
	return HASH_COUNT(open_files);
}
