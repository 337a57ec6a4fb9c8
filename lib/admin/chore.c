#include "admin/chore.h"

#include "spdk/env.h"
#include "spdk/rpc.h"

#include "bdev/fairshare/rpc_params.h"
#include "cluster/cluster.h"
#include "legacy.h"

#define JOB_ID "bbtarget-operator"
#define RUNNING_MAX 8
#define STACK_BYTES (32 * BB_MIB) /* for the deepest walk */
#define TIMEOUT_NS (10 * BB_NS_PER_SEC)

static struct {
	STAILQ_HEAD(, chore) waiting; /* SPDK bounds the requests that are unanswered */
	STAILQ_HEAD(, chore) begun;
	unsigned running;
	_Atomic bool stopping;
	step_done_fn stopped;
} chores = {.waiting = STAILQ_HEAD_INITIALIZER(chores.waiting),
	    .begun = STAILQ_HEAD_INITIALIZER(chores.begun)};

static void start_waiting(void);

static void
finish(struct chore *chore)
{
	if (chore->status == 0 && chore->answer != NULL) {
		struct spdk_json_write_ctx *json = spdk_jsonrpc_begin_result(chore->request);

		chore->answer(chore, json);
		spdk_jsonrpc_end_result(chore->request, json);
	} else {
		rpc_mend_utf8(chore->error.text);
		rpc_reply(chore->request, chore->status, &chore->error);
	}
	if (chore->release != NULL) {
		chore->release(chore);
	}
	free(chore);
}

static void
on_returned(struct task *task)
{
	struct chore *returned = BB_CONTAINER_OF(task, struct chore, task);

	chores.running--;
	STAILQ_REMOVE(&chores.begun, returned, chore, link);
	finish(returned);
	start_waiting();
}

static void *
run(void *context)
{
	struct chore *chore = context;

	spdk_unaffinitize_thread();
	pthread_setname_np(pthread_self(), "bbtarget_chore");

	struct bbio *client =
		cluster_client(&(struct cluster_identity){.job_id = JOB_ID, .timeout_ns = TIMEOUT_NS});

	chore->status = client != NULL ? chore->run(chore, client)
				       : bb_fail(&chore->error, -ENOMEM, "the target is short of memory");
	cluster_client_destroy(client);
	env_post(g_target.env, &chore->task, on_returned);
	return NULL;
}

static int
start(struct chore *chore)
{
	pthread_attr_t attributes;
	pthread_t thread;

	/* The namespace of an I/O node is the backing file system, which is no operator's to purge. */
	int rc = lifecycle_check_store(&chore->error);

	if (rc != 0) {
		return rc;
	}
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_BYTES);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	rc = pthread_create(&thread, &attributes, run, chore);
	pthread_attr_destroy(&attributes);
	return rc == 0 ? 0 : bb_fail(&chore->error, -rc, "cannot start a thread: %s", strerror(rc));
}

static void
start_waiting(void)
{
	for (struct chore *chore;
	     chores.running < RUNNING_MAX && (chore = STAILQ_FIRST(&chores.waiting)) != NULL;) {
		STAILQ_REMOVE_HEAD(&chores.waiting, link);

		int rc = start(chore);

		if (rc == 0) {
			chores.running++;
			STAILQ_INSERT_TAIL(&chores.begun, chore, link);
		} else {
			chore->status = rc;
			finish(chore);
		}
	}
	if (chores.running == 0 && chores.stopped != NULL) {
		step_done_fn stopped = chores.stopped;

		chores.stopped = NULL;
		stopped(0, NULL);
	}
}

void
chore_submit(struct spdk_jsonrpc_request *request, const struct chore *chore, size_t size)
{
	struct chore *copy = malloc(size);

	if (copy == NULL) {
		rpc_reply(request, -ENOMEM, &(struct bb_error){"the target is short of memory"});
		return;
	}
	memcpy(copy, chore, size);
	copy->request = request;
	STAILQ_INSERT_TAIL(&chores.waiting, copy, link);
	start_waiting();
}

int
chore_check(struct chore *chore)
{
	if (chores.stopping) {
		return bb_fail(&chore->error, -ESHUTDOWN, "the target is stopping");
	}
	return chore->cancelled ? bb_fail(&chore->error, -ECANCELED, "it has been cancelled") : 0;
}

struct cancellation {
	uint64_t tag;
};

static void
rpc_bbtarget_cancel_removal(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct rpc_param table[] = {
		{RPC_COUNT(struct cancellation, tag, 1, INT64_MAX), .required = true}};
	struct cancellation cancellation;
	struct chore *chore;

	if (!rpc_params_read(request, params, table, BB_COUNT_OF(table), &cancellation, NULL)) {
		return;
	}
	STAILQ_FOREACH(chore, &chores.waiting, link) {
		chore->cancelled |= chore->tag == cancellation.tag;
	}
	STAILQ_FOREACH(chore, &chores.begun, link) {
		chore->cancelled |= chore->tag == cancellation.tag;
	}
	rpc_reply(request, 0, NULL);
}
SPDK_RPC_REGISTER("bbtarget_cancel_removal", rpc_bbtarget_cancel_removal, SPDK_RPC_RUNTIME)

void
chores_stop(step_done_fn done)
{
	chores.stopping = true;
	chores.stopped = done;
	start_waiting();
}
