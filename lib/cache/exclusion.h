/*
 * A backing directory has at most one writable cache, counting those above and below it, in the whole
 * cluster.
 *
 * A request to make one first becomes a *candidate*, and then asks every other target. So of two that race,
 * at least one finds the other, and the target with the lower shard wins. Each question also lists the
 * asker's caches, which the others store, and answer from while that target is down. A target that is up
 * speaks for itself, so a cache that went with its store is in nobody's way.
 */
#pragma once

#include "cache/state/context.h"

struct exclusion;

/* NULL if memory is short. */
struct exclusion *exclusion_create(struct caches *caches);

/* Once the pump has stopped: no timer is left. */
void exclusion_stop(struct exclusion *exclusion);
void exclusion_destroy(struct exclusion *exclusion);

/*
 * Finds the backing directory of a cache that is to be made at `top`, and makes sure that no other is in the
 * way. Returns -REQUEST_EWAITING meanwhile. After 0, the directory is held for the cache until
 * exclusion_end().
 */
int exclusion_begin(struct exclusion *exclusion, struct request *request, uint64_t top,
		    const struct cache_record *record, bool read_only, const struct backing_survey **found);
void exclusion_end(struct exclusion *exclusion, uint64_t top);

/* What BB_CACHE_XATTR_RIVAL gives this user, or NULL. */
const char *exclusion_rival(struct exclusion *exclusion, uint64_t top, uint32_t uid);

/* A writable cache has come or gone, so the other targets are told. */
void exclusion_announce(struct exclusion *exclusion);
