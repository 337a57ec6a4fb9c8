#include "util/psm.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>

void
bb_psm_note_signals(struct bb_signal_actions *before)
{
	for (int signal = 1; signal < BB_STANDARD_SIGNALS; signal++) {
		sigaction(signal, NULL, &before->of[signal]);
	}
}

static bool
is_in_psm(void (*handler)(int))
{
	Dl_info place;

	return dladdr((void *)handler, &place) != 0 && (strstr(place.dli_fname, "libpsm") != NULL ||
							strstr(place.dli_fname, "libinfinipath") != NULL);
}

void
bb_psm_restore_signals(const struct bb_signal_actions *before)
{
	struct sigaction now;

	for (int signal = 1; signal < BB_STANDARD_SIGNALS; signal++) {
		if (sigaction(signal, NULL, &now) == 0 && now.sa_handler != before->of[signal].sa_handler &&
		    is_in_psm(now.sa_handler)) {
			sigaction(signal, &before->of[signal], NULL);
		}
	}
}
