/*
 * All that the client core asks of the system: system calls, clocks and the fabric's library. Each goes
 * through one of the three functions of sys.c, so a simulator that defines those owns the core's whole world.
 */
#pragma once

#include <errno.h>
#include <poll.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "util/error.h"
#include "util/util.h"

struct fabric_api;

/*
 * Makes a system call directly, so that it passes no hook of the preload, leaves errno alone and is no
 * cancellation point. Returns the result, or a negative errno.
 */
long sys_call6(long number, long a, long b, long c, long d, long e, long f);

uint64_t sys_clock_ns(clockid_t clock);

/*
 * Finds the fabric's table of functions, loading its library if this process has yet to. The caller is about
 * to open a domain of `provider`. This uses dlopen and malloc.
 */
int sys_load_fabric(const char *provider, const struct fabric_api **api, struct bb_error *error);

#define SYS_PAD(number, a, b, c, d, e, f, ...) \
	sys_call6(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))

/* As in SYS(close, fd): up to six arguments of any type. */
#define SYS(name, ...) SYS_PAD(SYS_##name, __VA_ARGS__, 0, 0, 0, 0, 0, 0)

static inline uint64_t
sys_now_ns(void)
{
	return sys_clock_ns(CLOCK_MONOTONIC);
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
