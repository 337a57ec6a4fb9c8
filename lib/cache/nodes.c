#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "cache/model.h"
#include "legacy.h"

static struct spot *spots;

void *
cache_must(void *allocated)
{
	if (allocated == NULL) {
		log_line("out of memory for the caches");
		abort();
	}
	return allocated;
}

/* ---- Spots ---- */

struct spot *
spot_find(const struct node *directory, const char *name)
{
	char key[sizeof(directory->ino) + BBFS_NAME_MAX + 1];
	struct spot *spot;

	memcpy(key, &directory->ino, sizeof(directory->ino));

	size_t size = stpcpy(key + sizeof(directory->ino), name) - key;

	HASH_FIND(hh, spots, key, size, spot);
	return spot;
}

struct spot *
spot_take(struct node *owner, struct node *directory, const char *name)
{
	size_t length = strlen(name);
	struct spot *spot = cache_must(calloc(1, sizeof(*spot) + length + 1));

	spot->owner = owner;
	spot->directory = directory;
	spot->directory_ino = directory->ino;
	memcpy(spot->name, name, length + 1);
	if ((spot->twin = spot_find(directory, name)) != NULL) {
		spot->twin->twin = spot;
	}
	HASH_ADD_KEYPTR(hh, spots, &spot->directory_ino, sizeof(spot->directory_ino) + length, spot);
	directory->spot_count++;
	return spot;
}

void
spot_leave(struct spot **place)
{
	struct spot *spot = *place;

	if (spot == NULL) {
		return;
	}
	*place = NULL;
	if (spot->twin != NULL) {
		spot->twin->twin = NULL;
	}
	HASH_DEL(spots, spot);
	if (--spot->directory->spot_count == 0 && spot->directory->gone) {
		node_schedule(spot->directory);
	}
	free(spot);
}

int
spot_path(const struct spot *spot, const char *prefix, char path[BB_PATH_MAX])
{
	size_t start = BB_PATH_MAX - 1;
	size_t prefix_length = strlen(prefix);

	path[start] = '\0';
	for (; spot != NULL; spot = spot->directory->home) {
		size_t length = strlen(spot->name);
		bool is_first = spot->directory->home == NULL;

		if (prefix_length + 1 + length > start) {
			return -ENAMETOOLONG;
		}
		start -= length;
		memcpy(path + start, spot->name, length);
		if (!is_first || prefix_length > 0) {
			path[--start] = '/';
		}
	}
	memmove(path + prefix_length, path + start, BB_PATH_MAX - start);
	memcpy(path, prefix, prefix_length); /* NOLINT(bugprone-not-null-terminated-result) */
	return 0;
}

/* ---- Private names ---- */

/* A name aside is NAME.bbstage-aside-ID, or .bbstage-aside-ID-NAME if it is hidden. */
#define ASIDE_MARK BB_DRAFT_PREFIX "aside-"

static struct private_name
mark_of(uint64_t ino)
{
	struct private_name mark;

	snprintf(mark.text, sizeof(mark.text), ASIDE_MARK "%08" PRIx32 "%" PRIx64, g_caches.store_tag, ino);
	return mark;
}

/*
 * NAME, or empty if the name is not one of this node aside. A user's file may have a name that only looks so.
 */
static struct private_name
name_before_aside(uint64_t ino, const char *name)
{
	const struct private_name mark = mark_of(ino);
	size_t length = strlen(name), mark_length = strlen(mark.text);
	struct private_name before = {""}, released;

	/* Release 0.1.0 kept no NAME, so the inode number has to do. */
	snprintf(released.text, sizeof(released.text), ASIDE_MARK "%" PRIx64, ino);
	if (strcmp(name, released.text) == 0) {
		stpcpy(before.text, name + strlen(ASIDE_MARK));
	} else if (strncmp(name, mark.text, mark_length) == 0 && name[mark_length] == '-') {
		stpcpy(before.text, name + mark_length + 1);
	} else if (length > mark_length && strcmp(name + length - mark_length, mark.text) == 0) {
		memcpy(before.text, name, length - mark_length);
	}
	return before;
}

bool
name_is_aside(uint64_t ino, const char *name)
{
	return name_before_aside(ino, name).text[0] != '\0';
}

