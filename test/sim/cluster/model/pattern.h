/*
 * The data of the simulated writes. Each word of it names its write and its place in that write, so whatever
 * a read returns tells where it came from. All offsets and sizes are whole words.
 */
#pragma once

#include "sim/cluster/model/history.h"

#define WORD_BYTES sizeof(uint64_t)

void pattern_fill(const struct op *write, uint64_t *words);

/*
 * Sets the read's runs from its first `size` bytes. It fails the run if nobody has written one of the words.
 */
void pattern_decode(struct op *read, const uint64_t *words, size_t size);
