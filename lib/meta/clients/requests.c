#include "meta/clients/requests.h"

int
op_close(struct clients *clients, struct call *call)
{
	files_close(clients, call->session, &call->wire->file, call->wire->arg.flags & BB_CLOSE_KEEP_LOCKS);
	return 0;
}

/* ---- Locks ---- */

bool
lock_must_await_probe(const struct clients *clients, const struct bb_request *wire)
{
	return (wire->op == BB_OP_SETLK || wire->op == BB_OP_GETLK) && !(wire->arg.flags & BB_SETLK_CLAIM) &&
	       probes_expect_local_answer(&clients->probes);
}

struct lock_owner *
lock_owner_for(struct clients *clients, struct session *session, const struct bb_file *file,
	       enum bb_lock_kind kind)
{
	return kind == BB_LOCK_PROCESS ? &session->client->locks : files_lock_owner(clients, file);
}

/* Returns the lock's owner, or NULL if the request is malformed. */
static struct lock_owner *
read_lock(struct clients *clients, const struct call *call, struct bb_lock *lock)
{
	*lock = *(const struct bb_lock *)call->request->payload.arguments;
	if (lock->kind == BB_LOCK_FLOCK) {
		lock->start = 0;
		lock->end = INT64_MAX;
	}
	if (lock->kind > BB_LOCK_MAP || lock->type > BB_LOCK_NONE || lock->start > lock->end ||
	    lock->end > INT64_MAX) {
		return NULL;
	}
	return lock_owner_for(clients, call->session, &call->wire->file, lock->kind);
}

int
op_setlk(struct clients *clients, struct call *call)
{
	static const uint32_t needed_bits[] = {
		[BB_LOCK_SHARED] = BB_HANDLE_READ, [BB_LOCK_EXCLUSIVE] = BB_HANDLE_WRITE, [BB_LOCK_NONE] = 0};
	const struct bb_file *file = &call->wire->file;
	struct bb_lock lock;
	struct lock_owner *owner = read_lock(clients, call, &lock);

	if (owner == NULL) {
		return -EINVAL;
	}
	files_record_for_lock(clients, call->session, file);
	if (call->wire->arg.flags & BB_SETLK_CLAIM) {
		return locks_claim(&clients->locks, owner, file->ino, lock.kind);
	}
	if (lock.kind != BB_LOCK_FLOCK && (needed_bits[lock.type] & ~file->handle)) {
		return -EBADF;
	}
	int rc = locks_set(&clients->locks, owner, file->ino, &lock);

	call->request->reply.value =
		locks_are_held(&clients->locks, owner, file->ino, lock.kind) ? BB_HAS_LOCKS : 0;
	return rc;
}

int
op_getlk(struct clients *clients, struct call *call)
{
	struct bb_lock *lock = call->result;
	struct lock_owner *owner = read_lock(clients, call, lock);

	if (owner == NULL || lock->type == BB_LOCK_NONE) {
		return -EINVAL;
	}
	locks_test(&clients->locks, owner, call->wire->file.ino, lock);
	request_set_result(call->request, sizeof(*lock));
	return 0;
}

/* ---- Waiting for the records ---- */

static struct request *
request_of(struct commit *commit)
{
	return BB_CONTAINER_OF(commit, struct buffer, commit)->request;
}

static struct records *
records_of(const struct request *request)
{
	return &request->conn->session->client->clients->records;
}

/* A lock may have been granted with no room for its record. */
static bool
may_lack_record(const struct request *request)
{
	return request->wire.op == BB_OP_SETLK && records_of(request)->incomplete;
}

static int
write_records(struct commit *commit)
{
	return records_write(records_of(request_of(commit)));
}

/*
 * Programs lock and close the files that they read, and a store that has failed can still be read. So a call
 * whose record was not stored keeps its status, and BB_UNRECORDED tells the client to check after a restart.
 */
static void
on_records_durable(struct commit *commit, int status)
{
	struct request *request = request_of(commit);

	if (status != 0 || may_lack_record(request)) {
		request->reply.value |= BB_UNRECORDED;
	}
	request_return(request, request->reply.status);
}

/*
 * An unlock or a close must be durable before it is answered, too. Otherwise a crash would bring the lock
 * back, and its owner might compute for hours before it put that right. A resent request changes nothing, but
 * the records of its original may still be on their way.
 */
int
answer_when_recorded(struct clients *clients, struct call *call, int status, uint64_t change_count_before)
{
	bool may_have_changed = clients->records.change_count != change_count_before ||
				(call->wire->flags & BB_FLAG_RESENT) || may_lack_record(call->request);

	if (status == OP_PENDING || !may_have_changed || !records_are_kept(&clients->records)) {
		return status;
	}
	call->request->reply.status = (int16_t)status;
	call->request->buffer->commit = (struct commit){.apply = write_records, .done = on_records_durable};
	store_commit(clients->store, &call->request->buffer->commit);
	return OP_PENDING;
}
