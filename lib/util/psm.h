/*
 * A distribution's libfabric may load Intel's PSM libraries, which take over the signals that end a process
 * as they load, whether or not they are used. These give them back.
 */
#pragma once

#include <signal.h>

#define BB_STANDARD_SIGNALS 32

/* Zeroed, it stands for the defaults. */
struct bb_signal_actions {
	struct sigaction of[BB_STANDARD_SIGNALS];
};

void bb_psm_note_signals(struct bb_signal_actions *before);

/* Touches only the signals that PSM has taken since. */
void bb_psm_restore_signals(const struct bb_signal_actions *before);
