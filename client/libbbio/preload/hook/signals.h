/*
 * Handlers run through a wrapper, which sigaction() does not show. It lets a call know that it was made from
 * a handler, which may have interrupted malloc, and that a wait has been interrupted.
 */
#pragma once

#include "preload/hook/call.h"

/* The filter of rt_sigaction. */
call_fn signals_filter_action;

/* `frame` is on the stack that the call was made on, and `mask` is what the program has blocked. */
bool signals_in_handler(const void *frame, uint64_t mask);
