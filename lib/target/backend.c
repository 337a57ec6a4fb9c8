#include "target/backend.h"

#include "cache/cache.h"
#include "forward/forward.h"
#include "meta/clients/client.h"
#include "meta/meta.h"
#include "target/operations.h"

/* ---- Sessions ---- */

static int
check_job(struct backend *backend, const char *job_id, struct bb_error *why)
{
	struct target *target = target_of(backend);

	return evictions_check(&target->clients->evictions, target->env, job_id, why);
}

static int
attach(struct backend *backend, struct session *session, const struct bb_hello *hello, struct bb_error *why)
{
	struct target *target = target_of(backend);
	bool is_handing_over = target->forward == NULL && meta_has_handed_over(target->meta);

	return clients_attach(target->clients, session, hello, is_handing_over, why);
}

static void
process_ended(struct backend *backend, struct session *session)
{
	(void)backend;
	client_end(session->client);
}

static void
session_ended(struct backend *backend, struct session *session)
{
	(void)backend;
	client_review(session->client);
}

static void
detach(struct backend *backend, struct session *session)
{
	(void)backend;
	client_detach(session);
}

/* ---- The store, with its caches ---- */

static int
hold_inode(void *store, const struct bb_file *file)
{
	return store_hold(store, file->ino);
}

static void
release_inode(void *store, const struct bb_file *file)
{
	store_release(store, file->ino);
}

static void
serve_from_store(struct backend *backend, struct request *request)
{
	operations_serve(target_of(backend), request);
}

static int
conclude(struct backend *backend, struct request *request, int status)
{
	return cache_conclude(target_of(backend)->caches, request, status);
}

/* These belong to transfers that have waited their turn, or will, on other targets. */
static bool
is_part_of_transfer(enum bb_op op)
{
	return op == BB_OP_PLACE || op == BB_OP_SETTLE;
}

/* ---- An I/O node ---- */

static void
release_descriptor(void *forward, const struct bb_file *file)
{
	forward_release(forward, file);
}

static void
check_backing_locks(void *forward, uint64_t ino)
{
	forward_check_locks(forward, ino);
}

static void
serve_from_backing(struct backend *backend, struct request *request)
{
	forward_serve(target_of(backend)->forward, request);
}

static bool
is_alone(struct backend *backend, const struct fairshare_job *job, uint64_t now_ns)
{
	return forward_is_alone(target_of(backend)->forward, job, now_ns);
}

static bool
moves_no_data(enum bb_op op)
{
	return op != BB_OP_READ && op != BB_OP_WRITE && op != BB_OP_APPEND && op != BB_OP_RESERVE &&
	       op != BB_OP_SYNC;
}

void
backend_init(struct target *target)
{
	struct backend *backend = &target->backend;

	*backend = (struct backend){.check_job = check_job,
				    .attach = attach,
				    .process_ended = process_ended,
				    .session_ended = session_ended,
				    .detach = detach};
	if (target->forward == NULL) {
		target->clients->files.hooks =
			(struct file_hooks){target->store, .hold = hold_inode, .release = release_inode};
		backend->serve = serve_from_store;
		backend->conclude = conclude;
	} else {
		target->clients->files.hooks = (struct file_hooks){
			target->forward, .release = release_descriptor, .closed = check_backing_locks};
		backend->serve = serve_from_backing;
		backend->may_hang = true;
		backend->is_off_budget = is_alone;
	}
	for (int op = 0; op < BB_OP_END; op++) {
		backend->at_once[op] = target->forward == NULL ? is_part_of_transfer(op) : moves_no_data(op);
		backend->is_change[op] = operation_is_change(op);
	}
}
