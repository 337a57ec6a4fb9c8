/* uthash, for every hash table in the tree. Define HASH_NONFATAL_OOM first where a table needs it. */
#pragma once

#include <stddef.h>
#include <uthash.h>

/*
 * clang's analyser takes a key that is hashed byte by byte for unset, and follows a deletion through links
 * that no table can have. It is shown two calls with no body in their place, so it still checks the caller.
 */
#ifdef __clang_analyzer__
unsigned bb_hash_of(const void *key, size_t length);
void *bb_hash_without(void *head, void *item);

#undef HASH_FUNCTION
#define HASH_FUNCTION(key, length, hash) ((hash) = bb_hash_of(key, length))
#undef HASH_DELETE
#define HASH_DELETE(handle, head, item) ((head) = bb_hash_without(head, item))
#endif