struct private_name
name_aside(uint64_t ino, const char *name, bool is_hidden)
{
	const struct private_name mark = mark_of(ino), before = name_before_aside(ino, name);
	const char *kept = before.text[0] != '\0' ? before.text : name;
	size_t length = strnlen(kept, BBFS_NAME_MAX - strlen(mark.text) - is_hidden);
	struct private_name aside = {""};

	if (is_hidden) {
		memcpy(stpcpy(stpcpy(aside.text, mark.text), "-"), kept, length);
	} else {
		stpcpy(mempcpy(aside.text, kept, length), mark.text);
	}
	return aside;
}

struct private_name
name_to_remove(uint64_t ino)
{
	struct private_name name;

	snprintf(name.text, sizeof(name.text), BB_DRAFT_PREFIX "removed-%08" PRIx32 "%" PRIx64,
		 g_caches.store_tag, ino);
	return name;
}

/* A long name has lost its end, which the store still has unless the file has been renamed since. */
struct private_name
name_to_return_to(const struct spot *spot)
{
	const struct private_name before = name_before_aside(spot->owner->ino, spot->name);
	struct private_name name;

	bbfs_name_of(g_target.store->fs, spot->owner->ino, name.text);

	bool was_cut = strlen(spot->name) == BBFS_NAME_MAX &&
		       strncmp(name.text, before.text, strlen(before.text)) == 0;

	return was_cut ? name : before;
}

/* ---- Queues ---- */

static void
count(const struct node *node, int change)
{
	struct cache *cache = node->cache;

	if (node->queue != NULL && cache != NULL && node->queue != &cache->lingering &&
	    node->queue != &cache->ajar) {
		cache->queued_count += change;
		cache->failed_count += node->queue == &cache->failed ? change : 0;
	}
}

void
node_enqueue(struct node *node, struct node_list *queue)
{
	count(node, -1);
	if (node->queue != NULL) {
		TAILQ_REMOVE(node->queue, node, queue_link);
	}
	node->queue = queue;
	if (queue != NULL) {
		TAILQ_INSERT_TAIL(queue, node, queue_link);
	}
	count(node, 1);
}

void
cache_requeue(struct node_list *queue)
{
	for (struct node *node; (node = TAILQ_FIRST(queue)) != NULL;) {
		node_enqueue(node, &node->cache->work);
		g_caches.stirred = true;
	}
}

/* One that has a duty is looked at when that ends. */
void
node_schedule(struct node *node)
{
	if (node->duty == NULL && node->queue != &node->cache->work) {
		node_enqueue(node, &node->cache->work);
	}
	cache_requeue(&node->dependents);
	g_caches.stirred = true;
}

/* ---- Nodes ---- */

struct node *
node_find(uint64_t ino)
{
	struct node *node;

	HASH_FIND(hh, g_caches.nodes, &ino, sizeof(ino), node);
	return node;
}

bool
cache_holds(struct caches *context_, uint64_t ino)
{
	return node_find(ino) != NULL;
}

struct node *
node_add(struct cache *cache, uint64_t ino, uint32_t mode)
{
	struct node *node = cache_must(malloc(sizeof(*node)));

	*node = (struct node){.ino = ino, .cache = cache, .type = mode & S_IFMT, .grave = -1};
	TAILQ_INIT(&node->dependents);
	TAILQ_INIT(&node->fetches);
	TAILQ_INIT(&node->dirty_slices);
	HASH_ADD(hh, g_caches.nodes, ino, sizeof(node->ino), node);
	TAILQ_INSERT_TAIL(cache != NULL ? &cache->nodes : &g_caches.stale_nodes, node, cache_link);
	return node;
}

/* A file that its user has removed, and that is all in the store, needs no cache. */
bool
node_would_be_stale(const struct node *node)
{
	struct bbfs_attr attr;

	return S_ISREG(node->type) && (!node->gone || node->abandoned || node->fetch_limit > 0) &&
	       bbfs_getattr(g_target.store->fs, node->ino, &attr) == 0;
}

