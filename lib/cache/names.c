/* Users' calls that take a path: they wait for the listings on the way, and their changes are noted. */
#include <unistd.h>

#include "cache/model.h"
#include "legacy.h"
#include "proto/cluster.h"

#define SURVEY_AWAITED_NS (50 * BB_NS_PER_MS)

/* A call, and where its paths lead. */
struct visit {
	struct call *call;
	op_handler *handler;
	struct bbfs_place places[2];
	struct node *nodes[2];	     /* what they name */
	struct node *directories[2]; /* what holds their last components */
};

static int
await_listing(struct call *call, struct node *directory)
{
	if (is_stale(directory)) {
		return -ESTALE;
	}
	struct duty *listing = TAILQ_FIRST(&directory->fetches);

	return wait_queue_add(&(listing != NULL ? listing : duty_add(directory, DUTY_LIST))->needers,
			      call->request, 0);
}

/* All reaches the backing file system with the owner's rights, so nobody else may change anything. */
static int
check_change(const struct visit *visit, const struct node *node)
{
	if (is_stale(node)) {
		return -ESTALE;
	}
	return node->cache->read_only ? -EROFS : may_change(node->cache, visit->call) ? 0 : -EACCES;
}

/* Data drains in place, so it would change under a file's other backing names, which are separate here. */
static int
check_rewrite(const struct visit *visit, const struct node *node)
{
	return check_change(visit, node) ?: node->flags & NODE_LINKED ? -EPERM : 0;
}

static bool
is_inside(const struct node *node)
{
	return node != NULL && (node->cache == NULL || node != node->cache->top);
}

