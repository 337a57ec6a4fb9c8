/* Bringing caches into memory: a new one, or all those of a store that has just been mounted. */
#pragma once

#include "cache/state/context.h"

/* It has only its top, and nothing is stored. */
struct cache *cache_add(struct caches *caches, uint64_t top, const struct cache_record *record);

/* -EIO if a record is not understood. The caches are then half loaded, and must not run. */
int caches_load(struct caches *caches);
