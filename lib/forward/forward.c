#include "forward/forward.h"

#include "cluster/cluster.h"
#include "forward/transfers.h"
#include "forward/visit.h"
#include "legacy.h"
#include "meta/clients/files.h"
#include "meta/ops/ops.h"
#include "rpc/backend.h"
#include "rpc/conn.h"
#include "rpc/session.h"
#include "rpc/totals.h"
#include "store/store.h"
#include "util/util.h"

#define THREADS_MAX 128
#define DATA_THREADS_MAX 64
#define STOP_PATIENCE_SEC 10
#define ANSWERS_KEPT 65536

#define ANY_HANDLE UINT32_MAX /* not even checked */
#define ONCE true

static int
borrow_map(struct meta *meta, struct call *call)
{
	return op_map(g_target.cluster, call);
}

static int
tell_map(struct visit *visit)
{
	return visit_borrow(visit, borrow_map);
}

static int
tell_totals(struct visit *visit)
{
	return op_totals(&(struct call){
		.request = visit->request, .session = visit->session, .result = visit->result});
}

static const struct visit_steps operations[BB_OP_END] = {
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

/* What a change gave, for when it is resent. The backing file system keeps no such record. */
struct answer {
	struct answer_key {
		uint64_t token;
		uint32_t uid;
		uint32_t op;
	} key;
	uint64_t value;
	UT_hash_handle hh;
};

struct crew {
	struct backing_pool *pool;
	struct backing_port *port;
};

static struct {
	struct crew main;
	struct crew data; /* for appends and syncs, so that metadata never waits for a thread behind them */
	struct spdk_poller *poller;
	struct bb_pool visits;
	struct answer *answers;
	struct answer answer_ring[ANSWERS_KEPT];
	uint64_t answer_count;
	uint64_t stop_by_ns;
	step_done_fn on_stopped;
} node;

struct backing_port *
forward_port(void)
{
	return node.main.port;
}

/* ---- Resent requests ---- */

static struct answer_key
key_of(const struct visit *visit)
{
	return (struct answer_key){visit->wire->token, visit->session->caller.uid, visit->wire->op};
}

static bool
is_remembered(const struct visit *visit)
{
	bool changing_open = visit->wire->op == BB_OP_OPEN &&
			     (visit->wire->arg.flags & (BB_OPEN_CREATE | BB_OPEN_TRUNCATE));

	return visit->wire->token != 0 && (visit->steps->once || changing_open);
}

static bool
recall(struct visit *visit)
{
	struct answer_key key = key_of(visit);
	struct answer *answer;

	HASH_FIND(hh, node.answers, &key, sizeof(key), answer);
	visit->request->reply.value = answer != NULL ? answer->value : 0;
	return answer != NULL;
}

static void
remember(const struct visit *visit)
{
	struct answer *answer = &node.answer_ring[node.answer_count % ANSWERS_KEPT];

	if (node.answer_count++ >= ANSWERS_KEPT) {
		HASH_DEL(node.answers, answer);
	}
	answer->key = key_of(visit);
	answer->value = visit->request->reply.value;
	HASH_ADD(hh, node.answers, key, sizeof(answer->key), answer);
}

/* ---- A visit's steps, last first ---- */

void
visit_end(struct visit *visit, int status)
{
	struct request *request = visit->request;

	descriptor_put(visit->bases[0]);
	descriptor_put(visit->bases[1]);
	bb_pool_put(&node.visits, visit);
	request_return(request, status);
}

static void
on_run(struct backing_job *job, int status)
{
	struct visit *visit = BB_CONTAINER_OF(job, struct visit, job);

	if (status == 0 && !visit->repeated && is_remembered(visit)) {
		remember(visit);
	}
	visit_end(visit, status == 0 && visit->steps->finish != NULL ? visit->steps->finish(visit) : status);
}

static int
run(struct backing_job *job)
{
	struct visit *visit = BB_CONTAINER_OF(job, struct visit, job);

	return visit->steps->run(visit);
}

void
visit_submit(struct visit *visit)
{
	visit->job.run = run;
	visit->job.done = on_run;
	backing_submit(g_target.backend.at_once[visit->wire->op] ? node.main.port : node.data.port,
		       &visit->job);
}

int
visit_borrow(struct visit *visit, int (*handler)(struct meta *meta, struct call *call))
{
	return handler(g_target.meta, &(struct call){.request = visit->request,
						     .wire = visit->wire,
						     .session = visit->session,
						     .caller = visit->session->caller,
						     .result = visit->result});
}

static int
take_base(struct visit *visit, unsigned which, const struct bb_file *file, uint32_t needed_bits)
{
	int rc = needed_bits == 0 && descriptors_vouch_for(file)
			 ? 0
			 : files_check(g_target.clients, visit->session, file, needed_bits);

	visit->bases[which] = rc == 0 ? descriptor_get(file) : NULL;
	return rc == 0 && visit->bases[which] == NULL ? -ESTALE : rc;
}

static int
take_bases(struct visit *visit)
{
	const struct bb_request *wire = visit->wire;

	if (visit->steps->handle_bits == ANY_HANDLE) {
		return 0;
	}
	if (!backing_may_act_for(visit->job.user.uid)) {
		return -EACCES;
	}
	files_receive(g_target.clients, visit->session, wire);

	int rc = take_base(visit, 0, &wire->file, visit->steps->handle_bits)
			 ?: files_check_locks(g_target.clients, visit->session, wire,
					      visit->steps->handle_bits);

	return rc == 0 && (wire->op == BB_OP_LINK || wire->op == BB_OP_RENAME)
		       ? take_base(visit, 1, visit->request->payload.arguments, 0)
		       : rc;
}

static int
begin(struct visit *visit)
{
	const struct visit_steps *steps = visit->steps;

	if (visit->session->ended) {
		return -ESHUTDOWN;
	}
	if (steps->begin == NULL && steps->run == NULL) {
		return -ENOSYS;
	}
	visit->repeated = is_remembered(visit) && recall(visit);
	if (visit->repeated && steps->once) {
		return 0;
	}
	int rc = take_bases(visit);

	if (rc == 0 && steps->begin != NULL) {
		rc = steps->begin(visit);
	}
	if (rc != 0 || steps->run == NULL) {
		return rc;
	}
	visit_submit(visit);
	return VISIT_TAKEN;
}

void
forward_serve(struct forward *context_, struct request *request)
{
	struct session *session = request->conn->session;
	const struct bbfs_caller *caller = &session->caller;
	struct visit *visit = bb_pool_get(&node.visits);

	if (visit == NULL) {
		request_return(request, -ENOMEM);
		return;
	}
	*visit = (struct visit){
		.job.user = {caller->uid, caller->gid, caller->group_count, caller->groups},
		.steps = &operations[request->wire.op],
		.request = request,
		.wire = &request->wire,
		.session = session,
		.result = request->buffer->bytes,
	};

	int rc = begin(visit);

	if (rc != VISIT_TAKEN) {
		visit_end(visit, rc);
	}
}

/* ---- Starting and stopping ---- */

static int
hire(struct crew *crew, const char *name, unsigned threads_max)
{
	crew->pool = backing_pool_create(g_options.backing, name, threads_max);
	return crew->pool != NULL ? backing_port_create(crew->pool, g_target.env->wake_fd, &crew->port)
				  : -ENOMEM;
}

static void
dismiss(struct crew *crew)
{
	backing_port_destroy(crew->port);
	backing_pool_destroy(crew->pool);
}

static void
mind_stopping(void)
{
	unsigned load = backing_port_load(node.main.port) + backing_port_load(node.data.port);

	if (node.on_stopped != NULL && load == 0) {
		spdk_poller_unregister(&node.poller);
		dismiss(&node.main);
		dismiss(&node.data);
		node.on_stopped(0, NULL);
	} else if (g_target.env->now_ns > node.stop_by_ns) {
		/* Those calls still own their buffers and their sessions, so nothing can be undone. */
		log_line("%s has left %u calls unanswered for %d s; stopping without them",
			 backing_path(g_options.backing), load, STOP_PATIENCE_SEC);
		_exit(EXIT_FAILURE);
	}
}

static int
poll_backing(void *unused)
{
	struct reactor *reactor = reactor_of_store();
	int work = transfers_poll(reactor->env->now_ns) + backing_poll(node.main.port) +
		   backing_poll(node.data.port);

	(void)unused;
	reactor->stirred |= work > 0;
	/* Only a timer ends a wait for neighbours, so the reactor must not sleep long. */
	reactor->stirred |= transfers_waiting() > 0;
	if (node.stop_by_ns != 0) {
		mind_stopping();
	}
	return work > 0 ? SPDK_POLLER_BUSY : SPDK_POLLER_IDLE;
}

void
forward_start(step_done_fn done)
{
	/* Clients have applied their own. The RPC socket has been made by now. */
	umask(0);
	bb_pool_init(&node.visits, sizeof(struct visit));
	transfers_init();
	if (hire(&node.main, "bb_forward", THREADS_MAX) != 0 ||
	    hire(&node.data, "bb_forward_data", DATA_THREADS_MAX) != 0) {
		done(-ENOMEM, &(struct bb_error){"no memory to forward with"});
		return;
	}
	node.poller = SPDK_POLLER_REGISTER(poll_backing, NULL, 0);
	done(0, NULL);
}

void
forward_limit_stop(step_done_fn done)
{
	node.stop_by_ns = g_target.env->now_ns + STOP_PATIENCE_SEC * BB_NS_PER_SEC;
	done(0, NULL);
}

void
forward_stop(step_done_fn done)
{
	if (node.poller == NULL) {
		done(0, NULL);
		return;
	}
	node.stop_by_ns = g_target.env->now_ns + STOP_PATIENCE_SEC * BB_NS_PER_SEC;
	node.on_stopped = done;
}
