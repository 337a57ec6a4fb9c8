/* Bytes in a memfd, whose holes are the pages that have never been touched. */
#pragma once

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "preload/hook/raw.h"

static inline int
put_bytes(int fd, const char *bytes, size_t size, off_t offset)
{
	for (size_t done = 0; done < size;) {
		long written = raw(SYS_pwrite64, fd, bytes + done, size - done, offset + done);

		if (written <= 0) {
			return -ENOMEM;
		}
		done += written;
	}
	return 0;
}

static inline void
get_bytes(int fd, char *bytes, size_t size, off_t offset)
{
	long got = raw(SYS_pread64, fd, bytes, size, offset);

	got = got > 0 ? got : 0;
	memset(bytes + got, 0, size - got);
}

/* The first page at or after `offset` that has ever been touched. */
static inline off_t
next_touched(int fd, off_t offset)
{
	long found = raw(SYS_lseek, fd, offset, SEEK_DATA);

	return found < 0 ? INT64_MAX : found;
}
