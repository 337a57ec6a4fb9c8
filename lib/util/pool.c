#include "util/pool.h"

#include <sanitizer/asan_interface.h>
#include <stdlib.h>

#include "util/util.h"

#define ALIGNMENT 16
#define SLAB_BYTES (64 * BB_KIB)

void
bb_pool_init(struct bb_pool *pool, size_t object_size)
{
	*pool = (struct bb_pool){.object_size = bb_round_up(bb_max(object_size, 1), ALIGNMENT)};
}

void
bb_pool_destroy(struct bb_pool *pool)
{
	while (pool->slabs != NULL) {
		void *slab = pool->slabs;

		pool->slabs = *(void **)slab;
		free(slab);
	}
	pool->free_list = NULL;
}

static void
grow(struct bb_pool *pool)
{
	size_t count = bb_max(SLAB_BYTES / pool->object_size, 1);
	char *slab = malloc(ALIGNMENT + count * pool->object_size);

	if (slab == NULL) {
		return;
	}
	*(void **)slab = pool->slabs;
	pool->slabs = slab;
	while (count-- > 0) {
		bb_pool_put(pool, slab + ALIGNMENT + count * pool->object_size);
	}
}

void *
bb_pool_get(struct bb_pool *pool)
{
	if (pool->free_list == NULL) {
		grow(pool);
	}
	void *object = pool->free_list;

	if (object != NULL) {
		ASAN_UNPOISON_MEMORY_REGION(object, pool->object_size);
		pool->free_list = *(void **)object;
	}
	return object;
}

void
bb_pool_put(struct bb_pool *pool, void *object)
{
	*(void **)object = pool->free_list;
	pool->free_list = object;
	ASAN_POISON_MEMORY_REGION(object, pool->object_size);
}
