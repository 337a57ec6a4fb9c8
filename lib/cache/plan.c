/*
 * The planner. It looks at each node that may need something, and gives it a duty, or has it wait for the
 * node that is in its way. Such waits lead up the tree, or to a duty, or to a failure, so they never circle.
 */
#include "cache/model.h"
#include "legacy.h"
#include "store/private.h"

#define LOOKS_PER_POLL 256

#define TICK_NS (10 * BB_NS_PER_MS)
#define LINGER_NS (500 * BB_NS_PER_MS)

struct cache_state g_caches = {.all = TAILQ_HEAD_INITIALIZER(g_caches.all),
			       .stale_nodes = TAILQ_HEAD_INITIALIZER(g_caches.stale_nodes),
			       .deferred = TAILQ_HEAD_INITIALIZER(g_caches.deferred)};

static struct {
	struct bbfs_waiter log_waiter;
	uint64_t next_tick_ns;
	uint64_t next_linger_ns;
	step_done_fn stopped;
} planner;

unsigned
cache_count(struct caches *context_)
{
	return g_caches.count;
}

bool
cache_is_busy(const struct cache *cache)
{
	return cache->outward_count > 0 || !TAILQ_EMPTY(&cache->work);
}

/* ---- What a node needs ---- */

static void
on_log_free(struct bbfs_waiter *waiter, int status)
{
	(void)waiter;
	(void)status;
	g_caches.store_calls--;
	g_caches.log_busy = false;
	g_caches.stirred = true;
}

void
caches_await_log(void)
{
	if (!g_caches.log_busy) {
		g_caches.log_busy = true;
		g_caches.store_calls++;
		planner.log_waiter.done = on_log_free;
		bbfs_sync(g_target.store->fs, &planner.log_waiter);
	}
}

/* Where the store has it. */
struct wish {
	struct node *directory;
	char name[BBFS_NAME_MAX + 1];
};

static bool
find_wish(const struct node *node, struct wish *wish)
{
	wish->directory = node_find(bbfs_name_of(g_target.store->fs, node->ino, wish->name));
	return wish->directory != NULL;
}

static bool
is_misplaced(const struct node *node)
{
	struct wish wish;

	return node->home != NULL && find_wish(node, &wish) &&
	       (node->home->directory != wish.directory || strcmp(node->home->name, wish.name) != 0);
}

/* A file that is gone needs its home for as long as someone has it open and may read what is only there. */
static bool
needs_home(const struct node *node)
{
	struct bbfs_attr attr;

	return node->fetch_limit > 0 && !node->abandoned &&
	       bbfs_getattr(g_target.store->fs, node->ino, &attr) == 0;
}

static bool
is_in_use(const struct node *node)
{
	return !LIST_EMPTY(&node->claims) || !TAILQ_EMPTY(&node->fetches);
}

static bool
can_go(const struct node *node)
{
	return node->gone && node->intent == NULL && !node->settling && node->spot_count == 0 &&
	       !needs_home(node) && !is_in_use(node);
}

static int
wait_for(struct node *node, struct node *other)
{
	node_enqueue(node, &other->dependents);
	return 0;
}

/*
 * If the spot is the home of a node that is gone, that one keeps it, and its grave, until the move is made.
 */
static int
place(struct node *node, struct node *directory, const char *name)
{
	int rc = bbfs_begin(g_target.store->fs, NODE_RECORD_BYTES + BBFS_CALL_BYTES,
			    node->gone ? 0 : NODE_RECORD_BYTES);

	if (rc != 0) {
		return rc;
	}
	node->next = spot_take(node, directory, name);
	node_save(node);
	bbfs_end(g_target.store->fs);
	duty_add(node, DUTY_PLACE);
	return 0;
}

static int
place_aside(struct node *node, struct node *directory, const char *name)
{
	bool is_hidden = node->gone || node->home == NULL || (node->flags & NODE_DRAFT);

	return place(node, directory, name_aside(node->ino, name, is_hidden).text);
}

/* The spot that the node wants is another's. That one goes, or steps aside, which also undoes any cycle. */
static int
make_way(struct node *node, struct node *other)
{
	int rc = 0;

	if (other->duty == NULL && other->next == NULL && other->intent == NULL && !other->settling &&
	    other->queue != &node->cache->failed) {
		if (can_go(other)) {
			duty_add(other, DUTY_REMOVE);
		} else {
			rc = place_aside(other, other->home->directory, other->home->name);
		}
	}
	return rc ?: wait_for(node, other);
}

