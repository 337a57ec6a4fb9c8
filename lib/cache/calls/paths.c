/* Users' calls that take a path: they wait for the listings on the way, and their changes are noted. */
#include <unistd.h>

#include "cache/backing/errors.h"
#include "cache/calls/calls.h"
#include "cache/state/queue.h"
#include "cache/state/records.h"
#include "cache/state/task.h"
#include "meta/ops/ops.h"
#include "proto/cluster.h"

#define SURVEY_AWAITED_NS (50 * BB_NS_PER_MS)

/* A call, and where its paths lead. */
struct lookup {
	struct caches *caches;
	struct call *call;
	op_handler *handler;
	struct bbfs_place places[2];
	struct node *nodes[2];	     /* what they name */
	struct node *directories[2]; /* what holds their last components */
};

static int
await_listing(struct call *call, struct node *directory)
{
	if (node_is_stale(directory)) {
		return -ESTALE;
	}
	struct cache_task *listing = TAILQ_FIRST(&directory->fetches);

	return wait_queue_add(&(listing != NULL ? listing : cache_task_add(directory, TASK_LIST))->waiters,
			      call->request, 0);
}

static int
check_change(const struct lookup *lookup, const struct node *node)
{
	if (node_is_stale(node)) {
		return -ESTALE;
	}
	if (node->cache->read_only) {
		return -EROFS;
	}
	return cache_may_change(node->cache, lookup->call) ? 0 : -EACCES;
}

/*
 * Data is written back in place, so it would change under a file's other backing names, which are separate
 * here.
 */
static int
check_rewrite(const struct lookup *lookup, const struct node *node)
{
	int rc = check_change(lookup, node);

	return rc == 0 && (node->flags & NODE_LINKED) ? -EPERM : rc;
}

static bool
is_inside(const struct node *node)
{
	return node != NULL && (node->cache == NULL || node != node->cache->top);
}

static int
run(struct lookup *lookup)
{
	return lookup->handler(lookup->call);
}

/* Tools take a file with no blocks for one that is all hole. */
static int
show_absent_as_allocated(const struct node *node, struct bb_attr *attr, int status)
{
	if (status == 0 && node != NULL) {
		attr->allocated_bytes =
			bb_max(attr->allocated_bytes, bb_round_up(node->fetch_limit, BBFS_BLOCK_SIZE));
	}
	return status;
}

static int
serve_stat(struct lookup *lookup)
{
	return show_absent_as_allocated(lookup->nodes[0], lookup->call->result, run(lookup));
}

static int
serve_create(struct lookup *lookup)
{
	struct node *directory = lookup->directories[0];
	struct bbfs_place *place = &lookup->places[0];
	struct bbfs_attr attr;

	if (directory == NULL || place->ino != 0) {
		return run(lookup);
	}
	int rc = check_change(lookup, directory) ?: run(lookup);
	uint64_t ino = bbfs_look_up(lookup->caches->fs, directory->ino, place->name, place);

	if (bbfs_getattr(lookup->caches->fs, ino, &attr) == 0) {
		struct node *node = node_add(lookup->caches, directory->cache, attr.ino, attr.mode);

		node->flags = NODE_DIRTY | NODE_DATA_DIRTY;
		node_schedule(node);
	}
	return rc;
}

/* A truncation that will be refused must not make the file dirty. */
static int
truncate_if_allowed(struct lookup *lookup, bool by_handle)
{
	struct call *call = lookup->call;
	struct node *node = lookup->nodes[0];
	bool allowed = by_handle ? call->wire->file.handle & BB_HANDLE_WRITE
				 : bbfs_access(call->fs, &call->caller, node->ino, W_OK) == 0;

	return allowed && S_ISREG(node->type) ? cache_serve_truncate(call, lookup->handler, node)
					      : run(lookup);
}

static int
serve_truncate(struct lookup *lookup)
{
	const struct call *call = lookup->call;
	bool by_handle =
		call->request->payload.strings[0][0] == '\0' && (call->wire->file.handle & BB_HANDLE_OPEN);

	if (lookup->nodes[0] == NULL) {
		return run(lookup);
	}
	return check_rewrite(lookup, lookup->nodes[0]) ?: truncate_if_allowed(lookup, by_handle);
}

