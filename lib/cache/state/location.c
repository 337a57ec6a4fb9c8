#include "cache/state/location.h"

#include <stdlib.h>

#include "cache/state/queue.h"

struct location *
location_find(const struct node *directory, const char *name)
{
	char key[sizeof(directory->ino) + BBFS_NAME_MAX + 1];
	struct location *location;

	memcpy(key, &directory->ino, sizeof(directory->ino));

	size_t size = stpcpy(key + sizeof(directory->ino), name) - key;

	HASH_FIND(hh, directory->caches->locations, key, size, location);
	return location;
}

struct location *
location_take(struct node *owner, struct node *directory, const char *name)
{
	size_t length = strlen(name);
	struct location *location = env_must_alloc(owner->caches->env, sizeof(*location) + length + 1);

	location->owner = owner;
	location->directory = directory;
	location->directory_ino = directory->ino;
	memcpy(location->name, name, length + 1);
	if ((location->twin = location_find(directory, name)) != NULL) {
		location->twin->twin = location;
	}
	HASH_ADD_KEYPTR(hh, directory->caches->locations, &location->directory_ino,
			sizeof(location->directory_ino) + length, location);
	directory->location_count++;
	return location;
}

void
location_leave(struct location **pointer)
{
	struct location *location = *pointer;

	if (location == NULL) {
		return;
	}
	*pointer = NULL;
	if (location->twin != NULL) {
		location->twin->twin = NULL;
	}
	HASH_DEL(location->owner->caches->locations, location);
	if (--location->directory->location_count == 0 && location->directory->is_removed) {
		node_schedule(location->directory);
	}
	free(location);
}

int
location_path(const struct location *location, const char *prefix, char path[BB_PATH_MAX])
{
	size_t start = BB_PATH_MAX - 1;
	size_t prefix_length = strlen(prefix);

	path[start] = '\0';
	for (; location != NULL; location = location->directory->location) {
		size_t length = strlen(location->name);
		bool is_first = location->directory->location == NULL;

		if (prefix_length + 1 + length > start) {
			return -ENAMETOOLONG;
		}
		start -= length;
		memcpy(path + start, location->name, length);
		if (!is_first || prefix_length > 0) {
			path[--start] = '/';
		}
	}
	memmove(path + prefix_length, path + start, BB_PATH_MAX - start);
	memcpy(path, prefix, prefix_length); /* NOLINT(bugprone-not-null-terminated-result) */
	return 0;
}

/*
 * A long name has lost its end to the mark. The store still has that end, unless the file has been renamed
 * since.
 */
struct private_name
location_former_name(const struct location *location)
{
	const struct private_name before =
		name_before_temporary(node_name_owner(location->owner), location->name);
	struct private_name name;

	bbfs_name_of(location->owner->caches->fs, location->owner->ino, name.text);

	bool was_shortened = strlen(location->name) == BBFS_NAME_MAX &&
			     strncmp(name.text, before.text, strlen(before.text)) == 0;

	return was_shortened ? name : before;
}
