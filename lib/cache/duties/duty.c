/* A duty's life: it waits until it may run beside the others, gets its paths and its job, and ends. */
#include <stdlib.h>

#include "bdev/fairshare/service.h"
#include "cache/model.h"
#include "legacy.h"

#define DUTIES_MAX 48 /* in each direction */
#define THREADS_MAX (2 * DUTIES_MAX + 16)
#define RETRY_NS (5 * BB_NS_PER_SEC)

static struct {
	struct backing_pool *pool;
	unsigned running[DIRECTIONS];
	uint64_t serial;
} duties;

static enum direction
direction_of(const struct duty *duty)
{
	return duty->kind >= DUTY_LIST ? INWARD : OUTWARD;
}

struct duty *
duty_add(struct node *node, enum duty_kind kind)
{
	struct duty *duty = cache_must(calloc(1, sizeof(*duty)));

	duty->kind = kind;
	duty->serial = ++duties.serial;
	duty->node = node;
	duty->cache = node->cache;
	duty->fd = -1;
	TAILQ_INIT(&duty->needers);
	TAILQ_INIT(&duty->bystanders);
	TAILQ_INSERT_TAIL(&node->cache->waiting_duties, duty, link);
	if (direction_of(duty) == INWARD) {
		TAILQ_INSERT_TAIL(&node->fetches, duty, fetch_link);
	} else {
		node_enqueue(node, NULL);
		node->duty = duty;
		node->cache->outward_count++;
		duty->is_retry = node->failure != 0;
		node->cache->retry_count += duty->is_retry;
	}
	g_caches.stirred = true;
	return duty;
}

void
node_fail(struct node *node, int status)
{
	char path[BB_PATH_MAX];
	int before = node->failure;

	node->setback = 0;
	node->may_move = false;
	if (conflict_note(node, status)) {
		node_schedule(node);
		return;
	}
	node->failure = status;
	if (status != before) {
		node_describe(node, path);
		log_line("cannot drain %s: %s; it is kept, and will be tried again", path,
			 cache_strerror(status));
	}
	/*
	 * The cache rests after each round of tries, but a stream of new failures does not put the next off.
	 */
	if (TAILQ_EMPTY(&node->cache->failed) || before != 0) {
		node->cache->retry_ns = caches_now_ns() + RETRY_NS;
	}
	node_enqueue(node, &node->cache->failed);
}

static void
end_outward(struct duty *duty, int status)
{
	struct node *node = duty->node;

	node->duty = NULL;
	duty->cache->outward_count--;
	duty->cache->retry_count -= duty->is_retry;
	if (status == 0 || duty->cache->record.closing || (node->gone && duty->kind == DUTY_DRAIN)) {
		/*
		 * A try is not over while the file is aside for it, and a user may have settled a conflict.
		 */
		bool goes_on = duty->precedes_drain || duty->kind == DUTY_CHECK || node->setback != 0 ||
			       node->settling;

		node->failure = goes_on ? node->failure : 0;
		node_schedule(node);
	} else {
		node_fail(node, status);
	}
}

static void
end_inward(struct duty *duty, int status)
{
	bool is_plain = status == -EACCES || status == -ESTALE || status == -ENOSPC || status == -EDQUOT;
	char path[BB_PATH_MAX];

	TAILQ_REMOVE(&duty->node->fetches, duty, fetch_link);
	if (duty == duty->cache->refresh_duty) {
		duty->cache->refresh_duty = NULL;
	}
	if (status != 0 && status != -EACCES && !TAILQ_EMPTY(&duty->needers) &&
	    !duty->cache->record.closing) {
		node_describe(duty->node, path);
		log_line("cannot fetch %s: %s", path, cache_strerror(status));
	}
	wait_queue_wake_all(&duty->needers, status == 0 || is_plain ? status
					    : status == -ENOENT	    ? -ESTALE
								    : -EIO);
	wait_queue_wake_all(&duty->bystanders, 0);
}

/* A directory's move changes paths, and a refresh compares the homes with the nodes. */
static bool
runs_alone(const struct duty *duty)
{
	return duty->kind == DUTY_REFRESH ||
	       (duty->kind == DUTY_PLACE && S_ISDIR(duty->node->type) && duty->node->home != NULL);
}