static int
run(struct visit *visit)
{
	return visit->handler(visit->call);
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
serve_stat(struct visit *visit)
{
	return show_absent_as_allocated(visit->nodes[0], visit->call->result, run(visit));
}

static int
serve_create(struct visit *visit)
{
	struct node *directory = visit->directories[0];
	struct bbfs_place *place = &visit->places[0];
	struct bbfs_attr attr;

	if (directory == NULL || place->ino != 0) {
		return run(visit);
	}
	int rc = check_change(visit, directory) ?: run(visit);

	if (bbfs_getattr(g_target.store->fs,
			 bbfs_look_up(g_target.store->fs, directory->ino, place->name, place), &attr) == 0) {
		struct node *node = node_add(directory->cache, attr.ino, attr.mode);

		node->flags = NODE_DIRTY | NODE_REWRITTEN;
		node_schedule(node);
	}
	return rc;
}

/* One that will be refused must not make the file dirty. */
static int
truncate_if_allowed(struct visit *visit, bool by_handle)
{
	struct call *call = visit->call;
	struct node *node = visit->nodes[0];
	bool allowed = by_handle ? call->wire->file.handle & BB_HANDLE_WRITE
				 : bbfs_access(call->fs, &call->caller, node->ino, W_OK) == 0;

	return allowed && S_ISREG(node->type) ? data_truncate(call, visit->handler, node) : run(visit);
}

static int
serve_truncate(struct visit *visit)
{
	const struct call *call = visit->call;
	bool by_handle =
		call->request->payload.strings[0][0] == '\0' && (call->wire->file.handle & BB_HANDLE_OPEN);

	if (visit->nodes[0] == NULL) {
		return run(visit);
	}
	return check_rewrite(visit, visit->nodes[0]) ?: truncate_if_allowed(visit, by_handle);
}

static int
serve_open(struct visit *visit)
{
	const uint32_t exclusive = BB_OPEN_CREATE | BB_OPEN_EXCLUSIVE;
	uint32_t flags = visit->call->wire->arg.flags;
	struct node *node = visit->nodes[0];
	struct bb_opened *opened = visit->call->result;

	if (node == NULL) {
		return flags & BB_OPEN_CREATE ? serve_create(visit) : run(visit);
	}
	if (flags & BB_OPEN_UNNAMED) {
		return -EOPNOTSUPP;
	}
	bool is_inert = (flags & BB_OPEN_PATH) || (flags & exclusive) == exclusive || !S_ISREG(node->type);
	int rc = !is_inert && (flags & (BB_OPEN_WRITE | BB_OPEN_TRUNCATE)) ? check_rewrite(visit, node) : 0;

	if (rc == 0 && !is_inert && (flags & BB_OPEN_TRUNCATE) && !visit->call->repeated) {
		return truncate_if_allowed(visit, false);
	}
	return rc ?: show_absent_as_allocated(node, &opened->attr, run(visit));
}

static int
serve_setattr(struct visit *visit)
{
	struct node *node = visit->nodes[0];

	if (!is_inside(node)) {
		return run(visit);
	}
	bool sets_mtime = visit->call->wire->arg.flags & (BB_SET_MTIME | BB_SET_MTIME_NOW);
	int rc = sets_mtime ? check_rewrite(visit, node) : check_change(visit, node);

	rc = rc ?: bbfs_begin(g_target.store->fs, BBFS_CALL_BYTES + NODE_RECORD_BYTES, 0);
	if (rc != 0) {
		return rc;
	}
	rc = run(visit);
	if (rc == 0) {
		uint32_t which = visit->call->wire->arg.flags;

		node_soil(node, NODE_DIRTY | (which & BB_SET_GID ? NODE_REGROUPED : 0) |
					(which & BB_SET_MODE ? NODE_REMODED : 0));
		node->changed = true;
		node_schedule(node);
	}
	bbfs_end(g_target.store->fs);
	return rc;
}

/* They would not reach the backing file system. */
static int
serve_setxattr(struct visit *visit)
{
	return is_inside(visit->nodes[0]) ? -EOPNOTSUPP : run(visit);
}

static const struct cache *
cache_of(const struct node *node)
{
	return node != NULL ? node->cache : NULL;
}

static int
serve_access(struct visit *visit)
{
	const struct cache *cache = cache_of(visit->nodes[0]);

	return run(visit)
		       ?: cache != NULL && cache->read_only && (visit->call->wire->arg.mode & W_OK) ? -EROFS
												    : 0;
}

static int
serve_link(struct visit *visit)
{
	if (!is_inside(visit->nodes[0]) && visit->directories[1] == NULL) {
		return run(visit);
	}
	if (visit->places[0].ino == 0 || visit->places[1].ino != 0) {
		return visit->places[0].ino == 0 ? -ENOENT : -EEXIST;
	}
	return cache_of(visit->nodes[0]) == cache_of(visit->directories[1]) ? -EPERM : -EXDEV;
}

/* The call takes the name of `victim`, if it succeeds. Its grave is part of the same change. */
static int
run_removing(struct visit *visit, struct node *victim)
{
	struct cache *cache = victim->cache;

	if (victim->flags & NODE_UNLISTED) {
		return await_listing(visit->call, victim);
	}
	if ((victim->home != NULL || victim->next != NULL) && !cache_has_free_grave(cache)) {
		return cache_is_busy(cache) ? wait_queue_add(&cache->short_of_graves, visit->call->request, 0)
					    : -EBUSY;
	}
	int rc = bbfs_begin(g_target.store->fs, 3 * BBFS_CALL_BYTES + NODE_RECORD_BYTES, 0);

	if (rc != 0) {
		return rc;
	}
	rc = run(visit);
	if (rc == 0) {
		victim->settling = has_lost_home(victim->failure);
		node_bury(victim);
	}
	bbfs_end(g_target.store->fs);
	return rc;
}

/*
 * A name that goes again before it has drained changes nothing in the home, but has set the directory's time.
 */
static int
note_directories(struct visit *visit, unsigned count, int status)
{
	for (unsigned i = 0; i < count && status == 0; i++) {
		node_note_entries_changed(visit->directories[i]);
	}
	return status;
}

static int
serve_remove(struct visit *visit)
{
	if (visit->directories[0] == NULL || !is_inside(visit->nodes[0])) {
		return run(visit);
	}
	return check_change(visit, visit->directories[0])
		       ?: note_directories(visit, 1, run_removing(visit, visit->nodes[0]));
}

static int
serve_rename(struct visit *visit)
{
	uint32_t flags = visit->call->wire->arg.flags;
	struct node **nodes = visit->nodes;

	if ((visit->directories[0] == NULL && visit->directories[1] == NULL) || visit->places[0].ino == 0) {
		return run(visit);
	}
	if (cache_of(visit->directories[0]) != cache_of(visit->directories[1]) ||
	    visit->directories[0] == NULL) {
		return -EXDEV;
	}
	bool replaces = flags == 0 && is_inside(nodes[1]) && nodes[1] != nodes[0];
	int rc = check_change(visit, visit->directories[0])
			 ?: replaces ? run_removing(visit, nodes[1])
				     : run(visit);

	for (size_t i = 0; i < BB_COUNT_OF(visit->nodes) && rc == 0; i++) {
		if (nodes[i] != NULL) {
			nodes[i]->may_move = false;
			nodes[i]->settling = has_lost_home(nodes[i]->failure);
			node_schedule(nodes[i]);
		}
	}
	return note_directories(visit, BB_COUNT_OF(visit->directories), rc);
}

/* ---- Every call ---- */

enum follow {
	AS_FLAGGED = 1,
	AS_OPEN,
	ENTRY_ONLY,
};

static const struct rule {
	enum follow follows[2]; /* 0 where there is no path */
	int (*serve)(struct visit *visit);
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

/* As the handler will. */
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

	if (cache == NULL || cache->is_surveyed || may_change(cache, call)) {
		return 0;
	}
	return cache->wants_survey || cache_is_refreshing(cache)
		       ? wait_queue_add(&g_caches.deferred, call->request, SURVEY_AWAITED_NS)
		       : -EACCES;
}

/* A path that fails is left to the handler, which knows what else to say first. */
static int
serve_paths(struct call *call, op_handler *handler, const struct rule *rule)
{
	struct visit visit;

	visit.call = call;
	visit.handler = handler;
	visit.places[0].ino = 0;
	for (unsigned i = 0; i < BB_COUNT_OF(rule->follows) && rule->follows[i] != 0; i++) {
		struct bbfs_place *place = &visit.places[i];
		int rc = call_resolve(g_target.meta, call, i, how_to_follow(call, rule->follows[i]), place);

		if (rc == -EREMOTE && node_find(place->parent) != NULL) {
			return await_listing(call, node_find(place->parent));
		}
		if (rc != 0) {
			call->request->reply.value = 0;
			request_set_result(call->request, 0);
			return handler(call);
		}
		visit.nodes[i] = node_find(place->ino);
		visit.directories[i] = node_find(place->parent);
		rc = check_entry(call, visit.directories[i]);
		if (rc != 0) {
			return rc;
		}
	}
	return control_is_meant(call) && visit.places[0].ino != 0 ? control_serve(call, visit.places[0].ino)
								  : rule->serve(&visit);
}

/* A directory is opened before it is listed, and only the listing may show that its home has been closed. */
static int
serve_readdir(struct call *call, op_handler *handler)
{
	struct node *node = node_find(call->wire->file.ino);

	if (node != NULL && (node->flags & NODE_UNLISTED)) {
		return await_listing(call, node);
	}
	if (cache_of(node) == NULL || may_change(node->cache, call)) {
		return handler(call);
	}
	return check_entry(call, node) ?: bbfs_access(call->fs, &call->caller, node->ino, R_OK) ?: handler(call);
}

int
cache_serve(struct caches *context_, struct call *call, op_handler *handler)
{
	uint16_t op = call->wire->op;

	if (g_caches.nodes == NULL && !control_is_meant(call)) {
		return handler(call);
	}
	switch (op) {
	case BB_OP_READ:
	case BB_OP_WRITE:
	case BB_OP_APPEND:
	case BB_OP_ALLOCATE:
	case BB_OP_SEEK:
	case BB_OP_RETRACT:
		return data_serve(call, handler);
	case BB_OP_READDIR:
		return serve_readdir(call, handler);
	default:
		return rules[op].serve == NULL || (call->repeated && call->earlier_result != 0)
			       ? handler(call)
			       : serve_paths(call, handler, &rules[op]);
	}
}
