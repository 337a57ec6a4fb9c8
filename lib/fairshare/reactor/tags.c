/*
 * Start-time fair queueing, level by level and over all the queues of a device.
 *
 * A node's tag is shared, so its service on any queue counts on all. A queue's heaps hold copies, which can
 * only be too low and are corrected when they come to the top. For each row a queue shows the child that it
 * would serve next, and it gives way when its own is more than a window ahead of another queue's.
 */
#include "fairshare/reactor/queue.h"

/* The lead that a queue may take over the others, as a part of the credit. It lets them pick side by side. */
#define WINDOW (1.0 / 16)

static inline struct fs_clock *
clock_of(const struct fairshare_queue *queue, uint32_t node)
{
	return fs_clock(&queue->device->clocks, node);
}

static inline uint64_t
ticks(double value)
{
	return (uint64_t)(int64_t)value;
}

static inline void
show_head(const struct fairshare_queue *queue, uint32_t row, uint32_t child)
{
	_Atomic uint32_t *head = &clock_of(queue, row)->heads[queue->index];

	if (fs_load(head) != child) {
		fs_store(head, child);
	}
}

static void
show_top(const struct fairshare_queue *queue, uint32_t row)
{
	show_head(queue, row, queue->places[row].waiting > 0 ? fs_heap_top(queue, row)->node : 0);
}

/*
 * Idleness earns no more than the credit. The phase keeps many nodes that wake together from moving as one.
 */
static uint64_t
wake(const struct fairshare_queue *queue, uint32_t node, uint64_t cost_ns)
{
	const struct fs_node *self = &queue->table->nodes[node];
	double phase = (uint32_t)(node * UINT32_C(2654435769)) * 0x1p-32;
	double credit = queue->table->nodes[self->parent].credit /
			(queue->places[self->parent].waiting_weight + self->weight);

	return fs_raise_tag(clock_of(queue, node),
			    fs_load(&clock_of(queue, self->parent)->virtual) +
				    ticks(phase * (double)cost_ns * self->stride - credit));
}

void
fs_tags_insert(struct fairshare_queue *queue, uint32_t leaf, uint32_t top, uint64_t cost_ns)
{
	for (uint32_t node = leaf; node != top && queue->places[node].position == 0;) {
		fs_heap_insert(queue, node,
			       cost_ns > 0 ? wake(queue, node, cost_ns)
					   : fs_load(&clock_of(queue, node)->tag));
		node = queue->table->nodes[node].parent;
		show_top(queue, node);
	}
}

void
fs_tags_remove(struct fairshare_queue *queue, uint32_t leaf, uint32_t top)
{
	for (uint32_t node = leaf; node != top && queue->places[node].waiting == 0;) {
		fs_heap_remove(queue, node);
		node = queue->table->nodes[node].parent;
		show_top(queue, node);
	}
}

static bool
is_too_far_ahead(const struct fairshare_queue *queue, uint32_t row, struct fs_heap_item mine)
{
	const struct fs_table *table = queue->table;
	_Atomic uint32_t *heads = clock_of(queue, row)->heads;

	FS_EACH_PEER(queue, peer) {
		uint32_t other = fs_load(&heads[peer]);

		/* The peer may be on another table, with nodes that this one lacks. */
		if (other == 0 || other >= table->node_count || table->nodes[other].parent != row) {
			continue;
		}
		double window = WINDOW * table->nodes[row].credit /
				(table->nodes[other].weight + table->nodes[mine.node].weight);

		if (fs_before(fs_load(&clock_of(queue, other)->tag) + ticks(window), mine.key)) {
			return true;
		}
	}
	return false;
}

static inline const struct fs_heap_item *
true_top(struct fairshare_queue *queue, uint32_t row)
{
	const struct fs_heap_item *first = fs_heap_top(queue, row);
	uint64_t tag;

	while ((tag = fs_load(&clock_of(queue, first->node)->tag)) != first->key) {
		fs_heap_update(queue, first->node, tag);
	}
	return first;
}

/*
 * A row that a quicker peer always serves first never comes to the top here. The head that is shown for it
 * would go stale, and the peer would not give way to the children that wait only on this queue.
 */
void
fs_tags_survey(struct fairshare_queue *queue, uint32_t top)
{
	for (uint32_t row = top; queue->places[row].waiting > 0; row = fs_heap_any(queue, row)) {
		show_head(queue, row, true_top(queue, row)->node);
	}
}

uint32_t
fs_tags_next(struct fairshare_queue *queue, uint32_t top)
{
	uint32_t node = top;

	while (queue->places[node].waiting > 0) {
		const struct fs_heap_item *first = true_top(queue, node);

		if (queue->peers != 0) {
			show_head(queue, node, first->node);
			if (is_too_far_ahead(queue, node, *first)) {
				return FS_NONE;
			}
		}
		node = first->node;
	}
	return node == top ? FS_NONE : node;
}

