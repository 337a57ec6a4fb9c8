/* The table of operations, and what happens round every handler. */
#include "ops/ops.h"

#include <sodium.h>

#include "ops/files.h"
#include "ops/handlers.h"
#include "serve/conn.h"
#include "serve/session.h"
#include "storage/store.h"
#include "util/util.h"

#define ANY_HANDLE UINT32_MAX /* not even checked */

enum effect {
	LOOKS,
	CHANGES,      /* it is answered when its change is durable, and runs again if the log was busy */
	CHANGES_ONCE, /* and if it is resent after that, it only succeeds */
};

static const struct operation {
	op_handler *handler;
	enum effect effect;
	uint32_t handle_bits;
} operations[BB_OP_END] = {
	[BB_OP_OPEN] = {op_open, CHANGES, 0},
	[BB_OP_CLOSE] = {op_close, LOOKS, ANY_HANDLE},
	[BB_OP_STAT] = {op_stat, LOOKS, 0},
	[BB_OP_STATFS] = {op_statfs, LOOKS, 0},
	[BB_OP_ACCESS] = {op_access, LOOKS, 0},
	[BB_OP_PATH_OF] = {op_path_of, LOOKS, 0},
	[BB_OP_MKDIR] = {op_mkdir, CHANGES_ONCE, 0},
	[BB_OP_MKNOD] = {op_mknod, CHANGES_ONCE, 0},
	[BB_OP_SYMLINK] = {op_symlink, CHANGES_ONCE, 0},
	[BB_OP_LINK] = {op_link, CHANGES_ONCE, 0},
	[BB_OP_UNLINK] = {op_unlink, CHANGES_ONCE, 0},
	[BB_OP_RMDIR] = {op_rmdir, CHANGES_ONCE, 0},
	[BB_OP_RENAME] = {op_rename, CHANGES_ONCE, 0},
	[BB_OP_READLINK] = {op_readlink, LOOKS, 0},
	[BB_OP_SETATTR] = {op_setattr, CHANGES_ONCE, 0},
	[BB_OP_TRUNCATE] = {op_truncate, CHANGES_ONCE, 0},
	[BB_OP_ALLOCATE] = {op_allocate, CHANGES_ONCE, BB_HANDLE_WRITE},
	[BB_OP_READDIR] = {op_readdir, LOOKS, BB_HANDLE_READ},
	[BB_OP_GETXATTR] = {op_getxattr, LOOKS, 0},
	[BB_OP_LISTXATTR] = {op_listxattr, LOOKS, 0},
	[BB_OP_SETXATTR] = {op_setxattr, CHANGES_ONCE, 0},
	[BB_OP_REMOVEXATTR] = {op_removexattr, CHANGES_ONCE, 0},
	[BB_OP_SETLK] = {op_setlk, LOOKS, BB_HANDLE_OPEN},
	[BB_OP_GETLK] = {op_getlk, LOOKS, BB_HANDLE_OPEN},
	[BB_OP_READ] = {op_read, LOOKS, BB_HANDLE_READ},
	[BB_OP_WRITE] = {op_write, CHANGES, BB_HANDLE_WRITE},
	[BB_OP_APPEND] = {op_append, CHANGES_ONCE, BB_HANDLE_WRITE},
	[BB_OP_RESERVE] = {op_reserve, CHANGES_ONCE, BB_HANDLE_WRITE},
	[BB_OP_SYNC] = {op_sync, LOOKS, BB_HANDLE_OPEN},
	[BB_OP_SEEK] = {op_seek, LOOKS, BB_HANDLE_OPEN},
};

/*
 * The store knows a token only once its change is logged. Until then a second copy of the request is held
 * back, or an append would be made twice, and an old write could land on a newer one.
 */
static struct {
	TAILQ_HEAD(, buffer) under_way;
	TAILQ_HEAD(, buffer) held_back;
	unsigned resent_count; /* among those under way */
} changes = {TAILQ_HEAD_INITIALIZER(changes.under_way), TAILQ_HEAD_INITIALIZER(changes.held_back), 0};

static void attempt(struct request *request);

static struct request *
request_of_waiter(struct bbfs_waiter *waiter)
{
	return BB_CONTAINER_OF(waiter, struct buffer, waiter)->request;
}

static void
on_durable(struct bbfs_waiter *waiter, int status)
{
	request_return(request_of_waiter(waiter), status);
}

static void
on_log_free(struct bbfs_waiter *waiter, int status)
{
	if (status == 0) {
		attempt(request_of_waiter(waiter));
	} else {
		request_return(request_of_waiter(waiter), status);
	}
}

static int
sync_then(struct call *call, void (*done)(struct bbfs_waiter *waiter, int status))
{
	call->request->buffer->waiter.done = done;
	bbfs_sync(call->fs, &call->request->buffer->waiter);
	return OP_PENDING;
}

int
call_sync(struct call *call)
{
	return sync_then(call, on_durable);
}

