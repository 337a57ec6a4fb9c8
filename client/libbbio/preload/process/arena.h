/* Memory that does not come from malloc, inside which a call may have been made. The caller serialises. */
#pragma once

#include <stddef.h>

#define ARENA_OBJECT_BYTES 96

/* Zeroed, it is empty. */
struct arena {
	struct arena_chunk *chunks;
	void *free_objects;
};

/* Zeroed memory that lasts as long as the arena, or NULL. */
void *arena_get_block(struct arena *arena, size_t size);

/* ARENA_OBJECT_BYTES of uninitialised memory, or NULL. */
void *arena_get_object(struct arena *arena);
void arena_put_object(struct arena *arena, void *object);

void arena_destroy(struct arena *arena);
