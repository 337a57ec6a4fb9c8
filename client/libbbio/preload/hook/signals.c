#include "signals.h"

#include <signal.h>
#include <stdatomic.h>

#include "mask.h"
#include "memory.h"
#include "preload/calls/handover.h"
#include "preload/patch/patch.h"
#include "thread.h"

#define SIGNAL_COUNT 64
#define SIGNAL_CANCEL 32 /* glibc's, for pthread_cancel */

/* The kernel passes all three arguments to every handler. */
typedef void handler_fn(int signal, siginfo_t *info, void *context);

struct kernel_action {
	handler_fn *handler;
	unsigned long flags;
	void (*restorer)(void);
	uint64_t mask;
};

static struct {
	handler_fn *_Atomic handler;
	_Atomic unsigned long flags;
} actions[SIGNAL_COUNT + 1];

/* Since glibc 2.41 a thread is cancelled only if it was interrupted at the site of a cancellable call. */
static void
run_cancellation(siginfo_t *info, const ucontext_t *context, uintptr_t site)
{
	ucontext_t at_site = {.uc_mcontext = context->uc_mcontext};

	at_site.uc_mcontext.gregs[REG_RIP] = (greg_t)site;
	actions[SIGNAL_CANCEL].handler(SIGNAL_CANCEL, info, &at_site);
}

static void
run_handler(int signal, siginfo_t *info, void *context)
{
	const greg_t *registers = ((const ucontext_t *)context)->uc_mcontext.gregs;
	uintptr_t cancelled_at =
		signal == SIGNAL_CANCEL ? patch_interrupted_site(registers[REG_RIP], registers[REG_RCX]) : 0;
	uintptr_t outer_site = patch_current_site;
	struct handler_mark outer = this_thread.handler;
	struct bbio_sessions *paused = handover_pause();

	this_thread.handler = (struct handler_mark){__builtin_frame_address(0), signal};
	patch_current_site = 0;
	if (cancelled_at) {
		run_cancellation(info, context, cancelled_at);
	} else {
		actions[signal].handler(signal, info, context);
	}
	handover_go_on(paused);
	patch_current_site = outer_site;
	this_thread.handler = outer;
	if (!(actions[signal].flags & SA_RESTART)) {
		this_thread.interrupted = true;
	}
}

static bool
is_function(handler_fn *handler)
{
	return (uintptr_t)handler != (uintptr_t)SIG_DFL && (uintptr_t)handler != (uintptr_t)SIG_IGN;
}

/* Notes what the program asks for, and changes it into what the kernel is told. */
static void
wrap(int signal, struct kernel_action *action)
{
	mask_note_handler(signal, is_function(action->handler));
	if (!is_function(action->handler)) {
		return;
	}
	actions[signal].flags = action->flags;
	/* A runtime that reads actions behind the C library's back may hand the wrapper back. */
	if (action->handler != run_handler) {
		actions[signal].handler = action->handler;
		action->handler = run_handler;
	}
}

long
signals_filter_action(struct call *call)
{
	int signal = (int)call->trap->args[0];
	const struct kernel_action *given = (const void *)call->trap->args[1];
	struct kernel_action *old = (void *)call->trap->args[2];
	struct kernel_action action;
	handler_fn *old_handler;
	long result;

	if (signal < 1 || signal > SIGNAL_COUNT || call->trap->args[3] != sizeof(uint64_t) ||
	    (given && !memory_page_is_readable(given))) {
		return CALL_PASS;
	}
	old_handler = actions[signal].handler;
	if (given) {
		action = *given;
		/* A vfork child has actions of its own, but this table is its parent's. */
		if (!process_is_vfork_child(call->process)) {
			wrap(signal, &action);
		}
	}
	result = raw(SYS_rt_sigaction, signal, given ? &action : NULL, old, sizeof(uint64_t));
	if (result == 0 && old && old->handler == run_handler) {
		old->handler = old_handler;
	}
	return result;
}

/* A handler that was left by longjmp has not taken its mark away. */
bool
signals_in_handler(const void *frame, uint64_t mask)
{
	struct handler_mark *mark = &this_thread.handler;

	if (mark->frame && ((uintptr_t)frame > (uintptr_t)mark->frame ||
			    !(mask & SIGNAL_BIT(mark->signal) || actions[mark->signal].flags & SA_NODEFER))) {
		mark->frame = NULL;
	}
	return mark->frame != NULL;
}
