#include "util/crc32c.h"

#include <isa-l/crc.h>

#include "util/util.h"

uint32_t
bb_crc32c(uint32_t crc, const void *data, size_t size)
{
	unsigned char *next = (unsigned char *)data;

	crc = ~crc;
	while (size > 0) {
		size_t step = bb_min(size, BB_GIB); /* ISA-L counts in an int */

		crc = crc32_iscsi(next, (int)step, crc);
		next += step;
		size -= step;
	}
	return ~crc;
}
