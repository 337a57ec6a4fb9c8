/* Which pages of a shared map the process has used. The kernel does not say whether it read or stored. */
#pragma once

#include <stdint.h>

typedef int touched_fn(void *context, uintptr_t start, uintptr_t end);

/*
 * Gives `each` the runs of pages in the range that have been used since they were last given, or all pages if
 * the kernel will not tell. Returns its first failure.
 */
int touched_take(uintptr_t start, uintptr_t end, touched_fn *each, void *context);
