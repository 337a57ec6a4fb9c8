/* Redirects the system calls of the C library and of the loader to dispatch(). */
#pragma once

#define PATCH_STUB_BYTES 64
#define PATCH_STUB_RETURN_AT 56 /* where a stub keeps the address that it stands for, for the unwinder */
#define PATCH_STUB_COUNT 768

#ifndef __ASSEMBLER__

#include <stdbool.h>

#include "util/error.h"

/* Patches every site that may make a `wanted` call, or else none, and says why. Call it once, at load. */
int patch_system_calls(bool (*wanted)(long number), struct bb_error *error);

#endif
