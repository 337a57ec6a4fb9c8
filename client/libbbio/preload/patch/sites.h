/*
 * Finds the `syscall` instructions of a loaded object, and beside each the room for a five-byte jump.
 * It only reads, so it can also be run on a C library that is not the running one.
 */
#pragma once

#include <link.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SITE_JUMP_BYTES 5
#define SITE_SYSCALL_BYTES 2

/*
 * [start, end) is whole instructions that can run elsewhere, and nothing jumps into its middle. Where it can,
 * it ends at `syscall`, which then stays in place. Otherwise it includes it.
 */
struct site {
	const uint8_t *start;
	const uint8_t *syscall;
	const uint8_t *end;
};

struct site_list {
	struct site *sites;
	size_t count;
	size_t capacity;
	const uint8_t *trouble; /* where the search failed */
};

/*
 * Appends, in order, every site of the object except those that plainly make a call which is not `wanted`.
 * Returns NULL, or why it cannot vouch for the list.
 */
const char *sites_find(const struct dl_phdr_info *object, bool (*wanted)(long number),
		       struct site_list *list);
