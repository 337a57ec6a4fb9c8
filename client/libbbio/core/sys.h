/* System calls made directly, so that they pass no hook, touch no errno and are no cancellation points. */
#pragma once

#include <errno.h>
#include <poll.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "util/util.h"

static inline long
sys_call6(long number, long a, long b, long c, long d, long e, long f)
{
#ifdef __x86_64__
	register long r10 __asm__("r10") = d;
	register long r8 __asm__("r8") = e;
	register long r9 __asm__("r9") = f;
	long result;

	__asm__ volatile("syscall"
			 : "=a"(result)
			 : "a"(number), "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
			 : "rcx", "r11", "memory");
	return result;
#else
	long result = syscall(number, a, b, c, d, e, f);

	return result == -1 ? -errno : result;
#endif
}

#define SYS_PAD(number, a, b, c, d, e, f, ...) \
	sys_call6(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))

/* Returns the result, or a negative errno. */
#define SYS(name, ...) SYS_PAD(SYS_##name, __VA_ARGS__, 0, 0, 0, 0, 0, 0)

static inline uint64_t
sys_now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * BB_NS_PER_SEC + (uint64_t)now.tv_nsec;
}

/* `mask` is a set of signals to block meanwhile, or NULL. */
static inline long
sys_poll(struct pollfd *fds, size_t count, uint64_t timeout_ns, const uint64_t *mask)
{
	struct timespec timeout = {(time_t)(timeout_ns / BB_NS_PER_SEC), (long)(timeout_ns % BB_NS_PER_SEC)};

	return SYS(ppoll, fds, count, &timeout, mask, sizeof(*mask));
}

static inline void
sys_sleep_until(uint64_t time_ns)
{
	uint64_t now_ns = sys_now_ns();

	sys_poll(NULL, 0, time_ns - bb_min(time_ns, now_ns), NULL);
}

/* Zeroed pages, or NULL. */
static inline void *
sys_alloc(size_t size)
{
	long address = SYS(mmap, 0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	return address < 0 ? NULL : (void *)address;
}

/* strerror, without its locks where glibc offers that. */
static inline const char *
sys_describe(int negative_errno)
{
#if __GLIBC_PREREQ(2, 32)
	return strerrordesc_np(-negative_errno) ?: "unknown error";
#else
	return strerror(-negative_errno);
#endif
}
