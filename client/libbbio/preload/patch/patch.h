/* Redirects the system calls of the C library and of the loader to dispatch(). */
#pragma once

#define PATCH_STUB_BYTES 64
#define PATCH_STUB_RETURN_AT 56 /* where a stub keeps the address that it stands for, for the unwinder */
#define PATCH_STUB_COUNT 768

#ifndef __ASSEMBLER__

#include <stdbool.h>
#include <stdint.h>

#include "util/error.h"

/* Patches every site that may make a `wanted` call, or else none, and says why. Call it once, at load. */
int patch_system_calls(bool (*wanted)(long number), struct bb_error *error);

/* In its place: patches the loader alone, until it is restored for another copy of this library to patch. */
int patch_loader(bool (*wanted)(long number), struct bb_error *error);
void patch_restore_loader(void);

/* While dispatch() runs: the end of the `syscall` that led to it. Otherwise 0. */
extern __thread __attribute__((tls_model("initial-exec"))) uintptr_t patch_current_site;

/* Given these registers of an interrupted thread: the `syscall` on whose detour it was, or 0. */
uintptr_t patch_interrupted_site(uintptr_t rip, uintptr_t rcx);

#endif