static int
serve_open(struct lookup *lookup)
{
	const uint32_t exclusive = BB_OPEN_CREATE | BB_OPEN_EXCLUSIVE;
	uint32_t flags = lookup->call->wire->arg.flags;
	struct node *node = lookup->nodes[0];
	struct bb_opened *opened = lookup->call->result;

	if (node == NULL) {
		return flags & BB_OPEN_CREATE ? serve_create(lookup) : run(lookup);
	}
	if (flags & BB_OPEN_UNNAMED) {
		return -EOPNOTSUPP;
	}
	bool is_inert = (flags & BB_OPEN_PATH) || (flags & exclusive) == exclusive || !S_ISREG(node->type);
	int rc = !is_inert && (flags & (BB_OPEN_WRITE | BB_OPEN_TRUNCATE)) ? check_rewrite(lookup, node) : 0;

	if (rc == 0 && !is_inert && (flags & BB_OPEN_TRUNCATE) && !lookup->call->repeated) {
		return truncate_if_allowed(lookup, false);
	}
	return rc ?: show_absent_as_allocated(node, &opened->attr, run(lookup));
}

static int
serve_setattr(struct lookup *lookup)
{
	struct node *node = lookup->nodes[0];

	if (!is_inside(node)) {
		return run(lookup);
	}
	bool sets_mtime = lookup->call->wire->arg.flags & (BB_SET_MTIME | BB_SET_MTIME_NOW);
	int rc = sets_mtime ? check_rewrite(lookup, node) : check_change(lookup, node);

	rc = rc ?: bbfs_begin(lookup->caches->fs, BBFS_CALL_BYTES + NODE_RECORD_BYTES, 0);
	if (rc != 0) {
		return rc;
	}
	rc = run(lookup);
	if (rc == 0) {
		uint32_t which = lookup->call->wire->arg.flags;

		node_mark_dirty(node, NODE_DIRTY | (which & BB_SET_GID ? NODE_GROUP_SET : 0) |
					      (which & BB_SET_MODE ? NODE_MODE_SET : 0));
		node->is_changed = true;
		node_schedule(node);
	}
	bbfs_end(lookup->caches->fs);
	return rc;
}

/* Extended attributes would not reach the backing file system. */
static int
serve_setxattr(struct lookup *lookup)
{
	return is_inside(lookup->nodes[0]) ? -EOPNOTSUPP : run(lookup);
}

static const struct cache *
cache_of(const struct node *node)
{
	return node != NULL ? node->cache : NULL;
}

static int
serve_access(struct lookup *lookup)
{
	const struct cache *cache = cache_of(lookup->nodes[0]);
	int rc = run(lookup);

	if (rc == 0 && cache != NULL && cache->read_only && (lookup->call->wire->arg.mode & W_OK)) {
		return -EROFS;
	}
	return rc;
}

static int
serve_link(struct lookup *lookup)
{
	if (!is_inside(lookup->nodes[0]) && lookup->directories[1] == NULL) {
		return run(lookup);
	}
	if (lookup->places[0].ino == 0 || lookup->places[1].ino != 0) {
		return lookup->places[0].ino == 0 ? -ENOENT : -EEXIST;
	}
	return cache_of(lookup->nodes[0]) == cache_of(lookup->directories[1]) ? -EPERM : -EXDEV;
}

/* Runs a call that removes or replaces `victim`, and stores its tombstone in the same change. */
static int
run_removing(struct lookup *lookup, struct node *victim)
{
	struct cache *cache = victim->cache;

	if (victim->flags & NODE_UNLISTED) {
		return await_listing(lookup->call, victim);
	}
	if ((victim->location != NULL || victim->next_location != NULL) && !cache_has_free_tombstone(cache)) {
		return cache_is_busy(cache)
			       ? wait_queue_add(&cache->short_of_tombstones, lookup->call->request, 0)
			       : -EBUSY;
	}
	int rc = bbfs_begin(lookup->caches->fs, 3 * BBFS_CALL_BYTES + NODE_RECORD_BYTES, 0);

	if (rc != 0) {
		return rc;
	}
	rc = run(lookup);
	if (rc == 0) {
		victim->is_resolving = is_backing_file_lost(victim->failure);
		node_mark_removed(victim);
	}
	bbfs_end(lookup->caches->fs);
	return rc;
}

