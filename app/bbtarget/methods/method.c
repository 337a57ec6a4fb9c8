#include "methods/method.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "bdev/fairshare/rpc_params.h"
#include "lifecycle.h"
#include "steps.h"

struct method {
	struct spdk_jsonrpc_request *request;
	method_fn *run;
	max_align_t arguments[];
};

static struct {
	unsigned count;
	struct condition one_ended;
} running;

static void
run_and_answer(void *argument)
{
	struct method *method = argument;
	struct bb_error error;
	int rc = method->run(method->request, method->arguments, &error);

	if (rc != METHOD_ANSWERED) {
		rpc_reply(method->request, rc, &error);
	}
	free(method);
	running.count--;
	condition_signal(&running.one_ended);
}

void
method_start(struct spdk_jsonrpc_request *request, method_fn *run, const void *arguments, size_t size)
{
	struct method *method = malloc(sizeof(*method) + size);

	steps_begin();
	if (method == NULL || fiber_start(g_target.env, run_and_answer, method) != 0) {
		free(method);
		rpc_reply(request, -ENOMEM, &(struct bb_error){"the target is short of memory"});
		return;
	}
	method->request = request;
	method->run = run;
	memcpy(method->arguments, arguments, size);
	running.count++;
}

void
methods_wait(void)
{
	while (running.count > 0) {
		condition_wait(g_target.env, &running.one_ended, UINT64_MAX);
	}
}
