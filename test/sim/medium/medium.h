/*
 * What a simulated drive holds. Writes stay in a volatile cache until a flush, and a power cut keeps any
 * subset of their sectors. Its user decides when each I/O finishes, and whether it fails.
 */
#pragma once

#include <sys/queue.h>

#include "bbfs/bbfs.h"

struct medium {
	uint64_t size_bytes;
	uint8_t *bytes;	  /* as reads see them */
	uint8_t *durable; /* the same memory if there is no cache */
	TAILQ_HEAD(, cached_block) cache;
	uint64_t written_blocks; /* a flush covers those that had been written when it was submitted */
	uint64_t *random;
};

/* It starts as zeros. `random` is the state of a bb_random(). */
void medium_init(struct medium *medium, uint64_t size_bytes, bool has_cache, uint64_t *random);
void medium_destroy(struct medium *medium);

/*
 * Carries an I/O out, and returns its status. One that fails leaves what a real drive might. `written_blocks`
 * is the medium's count from when the I/O was submitted.
 */
int medium_finish(struct medium *medium, const struct bbfs_device_io *io, uint64_t written_blocks,
		  bool fails);

/* The I/O's submitter has died. If it is a write, any of its sectors may have arrived. */
void medium_abandon(struct medium *medium, const struct bbfs_device_io *io);

void medium_cut_power(struct medium *medium);
