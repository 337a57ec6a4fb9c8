/* Making, starting, stopping and freeing a target's caches. */
#include "cache/cache.h"

#include <stdlib.h>

#include "cache/exclusion.h"
#include "cache/load.h"
#include "cache/planner.h"
#include "cache/state/location.h"
#include "cache/tasks/pieces.h"
#include "cache/tasks/refresh.h"
#include "cache/tasks/run.h"
#include "rpc/server.h"
#include "store/private.h"

/* One for each task, and some for the checks of fetched pieces and for new caches. */
#define THREADS_MAX (DIRECTIONS * TASKS_MAX + 16)

struct caches *
caches_create(struct server *server, struct cluster *cluster, struct meta *meta,
	      const struct backing *backing)
{
	struct caches *caches = calloc(1, sizeof(*caches));

	if (caches == NULL || (caches->exclusion = exclusion_create(caches)) == NULL) {
		free(caches);
		return NULL;
	}
	caches->env = server->env;
	caches->server = server;
	caches->store = server->store;
	caches->cluster = cluster;
	caches->meta = meta;
	caches->backing = backing;
	TAILQ_INIT(&caches->all);
	TAILQ_INIT(&caches->stale_nodes);
	TAILQ_INIT(&caches->deferred);
	bb_pool_init(&caches->slice_pool, sizeof(struct slice));
	bb_pool_init(&caches->io_pool, sizeof(struct cache_io));
	planner_init(caches);
	return caches;
}

static int
make_pump(struct caches *caches)
{
	caches->pump = pump_create(caches->env, caches->backing, "bb-cache", THREADS_MAX);
	if (caches->pump == NULL) {
		return -ENOMEM;
	}
	for (enum direction direction = 0; direction < DIRECTIONS; direction++) {
		caches->buffers[direction] = pump_add_buffers(caches->pump, CACHE_PIECE_BYTES, PIECES_MAX);
		if (caches->buffers[direction] == NULL) {
			return -ENOMEM;
		}
	}
	return 0;
}

int
caches_start(struct caches *caches, struct bb_error *error)
{
	int rc = 0;

	ASSERT_ON(caches->env);
	caches->fs = caches->store->fs;
	if (caches_load(caches) != 0) {
		rc = private_refuse_store(caches->store, error);
	} else if ((caches->backing != NULL || caches->count > 0) && make_pump(caches) != 0) {
		rc = bb_fail(error, -ENOMEM, "no memory for the caches");
	}
	if (rc != 0) {
		caches_stop(caches);
	} else if (caches->nodes != NULL) {
		caches_wake(caches);
	}
	return rc;
}

void
caches_stop(struct caches *caches)
{
	struct cache *cache;

	ASSERT_ON(caches->env);
	if (caches->is_stopping) {
		return;
	}
	caches->is_stopping = true;
	pieces_cancel(caches);
	caches->has_hung = caches->pump != NULL && !pump_stop(caches->pump);
	planner_stop(caches);
	exclusion_stop(caches->exclusion);
	TAILQ_FOREACH(cache, &caches->all, link) {
		cache_leave_job(cache);
	}
}

/* ---- Freeing. The store may be unmounted by now, so none of this looks at it ---- */

static void
free_nodes(struct caches *caches)
{
	struct node *node = caches->nodes;

	HASH_CLEAR(hh, caches->slices);
	HASH_CLEAR(hh, caches->locations);
	HASH_CLEAR(hh, caches->nodes);
	for (struct node *next; node != NULL; node = next) {
		next = node->hh.next;
		free(node->location);
		free(node->next_location);
		free(node->pending);
		free(node);
	}
}

static void
free_cache(struct cache *cache)
{
	for (struct cache_task *task = TAILQ_FIRST(&cache->waiting_tasks), *next; task != NULL; task = next) {
		next = TAILQ_NEXT(task, link);
		free(task);
	}
	for (struct refresh_step *step = SLIST_FIRST(&cache->refresh_steps), *next; step != NULL;
	     step = next) {
		next = SLIST_NEXT(step, link);
		free(step);
	}
	free(cache);
}

void
caches_destroy(struct caches *caches)
{
	if (caches == NULL || caches->has_hung) {
		return;
	}
	free_nodes(caches);
	for (struct cache *cache = TAILQ_FIRST(&caches->all), *next; cache != NULL; cache = next) {
		next = TAILQ_NEXT(cache, link);
		free_cache(cache);
	}
	bb_pool_destroy(&caches->slice_pool);
	bb_pool_destroy(&caches->io_pool);
	exclusion_destroy(caches->exclusion);
	pump_destroy(caches->pump);
	free(caches);
}

bool
cache_holds(struct caches *caches, uint64_t ino)
{
	return node_find(caches, ino) != NULL;
}

unsigned
cache_count(struct caches *caches)
{
	return caches->count;
}
