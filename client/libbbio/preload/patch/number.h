/*
 * Which call a site makes, from the bytes before it. glibc's call numbers are constants, except in syscall()
 * and a few like it, and each site that is known to be of no interest saves every process a page fault.
 * Both return -1 if they cannot tell.
 */
#pragma once

#include <stdint.h>

/* By a five-byte `mov $number,%eax`. */
long number_loaded_just_before(const uint8_t *syscall);

/*
 * By such a move a few instructions before, or by way of another register. It reads nothing below `function`.
 */
long number_loaded_earlier(const uint8_t *syscall, const uint8_t *function);
