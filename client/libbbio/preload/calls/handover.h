/*
 * Across exec. Placeholders describe themselves, so only the session has to be passed on: its socket stays
 * open, and a sealed memfd beside it says whose it is and which files it holds.
 */
#pragma once

#include "preload/process/process.h"

/* Makes `exec`, with the session if a descriptor on the mount will survive. Returns only if it fails. */
long handover_exec(struct call *call, const struct trap *exec);

/* Round a signal handler, which may run just before that exec and use the mount. The first may give NULL. */
struct bbio_sessions *handover_pause(void);
void handover_go_on(struct bbio_sessions *sessions);

/* Whether anything was inherited: a placeholder, a handover or the working directory. It changes nothing. */
bool handover_is_waiting(void);

/* Takes it all over. */
call_fn handover_serve_arrival;
