/* CRC32C (Castagnoli), by ISA-L. Safe on any thread and in a signal handler. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Continues `crc`, which starts at 0, over `size` more bytes. */
uint32_t bb_crc32c(uint32_t crc, const void *data, size_t size);

#define BB_CRC_BLOCK_BYTES 4096

/* The CRC of each of `count` blocks, in the way that is fastest on this processor. */
void bb_crc32c_blocks(const void *blocks, size_t count, uint32_t *crcs);

/* One of those ways, for its test. It needs SSE 4.2, and returns how many of the blocks it took. */
size_t bb_crc32c_blocks_abreast(const void *blocks, size_t count, uint32_t *crcs);