static int
run(struct call *call, const struct operation *operation)
{
	if (call->session->ended) {
		return -ESHUTDOWN;
	}
	if (operation->handler == NULL) {
		return -ENOSYS;
	}
	/* With or without RESENT: the original, on a connection that was given up, may be the later one. */
	call->repeated =
		call->caller.token != 0 && bbfs_recall(call->fs, call->caller.token, &call->earlier_result);
	if (call->repeated && operation->effect == CHANGES_ONCE) {
		call->request->reply.value = call->earlier_result;
		return call_sync(call);
	}
	uint64_t count_before = bbfs_change_count(call->fs);
	int rc = operation->handle_bits == ANY_HANDLE
			 ? 0
			 : files_check(call->session, &call->wire->file, operation->handle_bits);

	rc = rc ?: operation->handler(call);
	if (operation->effect != LOOKS && rc == -EAGAIN) {
		return sync_then(call, on_log_free);
	}
	if (operation->effect != LOOKS && rc == 0 &&
	    (call->repeated || bbfs_change_count(call->fs) != count_before)) {
		return call_sync(call);
	}
	return rc;
}

/*
 * A resent call gets its earlier result unchecked, and an open's result is a handle. So the store's token
 * stands for the client's together with the user and the kind of call, and no other call can recall it.
 */
static uint64_t
token_for_store(const struct call *call)
{
	const struct bb_request *wire = call->wire;
	const uint64_t words[] = {wire->token, call->caller.uid, wire->op,
				  wire->op == BB_OP_OPEN ? wire->arg.flags : 0};
	uint64_t token;

	if (wire->token == 0 || operations[wire->op].effect == LOOKS || wire->op == BB_OP_WRITE) {
		return 0;
	}
	crypto_shorthash((unsigned char *)&token, (const unsigned char *)words, sizeof(words),
			 store_secret());
	return token | 1;
}

static void
attempt(struct request *request)
{
	struct call call = {
		.request = request,
		.wire = &request->wire,
		.session = request->conn->session,
		.fs = store_fs(),
		.caller = request->conn->session->caller,
		.result = request->buffer->bytes,
	};

	call.caller.token = token_for_store(&call);

	int rc = run(&call, &operations[request->wire.op]);

	if (rc != OP_PENDING) {
		request_return(request, rc);
	}
}

static bool
is_resent(const struct request *request)
{
	return request->wire.flags & BB_FLAG_RESENT;
}

/* The pieces of a write share a token, and may be cut differently the second time. */
static bool
are_copies(const struct bb_request *a, const struct bb_request *b)
{
	return a->token == b->token && a->token != 0 && a->op == b->op &&
	       (a->op != BB_OP_WRITE || (a->offset < b->offset + b->size && b->offset < a->offset + a->size));
}

static bool
has_copy_under_way(const struct request *request)
{
	const struct buffer *other;

	if (!is_resent(request) && changes.resent_count == 0) {
		return false;
	}
	TAILQ_FOREACH(other, &changes.under_way, change_link) {
		if (are_copies(&other->request->wire, &request->wire)) {
			return true;
		}
	}
	return false;
}

void
ops_serve(struct request *request)
{
	if (operations[request->wire.op].effect != LOOKS) {
		if (has_copy_under_way(request)) {
			TAILQ_INSERT_TAIL(&changes.held_back, request->buffer, change_link);
			return;
		}
		TAILQ_INSERT_TAIL(&changes.under_way, request->buffer, change_link);
		changes.resent_count += is_resent(request);
	}
	attempt(request);
}

static void
serve_again(struct task *task)
{
	ops_serve(BB_CONTAINER_OF(task, struct request, task));
}

void
ops_end(struct request *request)
{
	struct buffer *held, *next;

	if (operations[request->wire.op].effect == LOOKS) {
		return;
	}
	TAILQ_REMOVE(&changes.under_way, request->buffer, change_link);
	changes.resent_count -= is_resent(request);
	TAILQ_FOREACH_SAFE(held, &changes.held_back, change_link, next) {
		if (are_copies(&held->request->wire, &request->wire)) {
			TAILQ_REMOVE(&changes.held_back, held, change_link);
			reactor_post(reactor_of_store(), &held->request->task, serve_again);
		}
	}
}

int
call_resolve(struct call *call, unsigned which, enum bbfs_follow follow, struct bbfs_place *place)
{
	const struct bb_file *base = which == 0 ? &call->wire->file : call->request->payload.arguments;
	int rc = which == 0 ? 0 : files_check(call->session, base, 0);

	rc = rc
		     ?: bbfs_resolve(call->fs, &call->caller, base->ino ?: BBFS_ROOT,
				     call->request->payload.strings[which], follow, place);
	if (rc == BBFS_ESCAPED) {
		call->request->reply.value = which;
		request_set_result(call->request,
				   (size_t)(stpcpy(call->result, place->escape) - (char *)call->result));
		return -BB_EESCAPED;
	}
	return rc;
}

int
call_find(struct call *call, uint64_t *ino)
{
	struct bbfs_place place;
	int rc = call_resolve(call, 0, call->wire->flags & BB_FLAG_NOFOLLOW ? BBFS_NOFOLLOW : BBFS_FOLLOW,
			      &place);

	*ino = rc == 0 ? place.ino : 0;
	return rc ?: *ino != 0 ? 0 : -ENOENT;
}
