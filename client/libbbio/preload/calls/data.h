/* What copies.c needs of data.c. */
#pragma once

#include <sys/uio.h>

#include "calls.h"

#define IO_BYTES_MAX 0x7ffff000 /* as in Linux */
#define AT_POSITION (-1)	/* for an offset: the descriptor's own */

enum direction {
	READING,
	WRITING,
};

int check_access(const struct open_file *file, enum direction direction);

/* Reads or writes the call's first or second descriptor, which is on the mount. */
long transfer_one(struct call *call, size_t index, enum direction direction, struct iovec buffer,
		  off_t offset);