void
duty_end(struct duty *duty, int status)
{
	struct cache *cache = duty->cache;

	if (duty->running) {
		cache->running[direction_of(duty)]--;
		duties.running[direction_of(duty)]--;
		cache->is_monopolised = false;
	} else {
		TAILQ_REMOVE(&cache->waiting_duties, duty, link);
	}
	(direction_of(duty) == OUTWARD ? end_outward : end_inward)(duty, status);
	g_caches.stirred = true;
	free(duty->text);
	free(duty->survey);
	free(duty);
}

static void
on_synced(struct bbfs_waiter *waiter, int status)
{
	struct duty *duty = BB_CONTAINER_OF(waiter, struct duty, waiter);

	g_caches.store_calls--;
	if (g_caches.stopping) {
		return;
	}
	if (status == 0) {
		duty->after_sync(duty);
	} else {
		duty_end(duty, status);
	}
}

void
duty_sync(struct duty *duty, void (*then)(struct duty *duty))
{
	duty->after_sync = then;
	duty->waiter.done = on_synced;
	g_caches.store_calls++;
	bbfs_sync(g_target.store->fs, &duty->waiter);
}

void
duty_submit(struct duty *duty, int (*run)(struct backing_job *job),
	    void (*done)(struct backing_job *job, int status))
{
	duty->job.run = run;
	duty->job.done = done;
	backing_submit(g_caches.port, &duty->job);
}

/* The job's id may have passed to another user since. */
static int
join_job(struct cache *cache)
{
	const struct cache_record *record = &cache->record;
	struct fairshare_claim claim = {.id = record->job_id,
					.user = record->labels[FAIRSHARE_USER],
					.group = record->labels[FAIRSHARE_GROUP],
					.account = record->labels[FAIRSHARE_ACCOUNT],
					.uid = record->uid,
					.gid = record->gid,
					.size = record->job_size};
	char own_id[FAIRSHARE_NAME_MAX + 1];
	struct bb_error error;

	if (cache->job != NULL ||
	    fairshare_job_join(fairshare_service(), &claim, caches_now_ns(), &cache->job, &error) == 0) {
		return 0;
	}
	snprintf(own_id, sizeof(own_id), "user-%.120s", claim.user);
	claim.id = own_id;
	claim.size = 1;
	return fairshare_job_join(fairshare_service(), &claim, caches_now_ns(), &cache->job, &error);
}

void
cache_leave_job(struct cache *cache)
{
	if (cache->job != NULL) {
		fairshare_job_leave(fairshare_service(), cache->job, caches_now_ns());
		cache->job = NULL;
	}
}

int
duties_open_port(void)
{
	if (duties.pool == NULL) {
		duties.pool = backing_pool_create(g_options.backing, "bb-cache", THREADS_MAX);
	}
	if (duties.pool == NULL) {
		return -ENOMEM;
	}
	return g_caches.port != NULL
		       ? 0
		       : backing_port_create(duties.pool, g_target.env->wake_fd, &g_caches.port);
}

/* The target may have been started again with another --backing, or as another user. */
static int
equip(struct duty *duty)
{
	const struct cache_record *record = &duty->cache->record;
	const struct node *node = duty->node;
	const char *top = NULL;

	if (g_options.backing != NULL) {
		top = backing_below(g_options.backing, duty->cache->real_path)
			      ?: backing_below(g_options.backing, record->path);
	}
	if (top == NULL || !backing_may_act_for(record->uid)) {
		return g_options.backing == NULL ? -BB_STAGE_ENOBACKING
		       : top == NULL		 ? -BB_STAGE_EOUTSIDE
						 : -BB_STAGE_EOTHERUSER;
	}
	duty->job.user = cache_user(record);
	duty->top_length = strlen(top);
	duty->node_ino = node->ino;
	duty->flags = node->flags;
	duty->backed_bytes = node->backed_bytes;
	duty->version = node->version;
	duty->in_doubt = node->in_doubt;
	bbfs_getattr(g_target.store->fs, node->ino, &duty->attr);
	duty->attr.mode = node->type | (duty->attr.mode & ALLPERMS);

	bool needs_home = duty->kind != DUTY_PLACE && duty->kind != DUTY_RETURN && duty->kind != DUTY_REFRESH;
	int rc = needs_home ? -ESTALE : 0;

	if (node->home != NULL || node == duty->cache->top) {
		rc = spot_path(node->home, top, duty->path);
	}
	rc = rc ?: node->next != NULL ? spot_path(node->next, top, duty->new_path) : 0;
	return rc ?: duties_open_port() ?: join_job(duty->cache);
}

