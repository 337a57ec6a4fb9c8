/* System calls that bypass the C library, and so the hooks, errno and cancellation. */
#pragma once

#include <stdint.h>
#include <sys/syscall.h>

#define PAGE_BYTES 4096UL

/* Calls that are newer than the headers that this may be built with. */
#ifndef SYS_clone3
#define SYS_clone3 435
#endif
#ifndef SYS_close_range
#define SYS_close_range 436
#endif
#ifndef SYS_openat2
#define SYS_openat2 437
#endif
#ifndef SYS_faccessat2
#define SYS_faccessat2 439
#endif
#ifndef SYS_fchmodat2
#define SYS_fchmodat2 452
#endif

#define RESOLVE_NO_SYMLINKS 0x04

struct open_how {
	uint64_t flags;
	uint64_t mode;
	uint64_t resolve;
};

static inline long
raw_6(long number, long a, long b, long c, long d, long e, long f)
{
	register long r10 __asm__("r10") = d;
	register long r8 __asm__("r8") = e;
	register long r9 __asm__("r9") = f;

	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
			 : "rcx", "r11", "memory");
	return number;
}

/* raw(SYS_close, fd): up to six arguments of any type. Returns a result or a negative errno. */
#define raw(...) RAW_PADDED(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)
#define RAW_PADDED(number, a, b, c, d, e, f, ...) \
	raw_6(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
