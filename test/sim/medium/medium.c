#include "sim/medium/medium.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "util/random.h"

#define BLOCK BBFS_BLOCK_SIZE
#define SECTOR 512

/* Chances are in eighths. */
#define CERTAIN 8
#define EVEN 4

/* A block that was written and is not yet durable. */
struct cached_block {
	TAILQ_ENTRY(cached_block) link;
	uint64_t serial;
	uint64_t offset;
	uint8_t bytes[BLOCK];
};

static uint8_t *
map_zeros(uint64_t size)
{
	void *bytes =
		mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	assert(bytes != MAP_FAILED);
	return bytes;
}

void
medium_init(struct medium *medium, uint64_t size_bytes, bool has_cache, uint64_t *random)
{
	*medium = (struct medium){.size_bytes = size_bytes, .bytes = map_zeros(size_bytes), .random = random};
	medium->durable = has_cache ? map_zeros(size_bytes) : medium->bytes;
	TAILQ_INIT(&medium->cache);
}

/* Copies all of a block, with a chance of `eighths`, or else none of it or some of its sectors. */
static void
copy_by_chance(struct medium *medium, uint8_t *to, const uint8_t *from, uint64_t eighths)
{
	if (bb_random_below(medium->random, CERTAIN) < eighths) {
		memcpy(to, from, BLOCK);
		return;
	}
	uint64_t sectors = bb_random(medium->random) % 2 ? bb_random(medium->random) : 0;

	for (size_t at = 0; at < BLOCK; at += SECTOR, sectors >>= 1) {
		if (sectors & 1) {
			memcpy(to + at, from + at, SECTOR);
		}
	}
}

static void
write_blocks(struct medium *medium, const struct bbfs_device_io *io, uint64_t eighths)
{
	for (uint64_t at = 0; at < io->length; at += BLOCK) {
		copy_by_chance(medium, medium->bytes + io->offset + at, (uint8_t *)io->buffer + at, eighths);
		if (medium->durable != medium->bytes) {
			struct cached_block *cached = malloc(sizeof(*cached));

			assert(cached != NULL);
			cached->serial = medium->written_blocks++;
			cached->offset = io->offset + at;
			memcpy(cached->bytes, medium->bytes + cached->offset, BLOCK);
			TAILQ_INSERT_TAIL(&medium->cache, cached, link);
		}
	}
}

static void
drain_cache(struct medium *medium, uint64_t before_serial, uint64_t eighths)
{
	struct cached_block *cached = TAILQ_FIRST(&medium->cache);

	for (struct cached_block *next; cached != NULL && cached->serial < before_serial; cached = next) {
		uint8_t *durable = medium->durable + cached->offset;

		next = TAILQ_NEXT(cached, link);
		copy_by_chance(medium, durable, cached->bytes, eighths);
		if (eighths < CERTAIN) {
			memcpy(medium->bytes + cached->offset, durable, BLOCK);
		}
		TAILQ_REMOVE(&medium->cache, cached, link);
		free(cached);
	}
}

int
medium_finish(struct medium *medium, const struct bbfs_device_io *io, uint64_t written_blocks, bool fails)
{
	assert(io->offset % BLOCK == 0 && io->length % BLOCK == 0);
	assert(io->offset + io->length <= medium->size_bytes);
	assert(io->op == BBFS_DEVICE_FLUSH || io->buffer != NULL);
	if (io->op == BBFS_DEVICE_WRITE) {
		write_blocks(medium, io, fails ? EVEN : CERTAIN);
	} else if (io->op == BBFS_DEVICE_READ && fails) {
		memset(io->buffer, 0xee, io->length);
	} else if (io->op == BBFS_DEVICE_READ) {
		memcpy(io->buffer, medium->bytes + io->offset, io->length);
	} else if (!fails) {
		drain_cache(medium, written_blocks, CERTAIN);
	} else if (bb_random(medium->random) % 2) {
		/* As Linux does, it forgets what it could not write, and the next flush succeeds. */
		drain_cache(medium, UINT64_MAX, EVEN);
	}
	return fails ? -EIO : 0;
}

void
medium_abandon(struct medium *medium, const struct bbfs_device_io *io)
{
	if (io->op == BBFS_DEVICE_WRITE) {
		write_blocks(medium, io, bb_random_below(medium->random, CERTAIN + 1));
	}
}

/* Each drive has its own luck, so that one can keep the log while another loses the data. */
void
medium_cut_power(struct medium *medium)
{
	drain_cache(medium, UINT64_MAX, bb_random_below(medium->random, CERTAIN));
}

void
medium_destroy(struct medium *medium)
{
	drain_cache(medium, UINT64_MAX, CERTAIN);
	munmap(medium->bytes, medium->size_bytes);
	if (medium->durable != medium->bytes) {
		munmap(medium->durable, medium->size_bytes);
	}
}
