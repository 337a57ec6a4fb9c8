/* CRC32C (Castagnoli), by ISA-L. Safe on any thread and in a signal handler. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Continues `crc`, which starts at 0, over `size` more bytes. */
uint32_t bb_crc32c(uint32_t crc, const void *data, size_t size);
