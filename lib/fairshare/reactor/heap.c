/* Binary heaps of nodes. Ties go to the lower slot, so that all queues agree on one order and none deadlock.
 */
#include "fairshare/reactor/queue.h"

static inline bool
precedes(struct fs_heap_item a, struct fs_heap_item b)
{
	return (int64_t)(a.key - b.key) < (a.node < b.node);
}

static inline void
put(struct fairshare_queue *queue, struct fs_heap_item *heap, uint32_t at, struct fs_heap_item item)
{
	heap[at] = item;
	queue->places[item.node].position = at + 1;
}

/* Finds the place for `item`, starting from the hole at `at`. */
static void
settle(struct fairshare_queue *queue, uint32_t parent, uint32_t at, struct fs_heap_item item)
{
	struct fs_heap_item *heap = fs_heap_top(queue, parent);
	uint32_t size = queue->places[parent].waiting;

	/* A node that was just served belongs near the bottom, so the hole sinks all the way without looking.
	 */
	for (uint32_t child = 2 * at + 1; child < size; child = 2 * at + 1) {
		child += child + 1 < size && precedes(heap[child + 1], heap[child]);
		put(queue, heap, at, heap[child]);
		at = child;
	}
	for (; at > 0 && precedes(item, heap[(at - 1) / 2]); at = (at - 1) / 2) {
		put(queue, heap, at, heap[(at - 1) / 2]);
	}
	put(queue, heap, at, item);
}

void
fs_heap_insert(struct fairshare_queue *queue, uint32_t node, uint64_t key)
{
	const struct fs_node *self = &queue->table->nodes[node];
	struct fs_place *row = &queue->places[self->parent];

	row->waiting_weight += self->weight;
	settle(queue, self->parent, row->waiting++, (struct fs_heap_item){key, node});
}

void
fs_heap_remove(struct fairshare_queue *queue, uint32_t node)
{
	const struct fs_node *self = &queue->table->nodes[node];
	struct fs_place *row = &queue->places[self->parent];
	uint32_t at = queue->places[node].position - 1;

	queue->places[node].position = 0;
	row->waiting--;
	row->waiting_weight = row->waiting > 0 ? row->waiting_weight - self->weight : 0;
	if (at < row->waiting) {
		settle(queue, self->parent, at, fs_heap_top(queue, self->parent)[row->waiting]);
	}
}

void
fs_heap_update(struct fairshare_queue *queue, uint32_t node, uint64_t key)
{
	settle(queue, queue->table->nodes[node].parent, queue->places[node].position - 1,
	       (struct fs_heap_item){key, node});
}
