/*
 * Users' calls on a cache: what the files of this folder share. Each function stands in front of the
 * operation's own handler, and returns as a handler does.
 */
#pragma once

#include "cache/state/node.h"
#include "rpc/call.h"

/* Changes are written back with the cache's owner's rights, so only that user and root may make them. */
static inline bool
cache_may_change(const struct cache *cache, const struct call *call)
{
	return call->caller.uid == cache->record.uid || call->caller.uid == 0;
}

/* data.c: an operation on an open file's data, in a cache or outside; and a truncation, by any operation. */
int cache_serve_data(struct caches *caches, struct call *call, op_handler *handler);
int cache_serve_truncate(struct call *call, op_handler *handler, struct node *node);

/*
 * control.c: whether the call is about one of the extended attributes that control a cache, and serving it.
 */
bool cache_is_control(const struct call *call);
int cache_serve_control(struct caches *caches, struct call *call, uint64_t ino);
