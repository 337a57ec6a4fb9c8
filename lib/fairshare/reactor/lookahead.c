/*
 * Among thousands of jobs a pick is mostly a chain of cache misses, from a row to its heap, a leaf, a
 * subqueue and a request. But the row that a group will serve next is known several picks early. So each pick
 * fetches one more link of the chain for each of the last few such rows, and gives it two picks to arrive.
 * Nothing here changes what is picked.
 */
#include "fairshare/reactor/queue.h"

/* A smaller table stays in the cache. */
#define NODES_MIN 512
#define HEAP_LINES 6 /* the whole heap of a row of ten */

static inline void
fetch_node(const struct fairshare_queue *queue, uint32_t node)
{
	__builtin_prefetch(&queue->table->nodes[node]);
	__builtin_prefetch(&queue->places[node], 1);
	__builtin_prefetch(fs_clock(&queue->device->clocks, node), 1);
}

static inline struct fs_trail *
trail_of_age(struct fs_lookahead *ahead, unsigned picks)
{
	return &ahead->trails[(ahead->newest - picks) % FS_LOOKAHEAD_PICKS];
}

void
fs_look_ahead(struct fairshare_queue *queue, uint32_t served_leaf)
{
	const struct fs_table *table = queue->table;
	struct fs_lookahead *ahead = &queue->lookahead;
	uint32_t row = table->nodes[served_leaf].parent;
	struct fs_trail *trail;

	if (table->node_count < NODES_MIN || row == FS_POLICY_ROOT) {
		return;
	}
	ahead->newest++;
	trail = trail_of_age(ahead, 0);
	*trail = (struct fs_trail){.row = fs_heap_top(queue, table->nodes[row].parent)->node};
	fetch_node(queue, trail->row);

	if ((trail = trail_of_age(ahead, 1))->row != 0) {
		for (unsigned i = 0; i < HEAP_LINES; i++) {
			__builtin_prefetch((const char *)fs_heap_of(queue, trail->row) + i * FS_CACHE_LINE,
					   1);
		}
	}
	if ((trail = trail_of_age(ahead, 2))->row != 0 && queue->places[trail->row].waiting > 0) {
		trail->leaf = fs_heap_top(queue, trail->row)->node;
		fetch_node(queue, trail->leaf);
	}
	if ((trail = trail_of_age(ahead, 4))->leaf != 0) {
		__builtin_prefetch(&queue->subqueues[table->nodes[trail->leaf].job], 1);
		__builtin_prefetch(&table->jobs[table->nodes[trail->leaf].job]);
	}
	if ((trail = trail_of_age(ahead, 6))->leaf != 0) {
		const struct fs_subqueue *subqueue = &queue->subqueues[table->nodes[trail->leaf].job];
		uintptr_t request = (uintptr_t)subqueue->first;

		__builtin_prefetch((const void *)request, 1);
		__builtin_prefetch((const void *)(request + FS_CACHE_LINE), 1);
		__builtin_prefetch((const void *)(request + sizeof(*subqueue->first) - 1), 1);
		__builtin_prefetch(
			(const void *)((uintptr_t)subqueue->job + offsetof(struct fairshare_job, kept)), 1);
	}
}
