/*
 * Ordered maps from integers to pointers, for keys that cluster: inode numbers, cookies, places in a file.
 * A map that holds only key 0 costs no node. The maps of a store share one forest.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "util/pool.h"

struct radix {
	void *root;
};

struct forest {
	struct bb_pool nodes;
	struct radix_node *detached; /* cut off, and waiting for bbfs_radix_reap() */
};

/* Disposes of a value that was cut off, and returns its weight. */
typedef uint64_t (*radix_drop_fn)(void *argument, void *value);

void bbfs_forest_init(struct forest *forest);
void *bbfs_radix_get(const struct radix *map, uint64_t key);

/* The first value at or after `key`, or NULL. */
void *bbfs_radix_next(const struct radix *map, uint64_t key);

/*
 * Adds or replaces. `weight` is added to the key's, so that a truncation can tell how much it took without a
 * walk.
 */
void bbfs_radix_set(struct forest *forest, struct radix *map, uint64_t key, void *value, int64_t weight);

/* The key must be there, and weigh nothing. */
void bbfs_radix_remove(struct forest *forest, struct radix *map, uint64_t key);

/* Removes every key from `key` on, and returns their weight. Most values are dropped later, by reaping. */
uint64_t bbfs_radix_truncate(struct forest *forest, struct radix *map, uint64_t key, radix_drop_fn drop,
			     void *argument);

/* Takes apart one felled node. Returns false if there is none. */
bool bbfs_radix_reap(struct forest *forest, radix_drop_fn drop, void *argument);