static void
start(struct duty *duty)
{
	static void (*const starts[DUTY_KINDS])(struct duty *) = {
		[DUTY_PLACE] = duty_place,   [DUTY_REMOVE] = duty_remove, [DUTY_REOPEN] = duty_reopen,
		[DUTY_DRAIN] = duty_drain,   [DUTY_LIST] = duty_list,	  [DUTY_FETCH] = duty_fetch,
		[DUTY_RETURN] = duty_return, [DUTY_CHECK] = duty_check,	  [DUTY_REFRESH] = duty_refresh};
	struct cache *cache = duty->cache;

	TAILQ_REMOVE(&cache->waiting_duties, duty, link);
	duty->running = true;
	cache->running[direction_of(duty)]++;
	duties.running[direction_of(duty)]++;
	cache->is_monopolised = runs_alone(duty);

	duty->status = equip(duty);
	/* A refresh has nobody waiting on it, and tells of its failure by itself. */
	if (duty->status == 0 || duty->kind == DUTY_REFRESH) {
		starts[duty->kind](duty);
	} else {
		duty_end(duty, duty->status);
	}
}

/* Its user may just have given the permission back, in the store. */
static bool
may_soon_be_reopened(const struct node *node)
{
	for (; node->cache->has_shut && node->home != NULL; node = node->home->directory) {
		if (node->is_shut && (node->duty != NULL || node->queue == &node->cache->work)) {
			return true;
		}
	}
	return false;
}

/* A fetch must know its home's version, so it takes turns with the duties that change that. */
static bool
is_version_in_flux(const struct duty *fetch)
{
	const struct node *node = fetch->node;
	const struct duty *outward = node->duty;

	if (outward == NULL) {
		return node->intent != NULL && node->queue == &node->cache->work;
	}
	return outward->running ? !outward->is_writing
				: outward->serial < fetch->serial || node->intent != NULL;
}

/* A file is not changed while it is fetched, nor fetched while it moves or where it is being written. */
static bool
is_hindered(const struct duty *duty)
{
	const struct node *node = duty->node;
	const struct claim *claim;
	const struct duty *fetch;

	if (direction_of(duty) == OUTWARD) {
		TAILQ_FOREACH(fetch, &node->fetches, fetch_link) {
			if (fetch->running && (duty->kind != DUTY_DRAIN || !S_ISDIR(node->type))) {
				return true;
			}
		}
		return duty->kind == DUTY_DRAIN && node->truncating;
	}
	if (duty->kind == DUTY_REFRESH || (duty->kind == DUTY_FETCH && is_version_in_flux(duty))) {
		return duty->kind == DUTY_FETCH;
	}
	LIST_FOREACH(claim, &node->claims, link) {
		if (claim->kind != CLAIM_READ && overlap(claim->start, claim->end, duty->ranges[0])) {
			return true;
		}
	}
	return (node->next != NULL && node->queue != &duty->cache->failed) || may_soon_be_reopened(node);
}

/* No later duty passes one that runs alone. */
int
duties_start(struct cache *cache)
{
	struct duty *duty, *next;
	int count = 0;

	TAILQ_FOREACH_SAFE(duty, &cache->waiting_duties, link, next) {
		enum direction direction = direction_of(duty);

		if (cache->is_monopolised ||
		    (runs_alone(duty) && cache->running[OUTWARD] + cache->running[INWARD] > 0)) {
			break;
		}
		if (cache->running[direction] < DUTIES_PER_CACHE && duties.running[direction] < DUTIES_MAX &&
		    !is_hindered(duty)) {
			start(duty);
			count++;
		} else if (runs_alone(duty)) {
			break;
		}
	}
	return count;
}

/*
 * Duties are left as they are, since a thread or the kernel may still use them. Their records do the rest.
 */
void
duties_stop(void)
{
	if (g_caches.port != NULL) {
		backing_port_destroy(g_caches.port);
	}
	if (duties.pool != NULL) {
		backing_pool_destroy(duties.pool);
	}
	lanes_stop();
}
