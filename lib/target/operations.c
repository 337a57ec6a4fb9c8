#include "target/operations.h"

#include <sodium.h>

#include "cache/cache.h"
#include "cluster/cluster.h"
#include "cluster/fence.h"
#include "cluster/relay.h"
#include "data/data.h"
#include "meta/clients/requests.h"
#include "meta/meta.h"
#include "repair/repair.h"
#include "staging/staging.h"
#include "target/backend.h"

#define ANY_HANDLE UINT32_MAX /* not even checked */

enum effect {
	LOOKS,
	CHANGES,      /* it is answered when its change is durable, and runs again if the log was busy */
	CHANGES_ONCE, /* and if it is resent after that, it only succeeds */
};

/* A write that has been made is acknowledged again, even if its file has been striped since. */
static int
check_plain(struct meta *meta, struct call *call)
{
	return call->repeated || !is_in_range(call->wire) ? 0 : layout_check_plain(meta, call);
}

static int
serve_map(struct target *target, struct call *call)
{
	return op_map(target->cluster, call);
}

static int
serve_totals(struct target *target, struct call *call)
{
	(void)target;
	return op_totals(call);
}

static int
serve_stage(struct target *target, struct call *call)
{
	return op_stage(target->staging, call);
}

static int
serve_caches(struct target *target, struct call *call)
{
	return op_caches(target->caches, call);
}

/* An operation has one handler. One of `data` may have one of `meta` before it, which checks the layout. */
static const struct operation {
	enum effect effect;
	uint32_t handle_bits;
	meta_handler *meta;
	data_handler *data;
	clients_handler *clients;
	repair_handler *repair;
	int (*other)(struct target *target, struct call *call);
} operations[BB_OP_END] = {
	[BB_OP_OPEN] = {CHANGES, 0, .meta = op_open},
	[BB_OP_CLOSE] = {LOOKS, ANY_HANDLE, .clients = op_close},
	[BB_OP_STAT] = {LOOKS, 0, .meta = op_stat},
	[BB_OP_STATFS] = {LOOKS, 0, .meta = op_statfs},
	[BB_OP_ACCESS] = {LOOKS, 0, .meta = op_access},
	[BB_OP_PATH_OF] = {LOOKS, 0, .meta = op_path_of},
	[BB_OP_MKDIR] = {CHANGES_ONCE, 0, .meta = op_mkdir},
	[BB_OP_MKNOD] = {CHANGES_ONCE, 0, .meta = op_mknod},
	[BB_OP_SYMLINK] = {CHANGES_ONCE, 0, .meta = op_symlink},
	[BB_OP_LINK] = {CHANGES_ONCE, 0, .meta = op_link},
	[BB_OP_UNLINK] = {CHANGES_ONCE, 0, .meta = op_unlink},
	[BB_OP_RMDIR] = {CHANGES_ONCE, 0, .meta = op_rmdir},
	[BB_OP_RENAME] = {CHANGES_ONCE, 0, .meta = op_rename},
	[BB_OP_READLINK] = {LOOKS, 0, .meta = op_readlink},
	[BB_OP_SETATTR] = {CHANGES_ONCE, 0, .meta = op_setattr},
	[BB_OP_TRUNCATE] = {CHANGES_ONCE, 0, .meta = op_truncate},
	[BB_OP_RETRACT] = {CHANGES_ONCE, BB_HANDLE_WRITE, .meta = op_retract},
	[BB_OP_ALLOCATE] = {CHANGES_ONCE, BB_HANDLE_WRITE, .meta = op_allocate},
	[BB_OP_READDIR] = {LOOKS, BB_HANDLE_READ, .meta = op_readdir},
	[BB_OP_GETXATTR] = {LOOKS, 0, .meta = op_getxattr},
	[BB_OP_LISTXATTR] = {LOOKS, 0, .meta = op_listxattr},
	[BB_OP_SETXATTR] = {CHANGES_ONCE, 0, .meta = op_setxattr},
	[BB_OP_REMOVEXATTR] = {CHANGES_ONCE, 0, .meta = op_removexattr},
	[BB_OP_SETLK] = {LOOKS, BB_HANDLE_OPEN, .clients = op_setlk},
	[BB_OP_GETLK] = {LOOKS, BB_HANDLE_OPEN, .clients = op_getlk},
	[BB_OP_RESERVE] = {CHANGES_ONCE, BB_HANDLE_WRITE, .meta = op_reserve},
	[BB_OP_SYNC] = {LOOKS, BB_HANDLE_OPEN, .meta = op_sync},
	[BB_OP_LOCATE] = {LOOKS, 0, .meta = op_locate},
	[BB_OP_PLACE] = {LOOKS, BB_HANDLE_OPEN, .meta = op_place},
	[BB_OP_SETTLE] = {LOOKS, BB_HANDLE_OPEN, .meta = op_settle},
	[BB_OP_TREE] = {CHANGES, 0, .meta = op_tree},

	[BB_OP_READ] = {LOOKS, BB_HANDLE_READ, .meta = check_plain, .data = op_read},
	[BB_OP_WRITE] = {CHANGES, BB_HANDLE_WRITE, .meta = check_plain, .data = op_write},
	[BB_OP_APPEND] = {CHANGES_ONCE, BB_HANDLE_WRITE, .meta = layout_check_plain, .data = op_append},
	[BB_OP_SEEK] = {LOOKS, BB_HANDLE_OPEN, .meta = layout_check_plain, .data = op_seek},
	[BB_OP_DROP] = {CHANGES, ANY_HANDLE, .data = op_drop},
	[BB_OP_TRUNCATE_OBJECT] = {CHANGES, ANY_HANDLE, .data = op_truncate_object},

	[BB_OP_FIND_GARBAGE] = {LOOKS, 0, .repair = op_check_objects},
	[BB_OP_VACATE] = {LOOKS, 0, .repair = op_vacate},
	[BB_OP_HAND_OVER] = {CHANGES, 0, .repair = op_hand_over},

	[BB_OP_MAP] = {LOOKS, ANY_HANDLE, .other = serve_map},
	[BB_OP_TOTALS] = {LOOKS, ANY_HANDLE, .other = serve_totals},
	[BB_OP_STAGE] = {LOOKS, ANY_HANDLE, .other = serve_stage},
	[BB_OP_CACHES] = {CHANGES, ANY_HANDLE, .other = serve_caches},
};

