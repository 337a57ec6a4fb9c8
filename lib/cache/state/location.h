/*
 * The cache's picture of the backing tree: the name that each backing file has there now, or is about to
 * take.
 */
#pragma once

#include "cache/state/node.h"

struct location {
	UT_hash_handle hh;
	struct node *owner;
	struct node *directory;
	/*
	 * Has the same key. One of the two is a file's next location, and the other that of the file it
	 * replaces.
	 */
	struct location *twin;
	uint64_t directory_ino; /* this and the name are the key */
	char name[];
};

struct location *location_find(const struct node *directory, const char *name);
struct location *location_take(struct node *owner, struct node *directory, const char *name);

/* Frees it, and sets the pointer to NULL. Harmless if that is NULL already. */
void location_leave(struct location **pointer);

/* `prefix`, then the path of the location from the cache's top. NULL is the top itself. */
int location_path(const struct location *location, const char *prefix, char path[BB_PATH_MAX]);

static inline bool
location_is_temporary(const struct location *location)
{
	return location != NULL && name_is_temporary(node_name_owner(location->owner), location->name);
}

/* The name that the file had before it took this temporary one. */
struct private_name location_former_name(const struct location *location);
