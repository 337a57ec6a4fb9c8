#include "forward/forward.h"

#include <unistd.h>

#include "cluster/cluster.h"
#include "env/fiber.h"
#include "forward/call.h"
#include "rpc/totals.h"

#define THREADS_MAX 128
#define DATA_THREADS_MAX 64
#define STOP_PATIENCE_SEC 10
#define STOP_POLL_NS BB_NS_PER_MS

#define ANY_HANDLE UINT32_MAX /* not even checked */
#define ONCE true

static int
tell_map(struct forward_call *call)
{
	struct call local = call_of(call->request);

	return op_map(call->forward->cluster, &local);
}

static int
tell_totals(struct forward_call *call)
{
	struct call local = call_of(call->request);

	return op_totals(&local);
}

static const struct forward_steps operations[BB_OP_END] = {
	[BB_OP_OPEN] = {.begin = forward_begin_open, .run = forward_open, .finish = forward_finish_open},
	[BB_OP_CLOSE] = {ANY_HANDLE, .begin = forward_begin_close, .run = forward_close},
	[BB_OP_STAT] = {.run = forward_stat},
	[BB_OP_STATFS] = {.run = forward_statfs},
	[BB_OP_ACCESS] = {.begin = forward_begin_access, .run = forward_access},
	[BB_OP_PATH_OF] = {.run = forward_path_of},
	[BB_OP_MKDIR] = {0, ONCE, .run = forward_mkdir},
	[BB_OP_MKNOD] = {0, ONCE, .run = forward_mknod},
	[BB_OP_SYMLINK] = {0, ONCE, .run = forward_symlink},
	[BB_OP_LINK] = {0, ONCE, .run = forward_link},
	[BB_OP_UNLINK] = {0, ONCE, .run = forward_unlink},
	[BB_OP_RMDIR] = {0, ONCE, .run = forward_rmdir},
	[BB_OP_RENAME] = {0, ONCE, .run = forward_rename},
	[BB_OP_READLINK] = {.run = forward_readlink},
	[BB_OP_SETATTR] = {0, ONCE, .run = forward_setattr},
	[BB_OP_TRUNCATE] = {0, ONCE, .run = forward_truncate},
	[BB_OP_ALLOCATE] = {BB_HANDLE_WRITE, ONCE, .run = forward_allocate},
	[BB_OP_READDIR] = {BB_HANDLE_READ, .run = forward_readdir},
	[BB_OP_GETXATTR] = {.run = forward_getxattr},
	[BB_OP_LISTXATTR] = {.run = forward_listxattr},
	[BB_OP_SETXATTR] = {0, ONCE, .run = forward_setxattr},
	[BB_OP_REMOVEXATTR] = {0, ONCE, .run = forward_removexattr},
	[BB_OP_SETLK] = {BB_HANDLE_OPEN, .begin = forward_begin_lock},
	[BB_OP_GETLK] = {BB_HANDLE_OPEN, .begin = forward_begin_lock},
	[BB_OP_READ] = {BB_HANDLE_READ, .begin = forward_begin_transfer},
	[BB_OP_WRITE] = {BB_HANDLE_WRITE, .begin = forward_begin_transfer},
	[BB_OP_APPEND] = {BB_HANDLE_WRITE, ONCE, .run = forward_append},
	[BB_OP_RESERVE] = {BB_HANDLE_WRITE, ONCE, .run = forward_reserve},
	[BB_OP_SYNC] = {BB_HANDLE_OPEN, .run = forward_sync},
	[BB_OP_SEEK] = {BB_HANDLE_OPEN, .run = forward_seek},
	[BB_OP_MAP] = {ANY_HANDLE, .begin = tell_map},
	[BB_OP_TOTALS] = {ANY_HANDLE, .begin = tell_totals},
};

/* ---- The beginning of a call ---- */

static int
take_base(struct forward_call *call, unsigned which, const struct bb_file *file, uint32_t needed_bits)
{
	struct forward *forward = call->forward;

	if (needed_bits != 0 || !descriptors_vouch_for(&forward->descriptors, file)) {
		int rc = files_check(forward->clients, call->session, file, needed_bits);

		if (rc != 0) {
			return rc;
		}
	}
	call->bases[which] = descriptor_get(&forward->descriptors, file);
	return call->bases[which] != NULL ? 0 : -ESTALE;
}

static int
take_bases(struct forward_call *call)
{
	const struct bb_request *wire = call->wire;

	if (call->steps->handle_bits == ANY_HANDLE) {
		return 0;
	}
	if (!backing_may_act_for(call->job.user.uid)) {
		return -EACCES;
	}
	files_receive(call->forward->clients, call->session, wire);

	int rc = take_base(call, 0, &wire->file, call->steps->handle_bits)
			 ?: files_check_locks(call->forward->clients, call->session, wire,
					      call->steps->handle_bits);

	if (rc == 0 && (wire->op == BB_OP_LINK || wire->op == BB_OP_RENAME)) {
		return take_base(call, 1, call->request->payload.arguments, 0);
	}
	return rc;
}

static int
begin(struct forward_call *call)
{
	const struct forward_steps *steps = call->steps;

	if (call->session->ended) {
		return -ESHUTDOWN;
	}
	if (steps->begin == NULL && steps->run == NULL) {
		return -ENOSYS;
	}
	call->repeated = forward_call_recall(call);
	if (call->repeated && steps->once) {
		return 0;
	}
	int rc = take_bases(call);

	if (rc == 0 && steps->begin != NULL) {
		rc = steps->begin(call);
	}
	if (rc != 0 || steps->run == NULL) {
		return rc;
	}
	forward_call_submit(call);
	return OP_PENDING;
}

