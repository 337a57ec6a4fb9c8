#include "bbfs/memory/radix.h"

#include <string.h>

#include "bbfs/store.h"

#define BITS 5
#define FANOUT (1 << BITS)
#define NODE_TAG 1 /* on a root that is a node, and not the value of key 0 */

struct radix_node {
	uint32_t shift; /* 0 if the slots hold values */
	uint32_t present;
	union {
		uint64_t weight;
		struct radix_node *next_felled;
	};
	void *slots[FANOUT];
};

static struct radix_node *
top_of(const struct radix *map)
{
	return (uintptr_t)map->root & NODE_TAG ? (struct radix_node *)((char *)map->root - NODE_TAG) : NULL;
}

static bool
spans(const struct radix_node *top, uint64_t key)
{
	return key >> top->shift < FANOUT;
}

static unsigned
slot_of(const struct radix_node *node, uint64_t key)
{
	return (key >> node->shift) % FANOUT;
}

static void
put(struct radix_node *node, unsigned slot, void *value)
{
	node->slots[slot] = value;
	node->present = (node->present & ~(1U << slot)) | (uint32_t)(value != NULL) << slot;
}

static struct radix_node *
new_node(struct forest *forest, uint32_t shift)
{
	struct radix_node *node = bbfs_must(bb_pool_get(&forest->nodes));

	*node = (struct radix_node){.shift = shift};
	return node;
}

void
bbfs_forest_init(struct forest *forest)
{
	bb_pool_init(&forest->nodes, sizeof(struct radix_node));
	forest->detached = NULL;
}

void *
bbfs_radix_get(const struct radix *map, uint64_t key)
{
	const struct radix_node *top = top_of(map);

	if (top == NULL) {
		return key == 0 ? map->root : NULL;
	}
	if (!spans(top, key)) {
		return NULL;
	}
	void *found = top->slots[slot_of(top, key)];

	for (uint32_t shift = top->shift; shift > 0 && found != NULL;) {
		shift -= BITS;
		found = ((struct radix_node *)found)->slots[(key >> shift) % FANOUT];
	}
	return found;
}

static void *
next_below(const struct radix_node *node, uint64_t key)
{
	unsigned first = slot_of(node, key);

	for (uint32_t left = node->present >> first << first; left != 0; left &= left - 1) {
		unsigned slot = __builtin_ctz(left);
		void *found = node->slots[slot];

		if (node->shift > 0) {
			found = next_below(found, slot == first ? key : 0);
		}
		if (found != NULL) {
			return found;
		}
	}
	return NULL;
}

void *
bbfs_radix_next(const struct radix *map, uint64_t key)
{
	const struct radix_node *top = top_of(map);

	if (top == NULL) {
		return key == 0 ? map->root : NULL;
	}
	return spans(top, key) ? next_below(top, key) : NULL;
}

/*
 * A truncation weighs only the nodes below the top, so a new top need not know what the value of key 0
 * weighed.
 */
static struct radix_node *
grow_to(struct forest *forest, struct radix *map, uint64_t key)
{
	struct radix_node *top = top_of(map);

	if (top == NULL) {
		top = new_node(forest, 0);
		put(top, 0, map->root);
	}
	while (!spans(top, key)) {
		if (top->present == 0) {
			top->shift += BITS;
			continue;
		}
		struct radix_node *above = new_node(forest, top->shift + BITS);

		put(above, 0, top);
		above->weight = top->weight;
		top = above;
	}
	map->root = (char *)top + NODE_TAG;
	return top;
}

void
bbfs_radix_set(struct forest *forest, struct radix *map, uint64_t key, void *value, int64_t weight)
{
	if (key == 0 && top_of(map) == NULL) {
		map->root = value;
		return;
	}
	struct radix_node *node = grow_to(forest, map, key);

	for (; node->shift > 0; node = node->slots[slot_of(node, key)]) {
		node->weight += weight;
		if (node->slots[slot_of(node, key)] == NULL) {
			put(node, slot_of(node, key), new_node(forest, node->shift - BITS));
		}
	}
	node->weight += weight;
	put(node, slot_of(node, key), value);
}

/* Returns NULL in place of a node that has become empty. */
static struct radix_node *
prune(struct forest *forest, struct radix_node *node)
{
	if (node->present != 0) {
		return node;
	}
	bb_pool_put(&forest->nodes, node);
	return NULL;
}

static struct radix_node *
remove_below(struct forest *forest, struct radix_node *node, uint64_t key)
{
	unsigned slot = slot_of(node, key);

	put(node, slot, node->shift > 0 ? remove_below(forest, node->slots[slot], key) : NULL);
	return prune(forest, node);
}

void
bbfs_radix_remove(struct forest *forest, struct radix *map, uint64_t key)
{
	if (top_of(map) == NULL || remove_below(forest, top_of(map), key) == NULL) {
		map->root = NULL;
	}
}

static uint64_t
fell(struct forest *forest, struct radix_node *node)
{
	uint64_t weight = node->weight;

	node->next_felled = forest->detached;
	forest->detached = node;
	return weight;
}

/* Never fells a node that spans key 0, whose weight may be short: see grow_to(). */
static uint64_t
truncate_below(struct forest *forest, struct radix_node *node, uint64_t key, radix_drop_fn drop,
	       void *argument)
{
	unsigned first = slot_of(node, key);
	uint64_t weight = 0;

	for (uint32_t left = node->present >> first << first; left != 0; left &= left - 1) {
		unsigned slot = __builtin_ctz(left);
		void *kept = NULL;

		if (node->shift == 0) {
			weight += drop(argument, node->slots[slot]);
		} else if (slot == first) {
			weight += truncate_below(forest, node->slots[slot], key, drop, argument);
			kept = prune(forest, node->slots[slot]);
		} else {
			weight += fell(forest, node->slots[slot]);
		}
		put(node, slot, kept);
	}
	node->weight -= weight;
	return weight;
}

uint64_t
bbfs_radix_truncate(struct forest *forest, struct radix *map, uint64_t key, radix_drop_fn drop,
		    void *argument)
{
	struct radix_node *top = top_of(map);
	uint64_t weight = 0;

	if (top == NULL && key == 0 && map->root != NULL) {
		weight = drop(argument, map->root);
		map->root = NULL;
	} else if (top != NULL && spans(top, key)) {
		weight = truncate_below(forest, top, key, drop, argument);
		if (prune(forest, top) == NULL) {
			map->root = NULL;
		}
	}
	return weight;
}

bool
bbfs_radix_reap(struct forest *forest, radix_drop_fn drop, void *argument)
{
	struct radix_node *node = forest->detached;

	if (node == NULL) {
		return false;
	}
	forest->detached = node->next_felled;
	for (uint32_t left = node->present; left != 0; left &= left - 1) {
		void *below = node->slots[__builtin_ctz(left)];

		if (node->shift == 0) {
			drop(argument, below);
		} else {
			fell(forest, below);
		}
	}
	bb_pool_put(&forest->nodes, node);
	return true;
}