bool
operation_is_change(enum bb_op op)
{
	return operations[op].effect != LOOKS;
}

/* ---- Whether this target serves the request at all, and now ---- */

/* Whether its success would tell a program that something has been stored. */
static bool
acknowledges_change(const struct bb_request *wire)
{
	switch (wire->op) {
	case BB_OP_OPEN:
		return wire->arg.flags & (BB_OPEN_CREATE | BB_OPEN_TRUNCATE | BB_OPEN_UNNAMED);
	case BB_OP_PLACE:
	case BB_OP_SETTLE:
		return wire->arg.flags != 0;
	default:
		return operation_is_change(wire->op);
	}
}

/* Whether it concerns what a drain hands to the successor. Open files are among that. */
static bool
is_for_names(const struct bb_request *wire)
{
	return (operations[wire->op].handle_bits != ANY_HANDLE || wire->op == BB_OP_CLOSE) &&
	       !is_for_stripe(wire);
}

static int
admit(struct target *target, struct call *call)
{
	const struct bb_request *wire = call->wire;
	uint32_t self = target->server->shard;
	bool is_for_peers = wire->op >= BB_OP_TREE && wire->op <= BB_OP_HAND_OVER;

	if (is_for_peers && (!call->session->peer || self == 0)) {
		return -EPERM;
	}
	if (lock_must_await_probe(target->clients, wire)) {
		return -BB_EBUSY;
	}
	int rc = is_for_names(wire) ? meta_screen(target->meta, call) : 0;

	if (rc != 0 || self == 0 || is_for_peers || !acknowledges_change(wire)) {
		return rc;
	}
	if (!cluster_serves(target->cluster, self)) {
		return call_refer(call, cluster_current(target->cluster, self), 0, "");
	}
	return fence_check(target->cluster, wire);
}

/* ---- Resent requests ---- */

/*
 * The id under which the store logs a change, or 0. A resent call gets its earlier result unchecked, and an
 * open's result is a handle. So the id stands for the client's together with the user and the kind of call,
 * and no other call can recall it. The pieces of a write share the client's id, so each one's stands for its
 * place and its data too.
 */
static uint64_t
id_for_store(struct target *target, const struct call *call)
{
	const struct bb_request *wire = call->wire;
	const uint64_t words[] = {wire->request_id,
				  call->caller.uid,
				  wire->op == BB_OP_RESERVE ? BB_OP_APPEND : wire->op,
				  wire->op == BB_OP_OPEN ? wire->arg.flags : 0,
				  wire->file.ino,
				  wire->offset,
				  wire->size << 32 | wire->checksum};
	size_t count = wire->op == BB_OP_WRITE ? BB_COUNT_OF(words) : 4;
	uint64_t id;

	if (wire->request_id == 0 || !operation_is_change(wire->op)) {
		return 0;
	}
	crypto_shorthash((unsigned char *)&id, (const unsigned char *)words, count * sizeof(*words),
			 cluster_secret(target->cluster));
	return id | 1;
}

