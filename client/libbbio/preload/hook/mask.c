#include "mask.h"

#include <signal.h>
#include <stdatomic.h>

#include "raw.h"

#define SIGNAL_SETXID 33 /* glibc's: setuid waits until every thread has taken it */

#define NEVER_HELD \
	(SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGBUS) | SIGNAL_BIT(SIGILL) | SIGNAL_BIT(SIGFPE) | \
	 SIGNAL_BIT(SIGTRAP) | SIGNAL_BIT(SIGSYS) | SIGNAL_BIT(SIGNAL_SETXID))
#define HELD_IF_HANDLED \
	(SIGNAL_BIT(SIGHUP) | SIGNAL_BIT(SIGINT) | SIGNAL_BIT(SIGQUIT) | SIGNAL_BIT(SIGTERM) | \
	 SIGNAL_BIT(SIGTSTP) | SIGNAL_BIT(SIGALRM) | SIGNAL_BIT(SIGUSR1) | SIGNAL_BIT(SIGUSR2) | \
	 SIGNAL_BIT(SIGXCPU))

static _Atomic uint64_t handled;

void
mask_note_handler(int signal, bool has_handler)
{
	if (has_handler) {
		handled |= SIGNAL_BIT(signal);
	} else {
		handled &= ~SIGNAL_BIT(signal);
	}
}

uint64_t
mask_hold(void)
{
	uint64_t held = ~(NEVER_HELD | (HELD_IF_HANDLED & ~handled));
	uint64_t before = 0;

	raw(SYS_rt_sigprocmask, SIG_BLOCK, &held, &before, sizeof(held));
	return before;
}

void
mask_release(uint64_t mask)
{
	raw(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof(mask));
}