void
forward_serve(struct forward *forward, struct request *request)
{
	struct session *session = request->conn->session;
	const struct bbfs_caller *caller = &session->caller;
	struct forward_call *call = bb_pool_get(&forward->calls);

	ASSERT_ON(forward->env);
	if (call == NULL) {
		request_return(request, -ENOMEM);
		return;
	}
	*call = (struct forward_call){
		.forward = forward,
		.job.user = {caller->uid, caller->gid, caller->group_count, caller->groups},
		.steps = &operations[request->wire.op],
		.request = request,
		.wire = &request->wire,
		.session = session,
		.result = request->buffer->bytes,
	};

	int rc = begin(call);

	if (rc != OP_PENDING) {
		forward_call_end(call, rc);
	}
}

void
forward_release(struct forward *forward, const struct bb_file *file)
{
	descriptors_unlist(&forward->descriptors, file);
}

struct forward_settings *
forward_settings(struct forward *forward)
{
	return &forward->settings;
}

struct forward_counters
forward_counters(const struct forward *forward)
{
	struct forward_counters counters = forward->transfers.counters;

	counters.waiting = forward->transfers.order.waiting_count;
	return counters;
}

/* ---- Starting and stopping ---- */

int
forward_create(struct clients *clients, struct backing *backing, const struct forward_settings *settings,
	       struct forward **result, struct bb_error *error)
{
	struct forward *forward = *result = calloc(1, sizeof(*forward));

	if (forward == NULL) {
		return bb_fail(error, -ENOMEM, "no memory to forward with");
	}
	forward->env = clients->env;
	forward->server = clients->server;
	forward->cluster = clients->cluster;
	forward->clients = clients;
	forward->backing = backing;
	forward->settings = *settings;
	bb_pool_init(&forward->calls, sizeof(struct forward_call));
	transfers_init(&forward->transfers);
	return descriptors_init(&forward->descriptors, backing, forward->server->config.binds_to_user, error);
}

void
forward_destroy(struct forward *forward)
{
	if (forward == NULL) {
		return;
	}
	assert(!forward->is_started && forward->mirrors == NULL);
	HASH_CLEAR(hh, forward->answers);
	descriptors_fini(&forward->descriptors);
	transfers_fini(&forward->transfers);
	bb_pool_destroy(&forward->calls);
	free(forward);
}

static int
open_pool(struct forward *forward, struct worker_pool *workers, const char *name, unsigned threads_max)
{
	workers->pool = backing_pool_create(forward->backing, name, threads_max);
	if (workers->pool == NULL) {
		return -ENOMEM;
	}
	return backing_port_create(workers->pool, forward->env->wake_fd, &workers->port);
}

static void
close_pool(struct worker_pool *workers)
{
	if (workers->port != NULL) {
		backing_port_destroy(workers->port);
	}
	if (workers->pool != NULL) {
		backing_pool_destroy(workers->pool);
	}
	*workers = (struct worker_pool){0};
}

static int
poll_backing(struct poller *poller)
{
	struct forward *forward = BB_CONTAINER_OF(poller, struct forward, poller);
	int work = transfers_poll(forward);

	work += backing_poll(forward->main_pool.port);
	return work + backing_poll(forward->data_pool.port);
}

/*
 * The ports wake the env by themselves. A request that waits for its neighbours is in flight, so its reactor
 * sleeps only for some microseconds.
 */
static int
prepare_wait(struct poller *poller)
{
	(void)poller;
	return -1;
}

int
forward_start(struct forward *forward, struct bb_error *error)
{
	/* Clients have applied their own. The RPC socket has been made by now. */
	umask(0);
	if (open_pool(forward, &forward->main_pool, "bb_forward", THREADS_MAX) != 0 ||
	    open_pool(forward, &forward->data_pool, "bb_forward_data", DATA_THREADS_MAX) != 0) {
		return bb_fail(error, -ENOMEM, "no memory to forward with");
	}
	forward->descriptors.port = forward->main_pool.port;
	forward->poller = (struct poller){.poll = poll_backing, .prepare_wait = prepare_wait};
	poller_add(forward->env, &forward->poller);
	forward->is_started = true;
	return 0;
}

static unsigned
count_unanswered(const struct forward *forward)
{
	return backing_port_load(forward->main_pool.port) + backing_port_load(forward->data_pool.port);
}

/* The calls that hang still own their buffers and their sessions, so nothing can be undone. */
static void
on_stop_overdue(struct timer *timer)
{
	struct forward *forward = BB_CONTAINER_OF(timer, struct forward, stop_timer);

	env_log(forward->env, "%s has left %u calls unanswered for %d s; stopping without them",
		backing_path(forward->backing), count_unanswered(forward), STOP_PATIENCE_SEC);
	_exit(EXIT_FAILURE);
}

void
forward_limit_stop(struct forward *forward)
{
	if (forward->is_started) {
		timer_set(forward->env, &forward->stop_timer,
			  forward->env->now_ns + STOP_PATIENCE_SEC * BB_NS_PER_SEC, on_stop_overdue);
	}
}

void
forward_stop(struct forward *forward)
{
	if (forward->is_started) {
		forward_limit_stop(forward);
		while (count_unanswered(forward) > 0) {
			fiber_sleep(forward->env, STOP_POLL_NS);
		}
		timer_cancel(forward->env, &forward->stop_timer);
		poller_remove(forward->env, &forward->poller);
		forward->is_started = false;
	}
	close_pool(&forward->main_pool);
	close_pool(&forward->data_pool);
}
