/* Takes each hooked call through its stages. */
#include <errno.h>
#include <pthread.h>
#include <time.h>

#include "core/lock_wait.h"
#include "mask.h"
#include "preload/calls/calls.h"
#include "preload/process/hidden.h"
#include "signals.h"
#include "stack.h"
#include "thread.h"
#include "util/psm.h"

struct service {
	struct call call;
	call_fn *function;
};

static long
run_service(struct call *call)
{
	int saved_errno = errno;
	long result;

	fork_notice(call->process);
	result = BB_CONTAINER_OF(call, struct service, call)->function(call);
	errno = saved_errno;
	return result;
}

long
call_serve(struct call *call, call_fn *function)
{
	struct service service = {*call, function};
	struct call *outer = this_thread.call;
	bool in_vfork_child = process_is_vfork_child(call->process);
	struct private_stack *stack;
	long result = -ENOMEM;

	service.call.outer_mask = mask_hold();
	service.call.fabric_allowed = !call->trap->in_loader && !in_vfork_child &&
				      !signals_in_handler(call->trap, service.call.outer_mask);
	stack = stack_take();
	if (stack) {
		this_thread.call = &service.call;
		this_thread.vfork_stack = in_vfork_child ? stack : NULL;
		result = stack_run(stack, run_service, &service.call);
		this_thread.vfork_stack = NULL;
		this_thread.call = outer;
		stack_give_back(stack);
	}
	if (service.call.owes_cancellation) {
		pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL);
	}
	mask_release(service.call.outer_mask);
	return result;
}

/* Nothing is held during the sleep, so a handler may jump out of it and the thread may be cancelled. */
static long
serve_until_done(struct call *call)
{
	call_fn *function = call->type->prepare ?: call->type->serve;
	struct lock_wait wait = {0};
	long result;

	call->lock_wait = &wait;
	this_thread.interrupted = false;
	while ((result = call_serve(call, function)) == CALL_WAIT) {
		/*
		 * A thread that was cancelled while it was in the fabric got no signal. flock cannot be
		 * cancelled.
		 */
		if (call->trap->number == SYS_fcntl) {
			pthread_testcancel();
		}
		if (!this_thread.interrupted) {
			raw(SYS_nanosleep, &(struct timespec){.tv_nsec = (long)wait.pause_ns}, NULL);
		}
		if (this_thread.interrupted) {
			result = -EINTR;
			break;
		}
	}
	call->lock_wait = NULL;
	return result;
}

static void
end_vfork(struct call *call)
{
	this_thread.vfork_parent = 0;
	this_thread.vfork_child.pid = 0;
	this_thread.call = NULL;
	if (this_thread.vfork_stack) {
		stack_give_back(this_thread.vfork_stack);
		this_thread.vfork_stack = NULL;
	}
	if (this_thread.vfork_child.used) {
		call_serve(call, vfork_clean_up);
	}
}

/*
 * Parent and child leave vfork without passing here, so until the parent is back each call asks who makes it.
 */
static void
tell_vfork_sides_apart(struct call *call)
{
	struct process *child = &this_thread.vfork_child;
	pid_t pid = (pid_t)raw(SYS_getpid);

	if (pid == this_thread.vfork_parent) {
		/* A handler may also run just before the child is made. */
		if (this_thread.handler.frame == this_thread.vfork_handler || child->pid != 0) {
			end_vfork(call);
		}
		return;
	}
	call->process = child;
	if (child->pid == 0) {
		child->pid = pid;
		child->umask = main_process.umask;
		if (main_process.used) {
			call_serve(call, vfork_set_up);
		}
	}
}

/* What a site's libfabric loads may look at the program's handlers, but not change them. */
static long
filter_own_action(struct call *call)
{
	struct trap trap = *call->trap;
	struct call looking = *call;

	if (this_thread.call->in_fabric && trap.args[0] < BB_STANDARD_SIGNALS) {
		trap.args[1] = 0;
	}
	looking.trap = &trap;
	return signals_filter_action(&looking);
}

/* A call that libfabric or the C library makes on behalf of the one that is being served. */
static long
filter_own_call(struct call *call)
{
	const struct call_type *type = call->type;

	if (type->filter == signals_filter_action) {
		return filter_own_action(call);
	}
	if (!this_thread.call->in_fabric || call->trap->in_loader) {
		return CALL_PASS;
	}
	if (type->traits & (MAKES_DESCRIPTOR | MAKES_PAIR)) {
		return call_serve(call, hidden_serve_creation);
	}
	if (call->trap->number == SYS_close &&
	    descriptors_holder(call->process, (int)call->trap->args[0]) == HELD_BY_FABRIC) {
		return call_serve(call, hidden_serve_close);
	}
	return CALL_PASS;
}

bool
dispatch(struct trap *trap)
{
	const struct call_type *type = call_type_of(trap->number);
	long result = CALL_PASS;

	if (!type) {
		return false;
	}

	struct call call = {.type = type, .trap = trap, .process = &main_process, .kernel_result = CALL_PASS};

	if (this_thread.vfork_parent) {
		tell_vfork_sides_apart(&call);
	}
	if (this_thread.call) {
		result = filter_own_call(&call);
	} else if (type->filter) {
		result = type->filter(&call);
	}
	if (result == CALL_SERVE) {
		result = serve_until_done(&call);
	}
	if (result == CALL_PASS) {
		result = call.kernel_result;
	}
	if (result != CALL_PASS) {
		trap->number = result;
	}
	return result != CALL_PASS;
}
