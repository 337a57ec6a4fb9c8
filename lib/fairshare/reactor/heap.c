/*
 * Heaps of nodes, as tournaments: a heap of n has its nodes at places n to 2n - 1, and each place below n
 * holds the winner of places 2i and 2i + 1. A change replays one path, whose addresses are known at once,
 * with no branch on a key. Ties go to the lower slot, so that all queues agree on one order and none
 * deadlock.
 */
#include "fairshare/reactor/queue.h"

/* Puts `item` at a place, and replays its matches. */
static inline void
replay(struct fs_heap_item *heap, uint32_t at, struct fs_heap_item item)
{
	for (heap[at] = item; at > 1; heap[at /= 2] = item) {
		struct fs_heap_item rival = heap[at ^ 1];
		uint64_t rival_wins = -(uint64_t)((int64_t)(rival.key - item.key) < (rival.node < item.node));

		item.key += (rival.key - item.key) & rival_wins;
		item.node += (rival.node - item.node) & (uint32_t)rival_wins;
	}
}

static void
move(struct fairshare_queue *queue, struct fs_heap_item *heap, uint32_t to, struct fs_heap_item item)
{
	queue->places[item.node].position = to;
	replay(heap, to, item);
}

/* The node at the lowest place goes down a level, to make a pair with the new one. */
void
fs_heap_insert(struct fairshare_queue *queue, uint32_t node, uint64_t key)
{
	const struct fs_node *self = &queue->table->nodes[node];
	struct fs_place *row = &queue->places[self->parent];
	struct fs_heap_item *heap = fs_heap_of(queue, self->parent);
	uint32_t count = row->waiting++;

	row->waiting_weight += self->weight;
	if (count > 0) {
		heap[2 * count] = heap[count];
		queue->places[heap[count].node].position = 2 * count;
	}
	move(queue, heap, 2 * count + 1, (struct fs_heap_item){key, node});
}

/* The last pair parts: one goes up a level, and the other takes the node's place. */
void
fs_heap_remove(struct fairshare_queue *queue, uint32_t node)
{
	const struct fs_node *self = &queue->table->nodes[node];
	struct fs_place *row = &queue->places[self->parent];
	struct fs_heap_item *heap = fs_heap_of(queue, self->parent);
	uint32_t count = --row->waiting;

	row->waiting_weight = count > 0 ? row->waiting_weight - self->weight : 0;
	if (count > 0) {
		struct fs_heap_item last = heap[2 * count + 1];

		move(queue, heap, count, heap[2 * count]);
		if (last.node != node) {
			move(queue, heap, queue->places[node].position, last);
		}
	}
	queue->places[node].position = 0;
}

void
fs_heap_update(struct fairshare_queue *queue, uint32_t node, uint64_t key)
{
	replay(fs_heap_of(queue, queue->table->nodes[node].parent), queue->places[node].position,
	       (struct fs_heap_item){key, node});
}

/* The others' winner is among those that the node meets on its way up. */
uint64_t
fs_heap_least_other(const struct fairshare_queue *queue, uint32_t node)
{
	const struct fs_heap_item *heap = fs_heap_of(queue, queue->table->nodes[node].parent);
	uint32_t at = queue->places[node].position;
	uint64_t least = heap[at ^ 1].key;

	while ((at /= 2) > 1) {
		least = fs_before(heap[at ^ 1].key, least) ? heap[at ^ 1].key : least;
	}
	return least;
}
