/* Holds the calling thread's signals back while a call is served, as the kernel does during disk I/O. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define SIGNAL_BIT(signal) (UINT64_C(1) << ((signal)-1))

/* The program has given the signal a handler, or taken it away. */
void mask_note_handler(int signal, bool has_handler);

/* Blocks all but faults, and the signals that would just end or stop the process. Returns the old mask. */
uint64_t mask_hold(void);
void mask_release(uint64_t mask);
