/*
 * What removals and truncations have left to do at the storage targets: objects to drop, and files whose
 * objects are to be truncated and their blocks counted again. Requests fill these queues, and lib/repair's
 * collector empties them. They are only in memory. What a restart or a full queue forgets, the storage
 * targets' own sweeps find, or the next request that needs the truncation. On the store's reactor.
 */
#pragma once

#include "env/worker.h"
#include "proto/spread.h"

#define RECOUNTS_MAX 1024

struct drop_list {
	uint32_t shard;
	size_t count;
	size_t capacity;
	struct bb_object *objects;
};

/* A list for each storage target. Starts zeroed. */
struct drops {
	struct drop_list *lists;
	unsigned list_count;
	size_t object_count; /* in all the lists */
};

/* Adds all of `from` to `to`, as far as there is room, and frees it. */
void drops_move(struct drops *to, struct drops *from);
void drops_free(struct drops *drops);

struct recount {
	uint64_t ino;
	bool by_force;
};

/* Starts zeroed. */
struct garbage {
	struct worker *collector; /* is woken for new work, unless it is NULL */
	struct drops drops;
	struct recount recounts[RECOUNTS_MAX]; /* only the collector removes one */
	unsigned recount_count;
	uint64_t counted_ino; /* whose count the collector is taking, unless that has been doubted since */
};

/* Has the object trimmed, once all that the store holds now is durable. */
void garbage_drop(struct garbage *garbage, uint32_t shard, struct bb_object object);

/* Has the file's objects truncated, if its layout asks for that, and their blocks counted again. */
void garbage_recount(struct garbage *garbage, uint64_t ino);
bool garbage_is_recounting(struct garbage *garbage, uint64_t ino);

/* The same, for a caller that waits for the truncation. A last block that cannot be read is then given up. */
void garbage_force_truncation(struct garbage *garbage, uint64_t ino);

/* As garbage_recount(), and a count that has begun will not do. */
void garbage_doubt_count(struct garbage *garbage, uint64_t ino);