/*
 * Returns the old tag. A locked addition waits for every store before it, so a queue that runs alone spares
 * it.
 */
static inline uint64_t
advance(const struct fairshare_queue *queue, struct fs_clock *clock, uint64_t step)
{
	if (queue->peers != 0) {
		return fs_add(&clock->tag, step);
	}
	uint64_t tag = fs_load(&clock->tag);

	fs_store(&clock->tag, tag + step);
	return tag;
}

/*
 * Service beyond its share runs up a bounded debt, so a node is not punished when its floor goes. The bound
 * is beyond the tag of whoever is next, which one large request can put far past the row's time. Were it
 * short of that, the node would get turns on top of a floor that already exceeds its share. It also leaves
 * room for two requests of the node's own, each a `step` of its tag: one in turn and one for the floor.
 */
static uint64_t
debt_limit(const struct fairshare_queue *queue, uint32_t node, uint64_t step)
{
	uint32_t row = queue->table->nodes[node].parent;
	uint64_t next = fs_load(&clock_of(queue, row)->virtual);

	if (queue->places[row].waiting > 1) {
		next = fs_later(next, fs_heap_least_other(queue, node));
	}
	return next + ticks(queue->table->nodes[row].credit / queue->places[row].waiting_weight) + 2 * step;
}

void
fs_tags_charge(struct fairshare_queue *queue, uint32_t leaf, uint32_t top, uint64_t cost_ns, bool in_turn)
{
	for (uint32_t node = leaf; node != top; node = queue->table->nodes[node].parent) {
		const struct fs_node *self = &queue->table->nodes[node];
		struct fs_clock *clock = clock_of(queue, node);
		struct fs_clock *row = clock_of(queue, self->parent);
		uint64_t step = ticks((double)cost_ns * self->stride);

		if (in_turn) {
			/*
			 * Of two queues that race here, the loser's value is within the window: good enough.
			 */
			uint64_t start = advance(queue, clock, step);

			fs_store(&row->virtual, fs_later(start, fs_load(&row->virtual)));
			fs_heap_update(queue, node, start + step);
		} else if (fs_before(fs_load(&clock->tag), debt_limit(queue, node, step))) {
			fs_add(&clock->tag, step);
		}
	}
}

void
fs_tags_pass(struct fairshare_queue *queue, uint32_t leaf, uint64_t cost_ns, uint64_t charge_ns)
{
	for (uint32_t node = leaf; node != FS_POLICY_ROOT; node = queue->table->nodes[node].parent) {
		const struct fs_node *self = &queue->table->nodes[node];
		struct fs_clock *clock = clock_of(queue, node);
		struct fs_clock *row = clock_of(queue, self->parent);

		if (fs_before(fs_load(&clock->tag), fs_load(&row->virtual))) {
			wake(queue, node, cost_ns);
		}
		uint64_t start = advance(queue, clock, ticks((double)charge_ns * self->stride));

		fs_store(&row->virtual, fs_later(start, fs_load(&row->virtual)));
	}
}

static bool
has_rival(const struct fairshare_queue *queue, uint32_t row, uint32_t node)
{
	FS_EACH_PEER(queue, peer) {
		uint32_t other = fs_load(&clock_of(queue, row)->heads[peer]);

		if (other != 0 && other != node) {
			return true;
		}
	}
	return queue->places[row].waiting > 1;
}

bool
fs_tags_lag(const struct fairshare_queue *queue, uint32_t leaf, uint32_t top)
{
	for (uint32_t node = leaf, row; node != top; node = row) {
		row = queue->table->nodes[node].parent;
		if (fs_before(fs_load(&clock_of(queue, node)->tag),
			      fs_load(&clock_of(queue, row)->virtual)) &&
		    has_rival(queue, row, node)) {
			return true;
		}
	}
	return false;
}

void
fs_tags_prolong(struct fairshare_queue *queue, uint32_t leaf, uint32_t top, uint64_t cost_ns)
{
	/* The heaps' copies are corrected when they come to the top. */
	for (uint32_t node = leaf; node != top; node = queue->table->nodes[node].parent) {
		advance(queue, clock_of(queue, node),
			ticks((double)cost_ns * queue->table->nodes[node].stride));
	}
}

void
fs_tags_refund(struct fairshare_queue *queue, uint32_t leaf, uint32_t top, uint64_t cost_ns)
{
	for (uint32_t node = leaf; node != top; node = queue->table->nodes[node].parent) {
		uint64_t step = ticks((double)cost_ns * queue->table->nodes[node].stride);
		uint64_t tag = fs_add(&clock_of(queue, node)->tag, -step) - step;

		if (queue->places[node].position != 0) {
			fs_heap_update(queue, node, tag);
		}
	}
}