void
node_release(struct node *node)
{
	TAILQ_REMOVE(node->cache != NULL ? &node->cache->nodes : &g_caches.stale_nodes, node, cache_link);
	cache_requeue(&node->dependents);
	node_enqueue(node, NULL);
	spot_leave(&node->home);
	spot_leave(&node->next);
	slices_forget(node);
	node_set_intent(node, NULL);
	node->cache = NULL;
	if (node_would_be_stale(node)) {
		TAILQ_INSERT_TAIL(&g_caches.stale_nodes, node, cache_link);
	} else {
		HASH_DEL(g_caches.nodes, node);
		free(node);
	}
}

bool
node_denies_search(const struct node *node)
{
	struct bbfs_attr attr;

	return S_ISDIR(node->type) && node != node->cache->top &&
	       bbfs_getattr(g_target.store->fs, node->ino, &attr) == 0 && !(attr.mode & S_IXUSR);
}

bool
node_is_being_changed(const struct node *node)
{
	const struct claim *claim;

	LIST_FOREACH(claim, &node->claims, link) {
		if (claim->kind != CLAIM_READ) {
			return true;
		}
	}
	return false;
}

void
node_set_intent(struct node *node, const struct intent *intent)
{
	free(node->intent);
	node->intent =
		intent != NULL ? memcpy(cache_must(malloc(sizeof(*intent))), intent, sizeof(*intent)) : NULL;
}

int
node_restrict(const struct node *node, mode_t allowed, uint32_t gid)
{
	struct bbfs_attr attr;

	if (bbfs_getattr(g_target.store->fs, node->ino, &attr) != 0 ||
	    ((attr.mode & BACKING_OTHERS & ~allowed) == 0 && attr.gid == gid)) {
		return 0;
	}
	attr.mode &= ~(BACKING_OTHERS & ~allowed) & ~(attr.gid != gid && !S_ISDIR(attr.mode) ? S_ISGID : 0);
	attr.gid = gid;
	return bbfs_mirror_attr(g_target.store->fs, node->ino, &attr);
}

/* ---- Changes and graves ---- */

/* A node with no spot needs no record: one that has none is new, and dirty. */
int
node_soil(struct node *node, uint32_t flags)
{
	uint32_t before = node->flags;

	node->flags = before | flags;
	node->unsaved = node->unsaved || node->flags != before;
	return node->unsaved && (node->home != NULL || node->next != NULL) ? node_save(node) : 0;
}

void
node_note_entries_changed(struct node *directory)
{
	if (directory != directory->cache->top && !directory->gone) {
		node_soil(directory, NODE_DIRTY);
		directory->changed = true;
		if (directory->duty == NULL && directory->queue == NULL) {
			node_schedule(directory);
		}
	}
}

static int
find_free_grave(const struct cache *cache)
{
	for (int word = 0; word < GRAVES_MAX / 64; word++) {
		if (cache->graves[word] != UINT64_MAX) {
			return word * 64 + __builtin_ctzll(~cache->graves[word]);
		}
	}
	return -1;
}

bool
cache_has_free_grave(const struct cache *cache)
{
	return find_free_grave(cache) >= 0;
}

void
node_bury(struct node *node)
{
	node->gone = true;
	if (node->fetch_limit == 0 && !node->abandoned) {
		/* After a restart, an open file with a record and no name is stale. */
		bbfs_set_private(g_target.store->fs, node->ino, NODE_ATTRIBUTE, NULL, 0);
	}
	if ((node->home != NULL || node->next != NULL) && (node->grave = find_free_grave(node->cache)) >= 0) {
		node->cache->graves[node->grave / 64] |= UINT64_C(1) << node->grave % 64;
		node_save(node);
	}
	slices_forget(node);
	node_schedule(node);
}

int
node_clear_grave(struct node *node)
{
	struct cache *cache = node->cache;

	if (node->grave < 0) {
		return 0;
	}
	int rc = bbfs_set_private(g_target.store->fs, cache->top->ino, grave_name(node->grave).text, NULL, 0);

	if (rc == 0) {
		cache->graves[node->grave / 64] &= ~(UINT64_C(1) << node->grave % 64);
		node->grave = -1;
		if (!TAILQ_EMPTY(&cache->short_of_graves)) {
			wait_queue_wake(TAILQ_FIRST(&cache->short_of_graves), 0);
		}
	}
	return rc;
}