/*
 * A name that goes again before it is written back changes nothing on the backing file system. But it has set
 * its directory's time in the store, and that must be written back.
 */
static int
note_directories(struct lookup *lookup, unsigned count, int status)
{
	for (unsigned i = 0; i < count && status == 0; i++) {
		node_note_entries_changed(lookup->directories[i]);
	}
	return status;
}

static int
serve_remove(struct lookup *lookup)
{
	if (lookup->directories[0] == NULL || !is_inside(lookup->nodes[0])) {
		return run(lookup);
	}
	return check_change(lookup, lookup->directories[0])
		       ?: note_directories(lookup, 1, run_removing(lookup, lookup->nodes[0]));
}

static int
serve_rename(struct lookup *lookup)
{
	uint32_t flags = lookup->call->wire->arg.flags;
	struct node **nodes = lookup->nodes;

	if ((lookup->directories[0] == NULL && lookup->directories[1] == NULL) ||
	    lookup->places[0].ino == 0) {
		return run(lookup);
	}
	if (cache_of(lookup->directories[0]) != cache_of(lookup->directories[1]) ||
	    lookup->directories[0] == NULL) {
		return -EXDEV;
	}
	bool replaces = flags == 0 && is_inside(nodes[1]) && nodes[1] != nodes[0];
	int rc = check_change(lookup, lookup->directories[0]);

	if (rc == 0) {
		rc = replaces ? run_removing(lookup, nodes[1]) : run(lookup);
	}
	for (size_t i = 0; i < BB_COUNT_OF(lookup->nodes) && rc == 0; i++) {
		if (nodes[i] != NULL) {
			nodes[i]->may_move = false;
			nodes[i]->is_resolving = is_backing_file_lost(nodes[i]->failure);
			node_schedule(nodes[i]);
		}
	}
	return note_directories(lookup, BB_COUNT_OF(lookup->directories), rc);
}

/* ---- Every call ---- */

enum follow {
	AS_FLAGGED = 1,
	AS_OPEN,
	ENTRY_ONLY,
};

static const struct rule {
	enum follow follows[2]; /* 0 where there is no path */
	int (*serve)(struct lookup *lookup);
} rules[BB_OP_END] = {
	[BB_OP_OPEN] = {{AS_OPEN}, serve_open},
	[BB_OP_STAT] = {{AS_FLAGGED}, serve_stat},
	[BB_OP_ACCESS] = {{AS_FLAGGED}, serve_access},
	[BB_OP_PATH_OF] = {{AS_FLAGGED}, run},
	[BB_OP_MKDIR] = {{ENTRY_ONLY}, serve_create},
	[BB_OP_MKNOD] = {{ENTRY_ONLY}, serve_create},
	[BB_OP_SYMLINK] = {{ENTRY_ONLY}, serve_create},
	[BB_OP_LINK] = {{AS_FLAGGED, ENTRY_ONLY}, serve_link},
	[BB_OP_UNLINK] = {{ENTRY_ONLY}, serve_remove},
	[BB_OP_RMDIR] = {{ENTRY_ONLY}, serve_remove},
	[BB_OP_RENAME] = {{ENTRY_ONLY, ENTRY_ONLY}, serve_rename},
	[BB_OP_READLINK] = {{AS_FLAGGED}, run},
	[BB_OP_SETATTR] = {{AS_FLAGGED}, serve_setattr},
	[BB_OP_TRUNCATE] = {{AS_FLAGGED}, serve_truncate},
	[BB_OP_GETXATTR] = {{AS_FLAGGED}, run},
	[BB_OP_LISTXATTR] = {{AS_FLAGGED}, run},
	[BB_OP_SETXATTR] = {{AS_FLAGGED}, serve_setxattr},
	[BB_OP_REMOVEXATTR] = {{AS_FLAGGED}, run},
	[BB_OP_LOCATE] = {{AS_FLAGGED}, run},
};

