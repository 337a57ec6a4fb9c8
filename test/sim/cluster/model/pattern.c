#include "sim/cluster/model/pattern.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>

#include "sim/cluster/machine/trace.h"
#include "sim/cluster/model/describe.h"

/* A word is the mark, the write's id and the word's index in the write, in 16, 16 and 32 bits. */
#define MARK UINT64_C(0xda7a)

/*
 * For the loops over every word that is written or read. The buffer's bounds are checked when it is copied.
 */
#define UNCHECKED __attribute__((no_sanitize("address", "undefined")))

UNCHECKED void
pattern_fill(const struct op *write, uint64_t *words)
{
	uint64_t first = MARK << 48 | (uint64_t)write->id << 32;

	for (size_t i = 0, count = write->size / WORD_BYTES; i < count; i++) {
		words[i] = first + i;
	}
}

UNCHECKED static size_t
measure_run(const uint64_t *words, size_t count)
{
	uint64_t step = words[0] != 0;
	size_t length = 1;

	for (uint64_t next = words[0] + step; length < count && words[length] == next; next += step) {
		length++;
	}
	return length;
}

static void
find_write(const struct op *read, uint64_t word, struct run *run)
{
	uint64_t id = word >> 32 & UINT16_MAX, skipped_bytes = (word & UINT32_MAX) * WORD_BYTES;

	if (word >> 48 != MARK || id >= g_history.op_count || !op_writes(&g_history.ops[id]) ||
	    skipped_bytes + (run->end - run->start) > g_history.ops[id].size) {
		sim_fail("%s has %016" PRIx64 " at %" PRIu64 ", which nobody has written",
			 describe_question(read).text, word, run->start);
	}
	run->write = &g_history.ops[id];
	run->write_offset = run->start - skipped_bytes;
}

void
pattern_decode(struct op *read, const uint64_t *words, size_t size)
{
	size_t count = size / WORD_BYTES;

	for (size_t at = 0, length; at < count; at += length) {
		length = measure_run(words + at, count - at);

		struct run run = {.start = read->offset + at * WORD_BYTES,
				  .end = read->offset + (at + length) * WORD_BYTES};

		if (words[at] != 0) {
			find_write(read, words[at], &run);
		}
		read->runs = reallocarray(read->runs, read->run_count + 1, sizeof(run));
		assert(read->runs != NULL);
		read->runs[read->run_count++] = run;
	}
}