/*
 * If the directory lies under the node on the backing file system, the one on the way that must move first.
 */
static struct node *
find_obstacle(const struct node *node, struct node *directory)
{
	struct node *first = NULL;

	for (struct node *at = directory; at->home != NULL; at = at->home->directory) {
		if (at == node) {
			return first;
		}
		if (first == NULL && is_misplaced(at)) {
			first = at;
		}
	}
	return NULL;
}

/* A new file whose name is taken is written aside, so that the old one is replaced only by a whole one. */
static int
go_to_wish(struct node *node)
{
	struct wish wish;

	if (!find_wish(node, &wish)) {
		return -ESTALE;
	}
	if (wish.directory->home == NULL && wish.directory != node->cache->top) {
		return wait_for(node, wish.directory);
	}
	struct node *obstacle = S_ISDIR(node->type) ? find_obstacle(node, wish.directory) : NULL;
	const struct spot *taken = spot_find(wish.directory, wish.name);

	if (obstacle != NULL) {
		return wait_for(node, obstacle);
	}
	if (taken == NULL) {
		return place(node, wish.directory, wish.name);
	}
	if (taken->twin != NULL) {
		return wait_for(node, taken == taken->owner->next ? taken->owner : taken->twin->owner);
	}
	struct node *other = taken->owner;

	if (node->home == NULL && S_ISREG(node->type)) {
		return place_aside(node, wish.directory, wish.name);
	}
	if (node->home != NULL && !S_ISDIR(node->type) && !S_ISDIR(other->type) && other->duty == NULL &&
	    other->next == NULL && can_go(other)) {
		return place(node, wish.directory, wish.name);
	}
	return make_way(node, other);
}

/* The file that has taken this one's name in the store, and is to replace it in one step. */
static struct node *
find_successor(const struct node *node)
{
	struct bbfs_place place;
	struct node *other = node_find(
		bbfs_look_up(g_target.store->fs, node->home->directory_ino, node->home->name, &place));

	return other != NULL && S_ISREG(other->type) && !S_ISDIR(node->type) ? other : NULL;
}

static int
look_at_gone(struct node *node)
{
	struct node *other;

	if (node->spot_count > 0) {
		return 0; /* it is looked at again when the last has left */
	}
	if (node->home != NULL && node->home->twin != NULL) {
		return wait_for(node, node->home->twin->owner);
	}
	if (node->home != NULL && (other = find_successor(node)) != NULL) {
		return wait_for(node, other);
	}
	if (node->home != NULL && needs_home(node) &&
	    (!is_aside(node->home) || node->home->directory != node->cache->top)) {
		return place_aside(node, node->cache->top, node->home->name);
	}
	if (is_in_use(node) || (node->home != NULL && needs_home(node))) {
		node_enqueue(node, &node->cache->lingering);
		return 0;
	}
	if (node->home != NULL) {
		duty_add(node, DUTY_REMOVE);
		return 0;
	}
	int rc = node_clear_grave(node);

	if (rc == 0) {
		node_release(node);
	}
	return rc;
}

/* Of this directory and those above it on the backing file system, the highest that is shut. */
static struct node *
find_shut(struct node *directory)
{
	struct node *shut = NULL;

	for (struct node *at = directory; at != NULL && at->home != NULL; at = at->home->directory) {
		shut = at->is_shut ? at : shut;
	}
	return shut;
}

/*
 * The directory that must be reopened before the node's next duty, if it is to have one. It may be itself.
 */
static struct node *
find_barrier(struct node *node, bool is_dirty)
{
	struct wish wish;

	if (node->is_shut && !TAILQ_EMPTY(&node->dependents)) {
		return find_shut(node);
	}
	bool moves = !node->gone && (node->home == NULL || is_misplaced(node));
	struct node *shut = node->home != NULL && (is_dirty || moves || node->gone)
				    ? find_shut(node->home->directory)
				    : NULL;

	return shut == NULL && moves && find_wish(node, &wish) ? find_shut(wish.directory) : shut;
}

static int
await_reopening(struct node *node, struct node *shut)
{
	if (shut->duty == NULL && shut->queue != &shut->cache->failed) {
		node_enqueue(shut, &shut->cache->work);
		g_caches.stirred = true;
	}
	return wait_for(node, shut);
}