/* How the call's own handler will treat a symbolic link at the end of the path. */
static enum bbfs_follow
how_to_follow(const struct call *call, enum follow follow)
{
	uint32_t flags = call->wire->arg.flags;
	bool nofollow = call->wire->flags & BB_FLAG_NOFOLLOW;

	if (follow == ENTRY_ONLY || (call->wire->op == BB_OP_LOCATE && (flags & BB_LOCATE_ENTRY))) {
		return BBFS_ENTRY_ONLY;
	}
	if (follow == AS_OPEN && (flags & BB_OPEN_CREATE)) {
		return nofollow || (flags & BB_OPEN_EXCLUSIVE) ? BBFS_ENTRY_ONLY : BBFS_CREATING;
	}
	return nofollow ? BBFS_NOFOLLOW : BBFS_FOLLOW;
}

/* Until a cache has been surveyed, its modes may let in those whom the backing file system keeps out. */
static int
check_entry(struct call *call, const struct node *node)
{
	const struct cache *cache = cache_of(node);

	if (cache == NULL || cache->is_surveyed || cache_may_change(cache, call)) {
		return 0;
	}
	return cache->wants_survey || cache_is_refreshing(cache)
		       ? wait_queue_add(&node->caches->deferred, call->request, SURVEY_AWAITED_NS)
		       : -EACCES;
}

/* A path that fails is left to the handler, which knows what else to say first. */
static int
serve_paths(struct caches *caches, struct call *call, op_handler *handler, const struct rule *rule)
{
	struct lookup lookup;

	lookup.caches = caches;
	lookup.call = call;
	lookup.handler = handler;
	lookup.places[0].ino = 0;
	for (unsigned i = 0; i < BB_COUNT_OF(rule->follows) && rule->follows[i] != 0; i++) {
		struct bbfs_place *place = &lookup.places[i];
		int rc = call_resolve(caches->meta, call, i, how_to_follow(call, rule->follows[i]), place);

		if (rc == -EREMOTE && node_find(caches, place->parent) != NULL) {
			return await_listing(call, node_find(caches, place->parent));
		}
		if (rc != 0) {
			call->request->reply.value = 0;
			request_set_result(call->request, 0);
			return handler(call);
		}
		lookup.nodes[i] = node_find(caches, place->ino);
		lookup.directories[i] = node_find(caches, place->parent);
		rc = check_entry(call, lookup.directories[i]);
		if (rc != 0) {
			return rc;
		}
	}
	if (cache_is_control(call) && lookup.places[0].ino != 0) {
		return cache_serve_control(caches, call, lookup.places[0].ino);
	}
	return rule->serve(&lookup);
}

/*
 * A directory is opened before it is listed, and only the listing may show that its backing directory has
 * been closed to this user. So the permission is checked again.
 */
static int
serve_readdir(struct caches *caches, struct call *call, op_handler *handler)
{
	struct node *node = node_find(caches, call->wire->file.ino);

	if (node != NULL && (node->flags & NODE_UNLISTED)) {
		return await_listing(call, node);
	}
	if (cache_of(node) == NULL || cache_may_change(node->cache, call)) {
		return handler(call);
	}
	int rc = check_entry(call, node) ?: bbfs_access(call->fs, &call->caller, node->ino, R_OK);

	return rc ?: handler(call);
}

int
cache_serve(struct caches *caches, struct call *call, op_handler *handler)
{
	uint16_t op = call->wire->op;

	if (caches->nodes == NULL && !cache_is_control(call)) {
		return handler(call);
	}
	switch (op) {
	case BB_OP_READ:
	case BB_OP_WRITE:
	case BB_OP_APPEND:
	case BB_OP_ALLOCATE:
	case BB_OP_SEEK:
	case BB_OP_RETRACT:
		return cache_serve_data(caches, call, handler);
	case BB_OP_READDIR:
		return serve_readdir(caches, call, handler);
	default:
		return rules[op].serve == NULL || (call->repeated && call->earlier_result != 0)
			       ? handler(call)
			       : serve_paths(caches, call, handler, &rules[op]);
	}
}
