/*
 * Objects of one size for one thread. The pool grows by slabs to its peak use and gives nothing back until
 * it is destroyed, so a steady load allocates nothing. The most recently freed object is reused first.
 */
#pragma once

#include <stddef.h>

struct bb_pool {
	size_t object_size;
	void *free_list;
	void *slabs;
};

void bb_pool_init(struct bb_pool *pool, size_t object_size);
void bb_pool_destroy(struct bb_pool *pool);

/* Returns an uninitialised object aligned to 16 bytes, or NULL when memory is short. */
void *bb_pool_get(struct bb_pool *pool);
void bb_pool_put(struct bb_pool *pool, void *object);