static int
reopen(struct node *node)
{
	int rc = node_soil(node, NODE_DIRTY);

	if (rc == 0) {
		duty_add(node, DUTY_REOPEN);
	}
	return rc;
}

static int
leave_ajar(struct node *node)
{
	struct node_list *ajar = &node->cache->ajar;

	node_enqueue(node, ajar);
	for (struct node *at = node->home->directory; at->home != NULL; at = at->home->directory) {
		if (at->queue == ajar) {
			node_enqueue(at, ajar);
		}
	}
	return 0;
}

static void
shut_next(struct cache *cache)
{
	struct node *node = TAILQ_FIRST(&cache->ajar);

	if (node == NULL || cache_is_busy(cache) || cache->queued_count > 0) {
		return;
	}
	struct node *above = find_shut(node->home->directory);

	if (above != NULL) {
		await_reopening(node, above);
	} else {
		node->is_shut = cache->has_shut = true;
		duty_add(node, DUTY_DRAIN)->shuts = true;
	}
}

/*
 * Where its home cannot have a longer name, or its directory cannot be changed, it is written where it is.
 */
static int
drain(struct node *node)
{
	char path[BB_PATH_MAX];

	if (drain_needs_aside(node)) {
		node->stays_put = spot_path(node->home, node->cache->real_path, path) != 0 ||
				  strlen(path) + BBFS_NAME_MAX >= sizeof(path);
	}
	if (!drain_needs_aside(node)) {
		duty_add(node, DUTY_DRAIN);
		return 0;
	}
	int rc = place_aside(node, node->home->directory, node->home->name);

	if (rc == 0) {
		node->may_move = false;
		node->duty->precedes_drain = true;
	}
	return rc;
}

/* Its drain has failed. It gets the name back that it had, if any, and only then is the failure told. */
static int
retreat(struct node *node)
{
	if (!is_aside(node->home) || (node->flags & NODE_DRAFT) || node->intent != NULL) {
		return node->setback;
	}
	const struct private_name name = name_to_return_to(node->home);

	return spot_find(node->home->directory, name.text) == NULL
		       ? place(node, node->home->directory, name.text)
		       : node->setback;
}

static int
look_at(struct node *node)
{
	bool is_dirty = node->changed || !TAILQ_EMPTY(&node->dirty_slices);

	if (node == node->cache->top) {
		return 0;
	}
	if (node->next != NULL) {
		duty_add(node, DUTY_PLACE);
		return 0;
	}
	struct node *shut = node->cache->has_shut ? find_barrier(node, is_dirty) : NULL;

	if (shut != NULL) {
		return shut == node ? reopen(node) : await_reopening(node, shut);
	}
	if (node->setback != 0 && !node->gone) {
		return retreat(node);
	}
	if (node->intent != NULL && node->home != NULL) {
		duty_add(node, DUTY_CHECK);
		return 0;
	}
	if (conflict_may_settle(node)) {
		return conflict_settle(node);
	}
	node->settling = false;
	if (node->gone) {
		return look_at_gone(node);
	}
	if (node->home == NULL ||
	    ((!is_dirty || node->may_move || !S_ISREG(node->type)) && is_misplaced(node))) {
		return go_to_wish(node);
	}
	if (is_dirty) {
		return drain(node);
	}
	if ((node->flags & NODE_DIRTY) && !node->is_shut && node_denies_search(node)) {
		return leave_ajar(node);
	}
	if ((node->flags & NODE_DIRTY) && !node_is_being_changed(node)) {
		node->flags &= ~(NODE_DIRTY | NODE_REWRITTEN | NODE_REGROUPED | NODE_REMODED);
		node->unsaved = true;
	}
	return node->unsaved ? node_save(node) : 0;
}

static int
plan(struct cache *cache)
{
	int count = 0;

	for (struct node *node; !g_caches.log_busy && cache->refresh_duty == NULL &&
				cache->outward_count < DUTIES_PER_CACHE &&
				(node = TAILQ_FIRST(&cache->work)) != NULL;) {
		if (++count > LOOKS_PER_POLL) {
			g_caches.stirred = true;
			break;
		}
		node_enqueue(node, NULL);

		int rc = look_at(node);

		if (rc == -EAGAIN) {
			node_enqueue(node, &cache->work);
			caches_await_log();
		} else if (rc != 0) {
			node_fail(node, rc);
		}
	}
	return count;
}

