#include "thread.h"

#include "mask.h"

__thread __attribute__((tls_model("initial-exec"))) struct thread this_thread;

long
call_outside(struct call *call, const struct trap *trap)
{
	long result;

	this_thread.call = NULL;
	mask_release(call->outer_mask);
	result = call_kernel(trap);
	mask_hold();
	this_thread.call = call;
	return result;
}
