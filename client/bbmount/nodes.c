/* The inodes that the kernel knows. A node's id is its address, so only a look-up needs the table. */
#include <pthread.h>
#include <stdlib.h>

#include "bbmount.h"
#include "util/hash.h"

struct known_node {
	struct node node;
	uint64_t lookups;
	UT_hash_handle hh;
};

static struct node root;

/* By the whole of `file`: a target that has been formatted again reuses numbers, but not tickets. */
static struct known_node *table;
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;

struct node *
node_of(fuse_ino_t id)
{
	return id == FUSE_ROOT_ID ? &root : (struct node *)(uintptr_t)id;
}

static struct known_node *
find_or_add(const struct bbio_file *file)
{
	struct known_node *known;

	HASH_FIND(hh, table, file, sizeof(*file), known);
	if (known == NULL && (known = calloc(1, sizeof(*known))) != NULL) {
		known->node.file = *file;
		HASH_ADD(hh, table, node.file, sizeof(*file), known);
	}
	return known;
}

int
node_look_up(struct bbio *client, const struct bbio_at *at, struct fuse_entry_param *entry)
{
	struct bbio_file file;

	*entry = (struct fuse_entry_param){0};

	int rc = bbio_open(client, at, O_PATH | O_NOFOLLOW, 0, &file, &entry->attr);

	if (rc != 0) {
		return rc;
	}
	pthread_mutex_lock(&table_lock);

	struct known_node *known = find_or_add(&file);

	if (known != NULL) {
		known->lookups++;
		entry->ino = (uintptr_t)&known->node;
	}
	pthread_mutex_unlock(&table_lock);
	return known != NULL ? 0 : -ENOMEM;
}

void
node_forget(fuse_ino_t id, uint64_t lookups)
{
	if (id == FUSE_ROOT_ID) {
		return;
	}
	struct known_node *known = BB_CONTAINER_OF(node_of(id), struct known_node, node);

	pthread_mutex_lock(&table_lock);
	known->lookups -= lookups;
	if (known->lookups == 0) {
		HASH_DEL(table, known);
		free(known);
	}
	pthread_mutex_unlock(&table_lock);
}
