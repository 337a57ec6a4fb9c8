/* A mutex that needs nothing of the C library. Zeroed, it is free, which is how a forked child resets it. */
#pragma once

#include <linux/futex.h>
#include <stdatomic.h>
#include <stdint.h>

#include "preload/hook/raw.h"

enum mutex_state {
	MUTEX_FREE,
	MUTEX_TAKEN,
	MUTEX_WANTED,
};

struct mutex {
	_Atomic uint32_t state;
};

static inline void
mutex_lock(struct mutex *mutex)
{
	uint32_t expected = MUTEX_FREE;

	if (!atomic_compare_exchange_strong(&mutex->state, &expected, MUTEX_TAKEN)) {
		while (atomic_exchange(&mutex->state, MUTEX_WANTED) != MUTEX_FREE) {
			raw(SYS_futex, &mutex->state, FUTEX_WAIT_PRIVATE, MUTEX_WANTED, 0);
		}
	}
}

static inline void
mutex_unlock(struct mutex *mutex)
{
	if (atomic_exchange(&mutex->state, MUTEX_FREE) == MUTEX_WANTED) {
		raw(SYS_futex, &mutex->state, FUTEX_WAKE_PRIVATE, 1);
	}
}
