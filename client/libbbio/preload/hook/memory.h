/*
 * Asks the kernel about the program's pointers, so that a bad one gives EFAULT and not SIGSEGV. The answer
 * yes is remembered until memory_forget().
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

bool memory_page_is_readable(const void *address);
void memory_forget(uintptr_t start, size_t size);

/* The length of a string, `limit` if it is no shorter, or -EFAULT. */
long memory_string_length(const char *text, size_t limit);

/* How much of a buffer can be used. One whose two ends are good is taken to be whole. */
size_t memory_usable_bytes(const void *buffer, size_t size, bool for_writing);

static inline bool
memory_is_readable(const void *buffer, size_t size)
{
	return memory_usable_bytes(buffer, size, false) == size;
}

static inline bool
memory_is_writable(void *buffer, size_t size)
{
	return memory_usable_bytes(buffer, size, true) == size;
}
