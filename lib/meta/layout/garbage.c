#include "meta/layout/garbage.h"

#include <stdlib.h>
#include <string.h>

#define DROPS_MAX (1 << 20)
#define DROPS_COMPARED 8

static void
wake_collector(struct garbage *garbage)
{
	if (garbage->collector != NULL) {
		worker_wake(garbage->collector);
	}
}

/* ---- Objects to drop ---- */

/* Makes the list if need be. NULL if memory is short. */
static struct drop_list *
list_for(struct drops *drops, uint32_t shard)
{
	for (unsigned i = 0; i < drops->list_count; i++) {
		if (drops->lists[i].shard == shard) {
			return &drops->lists[i];
		}
	}
	struct drop_list *lists = reallocarray(drops->lists, drops->list_count + 1, sizeof(*lists));

	if (lists == NULL) {
		return NULL;
	}
	drops->lists = lists;
	lists[drops->list_count] = (struct drop_list){.shard = shard};
	return &lists[drops->list_count++];
}

static void
append(struct drops *drops, struct drop_list *list, const struct bb_object *object)
{
	if (drops->object_count == DROPS_MAX) {
		return;
	}
	if (list->count == list->capacity) {
		size_t capacity = 2 * list->capacity + 16;
		struct bb_object *objects = reallocarray(list->objects, capacity, sizeof(*objects));

		if (objects == NULL) {
			return;
		}
		list->objects = objects;
		list->capacity = capacity;
	}
	list->objects[list->count++] = *object;
	drops->object_count++;
}

void
drops_move(struct drops *to, struct drops *from)
{
	for (unsigned i = 0; i < from->list_count; i++) {
		struct drop_list *list = list_for(to, from->lists[i].shard);

		for (size_t j = 0; j < from->lists[i].count && list != NULL; j++) {
			append(to, list, &from->lists[i].objects[j]);
		}
	}
	drops_free(from);
}

void
drops_free(struct drops *drops)
{
	for (unsigned i = 0; i < drops->list_count; i++) {
		free(drops->lists[i].objects);
	}
	free(drops->lists);
	*drops = (struct drops){0};
}

void
garbage_drop(struct garbage *garbage, uint32_t shard, struct bb_object object)
{
	struct drop_list *list = list_for(&garbage->drops, shard);

	if (list == NULL) {
		return;
	}
	/* A file is dropped segment by segment, and most of its segments name the same objects. */
	for (size_t back = 1; back <= list->count && back <= DROPS_COMPARED; back++) {
		if (memcmp(&list->objects[list->count - back], &object, sizeof(object)) == 0) {
			return;
		}
	}
	append(&garbage->drops, list, &object);
	wake_collector(garbage);
}

/* ---- Files to truncate and count ---- */

static struct recount *
find_recount(struct garbage *garbage, uint64_t ino)
{
	for (unsigned i = 0; i < garbage->recount_count; i++) {
		if (garbage->recounts[i].ino == ino) {
			return &garbage->recounts[i];
		}
	}
	return NULL;
}

bool
garbage_is_recounting(struct garbage *garbage, uint64_t ino)
{
	return find_recount(garbage, ino) != NULL;
}

void
garbage_recount(struct garbage *garbage, uint64_t ino)
{
	if (!garbage_is_recounting(garbage, ino) && garbage->recount_count < RECOUNTS_MAX) {
		garbage->recounts[garbage->recount_count++] = (struct recount){.ino = ino};
		wake_collector(garbage);
	}
}

void
garbage_force_truncation(struct garbage *garbage, uint64_t ino)
{
	garbage_recount(garbage, ino);

	struct recount *recount = find_recount(garbage, ino);

	if (recount != NULL) {
		recount->by_force = true;
	}
}

void
garbage_doubt_count(struct garbage *garbage, uint64_t ino)
{
	if (garbage->counted_ino == ino) {
		garbage->counted_ino = 0;
	}
	garbage_recount(garbage, ino);
}
