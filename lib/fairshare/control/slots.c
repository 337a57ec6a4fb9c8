/* Slots, and the clocks that they index. */
#include <stdlib.h>

#include "fairshare/control/instance.h"

struct fs_free_slot {
	uint64_t generation;
	uint32_t next;
};

void
fs_slots_init(struct fs_slots *slots, uint32_t reserved)
{
	*slots = (struct fs_slots){.count = reserved, .first_free = FS_NONE};
}

void
fs_slots_destroy(struct fs_slots *slots)
{
	free(slots->free);
}

uint32_t
fs_slots_take(struct fs_slots *slots, uint64_t oldest_generation)
{
	uint32_t slot = slots->first_free;

	if (slot != FS_NONE && slots->free[slot].generation <= oldest_generation) {
		slots->first_free = slots->free[slot].next;
		return slot;
	}
	if (slots->count == FS_CHUNKS * FS_CHUNK_SLOTS) {
		return FS_NONE;
	}
	/* Room to give it back is made now, so that giving cannot fail. */
	if (slots->count >= slots->room) {
		uint32_t room = 2 * slots->count + 64;
		struct fs_free_slot *grown = reallocarray(slots->free, room, sizeof(*grown));

		if (grown == NULL) {
			return FS_NONE;
		}
		slots->free = grown;
		slots->room = room;
	}
	return slots->count++;
}

void
fs_slots_give(struct fs_slots *slots, uint32_t slot, uint64_t generation)
{
	slots->free[slot] = (struct fs_free_slot){generation, FS_NONE};
	*(slots->first_free == FS_NONE ? &slots->first_free : &slots->free[slots->last_free].next) = slot;
	slots->last_free = slot;
}

bool
fs_clocks_reserve(struct fs_clocks *clocks, uint32_t slot, bool has_children)
{
	struct fs_clock **chunk = &clocks->chunks[slot / FS_CHUNK_SLOTS];

	if (*chunk == NULL && (*chunk = calloc(FS_CHUNK_SLOTS, sizeof(**chunk))) == NULL) {
		return false;
	}
	struct fs_clock *clock = fs_clock(clocks, slot);

	if (has_children && clock->heads == NULL) {
		clock->heads = calloc(FAIRSHARE_QUEUES_MAX, sizeof(*clock->heads));
	}
	return !has_children || clock->heads != NULL;
}

void
fs_clocks_destroy(struct fs_clocks *clocks)
{
	for (unsigned chunk = 0; chunk < FS_CHUNKS; chunk++) {
		for (unsigned i = 0; clocks->chunks[chunk] != NULL && i < FS_CHUNK_SLOTS; i++) {
			free((void *)clocks->chunks[chunk][i].heads);
		}
		free(clocks->chunks[chunk]);
	}
}
