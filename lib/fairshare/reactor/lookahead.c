/*
 * Among thousands of jobs a pick is mostly a chain of cache misses, from a row to its heap, a leaf, a lane
 * and a request. But the row that a group will serve next is known several picks early. So each pick fetches
 * one more link of the chain for each of the last few such rows. Nothing here changes what is picked.
 */
#include "fairshare/reactor/queue.h"

/* A smaller table stays in the cache. */
#define NODES_MIN 512

static inline void
fetch_node(const struct fairshare_queue *queue, uint32_t node)
{
	__builtin_prefetch(&queue->table->nodes[node]);
	__builtin_prefetch(&queue->places[node], 1);
	__builtin_prefetch(fs_clock(&queue->device->clocks, node), 1);
}

void
fs_look_ahead(struct fairshare_queue *queue, uint32_t served_leaf)
{
	const struct fs_table *table = queue->table;
	struct fs_lookahead *ahead = &queue->lookahead;
	uint32_t row = table->nodes[served_leaf].parent;

	if (table->node_count < NODES_MIN || row == FS_POLICY_ROOT) {
		return;
	}
	if (ahead->leaf_for_request != 0) {
		const struct fs_lane *lane = &queue->lanes[table->nodes[ahead->leaf_for_request].job];

		__builtin_prefetch(lane->first, 1);
		__builtin_prefetch((const void *)((uintptr_t)lane->first + FS_CACHE_LINE), 1);
		__builtin_prefetch(lane->job, 1);
	}
	if ((ahead->leaf_for_request = ahead->leaf_for_lane) != 0) {
		__builtin_prefetch(&queue->lanes[table->nodes[ahead->leaf_for_lane].job], 1);
		__builtin_prefetch(&table->jobs[table->nodes[ahead->leaf_for_lane].job]);
	}
	ahead->leaf_for_lane = 0;
	if (ahead->row_for_leaf != 0 && queue->places[ahead->row_for_leaf].waiting > 0) {
		ahead->leaf_for_lane = fs_heap_top(queue, ahead->row_for_leaf)->node;
		fetch_node(queue, ahead->leaf_for_lane);
	}
	if ((ahead->row_for_leaf = ahead->row_for_heap) != 0) {
		for (unsigned i = 0; i < 3; i++) {
			__builtin_prefetch(
				(const char *)fs_heap_top(queue, ahead->row_for_heap) + i * FS_CACHE_LINE, 1);
		}
	}
	ahead->row_for_heap = fs_heap_top(queue, table->nodes[row].parent)->node;
	fetch_node(queue, ahead->row_for_heap);
}
