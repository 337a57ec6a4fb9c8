/*
 * Handlers run through a wrapper, which sigaction() does not show. It lets a call know that it was made from
 * a handler, which may have interrupted malloc, and that a wait has been interrupted.
 */
#pragma once

#include "preload/hook/call.h"

/* The screen of rt_sigaction. */
call_fn signals_screen_action;

/* Blocks all but faults, and the signals that would just end or stop the process. Returns the old mask. */
uint64_t signals_hold(void);
void signals_release(uint64_t mask);

/* `frame` is on the stack that the call was made on, and `mask` is what the program has blocked. */
bool signals_in_handler(const void *frame, uint64_t mask);