/*
 * It is asked with or without BB_FLAG_RESENT: the original, on a connection that the client has given up, may
 * be the one that arrives later.
 */
static bool
has_been_made(struct call *call)
{
	uint64_t id = call->caller.request_id;

	if (id == 0) {
		return false;
	}
	return call->wire->op == BB_OP_WRITE
		       ? bbfs_recall_write(call->fs, id, write_fingerprint(call->wire), &call->earlier_result)
		       : bbfs_recall(call->fs, id, &call->earlier_result);
}

/*
 * A change to a top-level directory, in which other targets had a part, may have been logged with a failure.
 */
static int
answer_again(struct call *call)
{
	if ((int64_t)call->earlier_result < 0) {
		return (int)(int64_t)call->earlier_result;
	}
	call->request->reply.value = call->earlier_result;
	return call_sync(call);
}

/* ---- Running the handlers ---- */

static int
check_file(struct target *target, struct call *call, uint32_t handle_bits)
{
	if (handle_bits == ANY_HANDLE) {
		return 0;
	}
	if (is_for_stripe(call->wire)) {
		return objects_admit(target->data, call, handle_bits);
	}
	files_receive(target->clients, call->session, call->wire);
	return files_check(target->clients, call->session, &call->wire->file, handle_bits)
		       ?: files_check_locks(target->clients, call->session, call->wire, handle_bits);
}

static int
run_handlers(struct call *call)
{
	const struct operation *operation = &operations[call->wire->op];
	struct target *target = target_of(call->session->server->backend);

	if (operation->data != NULL) {
		int rc = operation->meta != NULL ? operation->meta(target->meta, call) : 0;

		return rc ?: operation->data(target->data, call);
	}
	if (operation->meta != NULL) {
		return operation->meta(target->meta, call);
	}
	if (operation->clients != NULL) {
		return operation->clients(target->clients, call);
	}
	if (operation->repair != NULL) {
		return operation->repair(target->repair, call);
	}
	return operation->other != NULL ? operation->other(target, call) : -ENOSYS;
}

/* After these a file may have no name, and only the records of those who have it open keep it. */
static bool
may_orphan(const struct bb_request *wire)
{
	return wire->op == BB_OP_UNLINK || wire->op == BB_OP_RENAME ||
	       (wire->op == BB_OP_OPEN && (wire->arg.flags & BB_OPEN_UNNAMED));
}

static void
serve_again(struct commit *commit, int status)
{
	struct request *request = BB_CONTAINER_OF(commit, struct buffer, commit)->request;

	if (status == 0) {
		operations_serve(target_of(request_server(request)->backend), request);
	} else {
		request_return(request, status);
	}
}

/*
 * Allocating what a file already has, or renaming a file to itself, logs nothing. Yet the answer promises a
 * size or a name, which may be the doing of another call and not yet durable.
 */
static bool
promises_state(const struct bb_request *wire)
{
	return wire->op == BB_OP_ALLOCATE || wire->op == BB_OP_RENAME;
}

static int
run(struct target *target, struct call *call)
{
	const struct operation *operation = &operations[call->wire->op];
	int rc = call->session->ended ? -ESHUTDOWN : admit(target, call);

	if (rc != 0) {
		return rc;
	}
	call->repeated = has_been_made(call);
	if (call->repeated && operation->effect == CHANGES_ONCE) {
		return answer_again(call);
	}
	uint64_t changes_before = bbfs_change_count(call->fs);
	uint64_t records_before = target->clients->records.change_count;

	rc = check_file(target, call, operation->handle_bits)
		     ?: cache_serve(target->caches, call, run_handlers);
	if (call->wire->op == BB_OP_SETLK || call->wire->op == BB_OP_CLOSE) {
		return answer_when_recorded(target->clients, call, rc, records_before);
	}
	if (rc == 0 && may_orphan(call->wire)) {
		files_record_all(target->clients);
		records_write(&target->clients->records);
	}
	if (operation->effect != LOOKS && rc == -EAGAIN) {
		call->request->buffer->commit = (struct commit){.done = serve_again};
		store_commit(target->store, &call->request->buffer->commit);
		return OP_PENDING;
	}
	if (operation->effect != LOOKS && rc == 0 &&
	    (call->repeated || promises_state(call->wire) || bbfs_change_count(call->fs) != changes_before)) {
		return call_sync(call);
	}
	return rc;
}

void
operations_serve(struct target *target, struct request *request)
{
	struct call call = call_of(request);

	if (request->wire.op == BB_OP_RELAY) {
		request_return(request, op_relay(target->cluster, &call));
		return;
	}

	call.caller.request_id = id_for_store(target, &call);

	int rc = run(target, &call);

	if (rc != OP_PENDING) {
		request_return(request, rc);
	}
}
