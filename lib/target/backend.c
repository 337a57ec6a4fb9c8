#include "target/backend.h"

#include "cache/cache.h"
#include "forward/forward.h"
#include "legacy.h"
#include "meta/clients/client.h"
#include "meta/clients/files.h"
#include "meta/meta.h"
#include "methods/evict.h"
#include "repair/scrub.h"
#include "target/operations.h"

/* ---- Sessions ---- */

static int
check_job(struct backend *backend, const char *job_id, struct bb_error *why)
{
	(void)backend;
	return evict_check(job_id, why);
}

/* A forked child shares its parent's open files. */
static int
inherit(struct target *target, struct client *client, const struct client *parent, struct bb_error *why)
{
	/* What the child got here now would not be among what the successor has been sent. */
	if (parent != NULL && parent->files != NULL && meta_has_handed_over(target->meta)) {
		return bb_fail(why, -EAGAIN, "it is handing its files to another target");
	}
	int rc = parent != NULL ? files_inherit(target->clients, client, parent) : 0;

	return rc == 0 ? 0
		       : bb_fail(why, rc,
				 rc == -ENFILE ? "it has too many files open" : "it is short of memory");
}

static int
attach(struct backend *backend, struct session *session, const struct bb_hello *hello, struct bb_error *why)
{
	struct clients *clients = target_of(backend)->clients;
	struct client *client = client_find_or_make(clients, client_id(clients, hello->key, hello->uid));

	if (client == NULL) {
		return bb_fail(why, -EUSERS, "it has as many clients as it takes, which is at most %d",
			       262144);
	}
	client->probe.listener = hello->listener;

	const struct client *parent = client_find(clients, client_id(clients, hello->parent_key, hello->uid));
	int rc = inherit(target_of(backend), client, parent, why);

	if (rc != 0) {
		client_review(clients, client);
		return rc;
	}
	session->incarnation = client->incarnation;
	session->parent_incarnation = parent != NULL ? parent->incarnation : 0;
	client_attach(clients, client, session);
	return 0;
}

static void
process_ended(struct backend *backend, struct session *session)
{
	client_end(target_of(backend)->clients, session->client);
}

static void
session_ended(struct backend *backend, struct session *session)
{
	client_review(target_of(backend)->clients, session->client);
}

static void
detach(struct backend *backend, struct session *session)
{
	client_detach(target_of(backend)->clients, session->client, session);
}

/* ---- The store, with its caches ---- */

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

static int
tend(struct backend *backend, uint64_t now_ns)
{
	if (target_of(backend)->store->fs == NULL) {
		return 0;
	}
	return scrub_poll(now_ns);
}

/* These belong to transfers that have waited their turn, or will, on other targets. */
static bool
is_part_of_transfer(enum bb_op op)
{
	return op == BB_OP_PLACE || op == BB_OP_SETTLE;
}

/* ---- An I/O node ---- */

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
		backend->serve = serve_from_store;
		backend->conclude = conclude;
		backend->tend = tend;
	} else {
		backend->serve = serve_from_backing;
		backend->may_hang = true;
		backend->is_off_budget = is_alone;
	}
	for (int op = 0; op < BB_OP_END; op++) {
		backend->at_once[op] = target->forward == NULL ? is_part_of_transfer(op) : moves_no_data(op);
		backend->is_change[op] = operation_is_change(op);
	}
}
