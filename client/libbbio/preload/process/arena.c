#include "arena.h"

#include <sys/mman.h>

#include "preload/hook/raw.h"

#define OBJECTS_PER_CHUNK 40

struct arena_chunk {
	struct arena_chunk *next;
	size_t size;
};

void *
arena_get_block(struct arena *arena, size_t size)
{
	size_t chunk_size = sizeof(struct arena_chunk) + size;
	long address =
		raw(SYS_mmap, NULL, chunk_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct arena_chunk *chunk = (struct arena_chunk *)address;

	if (address < 0) {
		return NULL;
	}
	*chunk = (struct arena_chunk){arena->chunks, chunk_size};
	arena->chunks = chunk;
	return chunk + 1;
}

void *
arena_get_object(struct arena *arena)
{
	void **object = arena->free_objects;
	char *block;

	if (object) {
		arena->free_objects = *object;
		return object;
	}
	block = arena_get_block(arena, OBJECTS_PER_CHUNK * ARENA_OBJECT_BYTES);
	for (size_t i = 1; block && i < OBJECTS_PER_CHUNK; i++) {
		arena_put_object(arena, block + i * ARENA_OBJECT_BYTES);
	}
	return block;
}

void
arena_put_object(struct arena *arena, void *object)
{
	*(void **)object = arena->free_objects;
	arena->free_objects = object;
}

void
arena_destroy(struct arena *arena)
{
	while (arena->chunks) {
		struct arena_chunk *chunk = arena->chunks;

		arena->chunks = chunk->next;
		raw(SYS_munmap, chunk, chunk->size);
	}
	arena->free_objects = NULL;
}