/* ---- The poller ---- */

static int
attend_closing(struct cache *cache)
{
	struct duty *duty, *next;

	TAILQ_FOREACH_SAFE(duty, &cache->waiting_duties, link, next) {
		if (duty->kind != DUTY_RETURN) {
			duty_end(duty, -ESTALE);
		}
	}
	refresh_go_on(cache);
	duties_start(cache);
	wait_queue_wake_all(&cache->short_of_space, 0);
	wait_queue_wake_all(&cache->short_of_graves, 0);
	if (cache->outward_count + cache->running[INWARD] > 0) {
		return 0;
	}
	if (!g_caches.log_busy) {
		cache_leave_job(cache);
		closing_go_on(cache);
	}
	return 1;
}

static int
attend(struct cache *cache)
{
	if (cache->record.closing) {
		return attend_closing(cache);
	}
	int work = plan(cache);

	shut_next(cache);
	refresh_go_on(cache);
	work += duties_start(cache);
	space_wake(cache);
	if (!cache_is_busy(cache)) {
		if (!cache_is_refreshing(cache)) {
			wait_queue_wake_all(&cache->awaiting_rest, 0);
		}
		wait_queue_wake_all(&cache->short_of_graves, 0);
	}
	return work;
}

static void
tick(uint64_t now_ns)
{
	bool lingers = now_ns >= planner.next_linger_ns;
	struct node *node, *next;
	struct cache *cache;
	struct bbfs_attr attr;

	planner.next_tick_ns = now_ns + TICK_NS;
	planner.next_linger_ns = lingers ? now_ns + LINGER_NS : planner.next_linger_ns;
	TAILQ_FOREACH(cache, &g_caches.all, link) {
		if (lingers) {
			cache_requeue(&cache->lingering);
		}
		if (lingers && cache->running[OUTWARD] + cache->running[INWARD] == 0) {
			cache_leave_job(cache);
		}
		if (now_ns >= cache->retry_ns && cache->retry_count == 0) {
			cache_requeue(&cache->failed);
		}
	}
	for (node = lingers ? TAILQ_FIRST(&g_caches.stale_nodes) : NULL; node != NULL; node = next) {
		next = TAILQ_NEXT(node, cache_link);
		if (bbfs_getattr(g_target.store->fs, node->ino, &attr) != 0) {
			node_release(node);
		}
	}
	space_keep_margin();
	g_caches.stirred = true;
}

static void
finish_stopping(void)
{
	step_done_fn stopped = planner.stopped;
	struct cache *cache;

	if (stopped != NULL && g_caches.store_calls == 0) {
		TAILQ_FOREACH(cache, &g_caches.all, link) {
			cache_leave_job(cache);
		}
		planner.stopped = NULL;
		stopped(0, NULL);
	}
}

int
caches_poll(uint64_t now_ns)
{
	struct cache *cache, *next;

	if (g_caches.stopping) {
		finish_stopping();
	}
	if (g_caches.stopping || (!exclusion_poll(now_ns) && g_caches.nodes == NULL)) {
		return 0;
	}
	int work = g_caches.port != NULL ? backing_poll(g_caches.port) : 0;

	if (now_ns >= planner.next_tick_ns) {
		tick(now_ns);
	}
	if (!g_caches.stirred) {
		return work;
	}
	g_caches.stirred = false;
	TAILQ_FOREACH_SAFE(cache, &g_caches.all, link, next) {
		work += attend(cache);
	}
	/* They take turns at being first, for when duties are short. */
	if ((cache = TAILQ_FIRST(&g_caches.all)) != NULL) {
		TAILQ_REMOVE(&g_caches.all, cache, link);
		TAILQ_INSERT_TAIL(&g_caches.all, cache, link);
	}
	return work;
}

void
caches_start(step_done_fn done)
{
	struct bb_error error;

	g_caches.stopping = caches_load() != 0;
	done(g_caches.stopping ? private_refuse_store(g_target.store, &error) : 0, &error);
}

void
caches_stop(step_done_fn done)
{
	g_caches.stopping = true;
	planner.stopped = done;
	duties_stop();
	finish_stopping();
}
