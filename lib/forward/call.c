#include "forward/call.h"

/* ---- Resent requests ---- */

static struct answer_key
key_of(const struct forward_call *call)
{
	return (struct answer_key){call->wire->request_id, call->session->caller.uid, call->wire->op};
}

static bool
is_remembered(const struct forward_call *call)
{
	bool changing_open =
		call->wire->op == BB_OP_OPEN && (call->wire->arg.flags & (BB_OPEN_CREATE | BB_OPEN_TRUNCATE));

	return call->wire->request_id != 0 && (call->steps->once || changing_open);
}

bool
forward_call_recall(struct forward_call *call)
{
	struct answer_key key = key_of(call);
	struct answer *answer;

	if (!is_remembered(call)) {
		return false;
	}
	HASH_FIND(hh, call->forward->answers, &key, sizeof(key), answer);
	call->request->reply.value = answer != NULL ? answer->value : 0;
	return answer != NULL;
}

static void
remember(const struct forward_call *call)
{
	struct forward *forward = call->forward;
	struct answer *answer = &forward->answer_ring[forward->answer_count % ANSWERS_KEPT];

	if (forward->answer_count++ >= ANSWERS_KEPT) {
		HASH_DEL(forward->answers, answer);
	}
	answer->key = key_of(call);
	answer->value = call->request->reply.value;
	HASH_ADD(hh, forward->answers, key, sizeof(answer->key), answer);
}

/* ---- A call's steps, last first ---- */

void
forward_call_end(struct forward_call *call, int status)
{
	struct forward *forward = call->forward;
	struct request *request = call->request;

	descriptor_put(&forward->descriptors, call->bases[0]);
	descriptor_put(&forward->descriptors, call->bases[1]);
	bb_pool_put(&forward->calls, call);
	request_return(request, status);
}

static void
on_run(struct backing_job *job, int status)
{
	struct forward_call *call = BB_CONTAINER_OF(job, struct forward_call, job);

	if (status == 0 && !call->repeated && is_remembered(call)) {
		remember(call);
	}
	if (status == 0 && call->steps->finish != NULL) {
		status = call->steps->finish(call);
	}
	forward_call_end(call, status);
}

static int
run(struct backing_job *job)
{
	struct forward_call *call = BB_CONTAINER_OF(job, struct forward_call, job);

	return call->steps->run(call);
}

void
forward_call_submit(struct forward_call *call)
{
	struct forward *forward = call->forward;
	bool moves_data = !forward->server->backend->at_once[call->wire->op];

	call->job.run = run;
	call->job.done = on_run;
	backing_submit(moves_data ? forward->data_pool.port : forward->main_pool.port, &call->job);
}

int
forward_call_locally(struct forward_call *call, clients_handler *handler)
{
	struct call local = call_of(call->request);

	return handler(call->forward->clients, &local);
}
