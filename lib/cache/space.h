/*
 * Room in the store: evicting clean slices, least recently used first, and having users wait for a
 * write-back.
 */
#pragma once

#include "cache/state/node.h"

/* Evicts until `bytes` fit, for this file's quotas too unless `ino` is 0. -EAGAIN: they may, in a moment. */
int space_make(struct caches *caches, uint64_t ino, uint64_t bytes);

/* 0 if the bytes fit now, -REQUEST_EWAITING if a write-back will make room, or why they never will. */
int space_await(struct request *request, struct node *node, uint64_t bytes);

/*
 * The store has refused a write, to `node` or, if that is NULL, outside the caches. Returns that status, or
 * -REQUEST_EWAITING if the write is to be tried again.
 */
int space_retry(struct caches *caches, struct request *request, struct node *node, int status);

/* Wakes the requests that wait for room, as far as there is any, or no hope of any. */
void space_wake(struct cache *cache);

/* Evicts a little, if clean data has left too little of the store free. */
void space_keep_margin(struct caches *caches);
