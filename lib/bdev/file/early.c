#include "bdev/file/early.h"

#include "spdk/log.h"
#include "spdk/util.h"

#define ATTEMPTS_MAX 4
#define COUNTS (EARLY_BLOCKS_MAX + 1)

static uint64_t
size_of(uint64_t place)
{
	return place % COUNTS * BDEV_FILE_BLOCK_BYTES;
}

static uint64_t
offset_of(uint64_t place)
{
	return place / COUNTS * BDEV_FILE_BLOCK_BYTES;
}

void
early_take(struct early_write *early, struct iovec *vector, int length, uint64_t first, uint64_t count)
{
	spdk_copy_iovs_to_buf(early->bytes, count * BDEV_FILE_BLOCK_BYTES, vector, length);
	early->attempts = 0;
	early->place = first * COUNTS + count;
}

void
early_prepare(struct early_write *early, struct io_uring_sqe *sqe, int fd)
{
	io_uring_prep_write(sqe, fd, early->bytes, size_of(early->place), offset_of(early->place));
}

bool
early_end(struct early_write *early, int result)
{
	if (result != (int)size_of(early->place)) {
		if (result == -EAGAIN || result == -EINTR || ++early->attempts < ATTEMPTS_MAX) {
			return false;
		}
		early->loss = result < 0 ? result : -EIO;
		SPDK_ERRLOG("a cached write at byte %" PRIu64 " is lost: %s; every flush will fail\n",
			    offset_of(early->place), strerror(-early->loss));
	}
	early->place = 0;
	return true;
}

bool
early_overlaps(const struct early_write *early, uint64_t first, uint64_t count)
{
	uint64_t place = early->place;

	return place != 0 && first < place / COUNTS + place % COUNTS && place / COUNTS < first + count;
}
