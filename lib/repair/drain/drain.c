/* The steps of a drain, in their order. */
#include "repair/drain/drain.h"

#include "cache/cache.h"
#include "export/bdev_bbfs.h"
#include "legacy.h"

static uint64_t work(struct janitor *janitor);

static struct janitor janitor = {.name = "bbtarget-drain", .work = work, .timeout_ns = 5 * BB_NS_PER_SEC};

/* The reactor only tries the lock. */
static struct {
	pthread_mutex_t lock;
	struct bb_error line;
} news = {.lock = PTHREAD_MUTEX_INITIALIZER};

int
drain_start(struct bb_error *error)
{
	return janitor_start(&janitor, error);
}

void
drain_wake(void)
{
	janitor_wake(&janitor);
}

void
drain_note_member(const struct cluster_member *member)
{
	static bool has_said;

	leavers_note_member(member);
	drain_wake();
	if (!has_said && !cluster_serves(g_target.cluster, cluster_self(g_target.cluster))) {
		has_said = true;
		log_line(handover_is_frozen()
				 ? "this target is empty and has left the cluster; it can be stopped"
				 : "this target has been written off, and takes no more changes; stop it");
	}
}

bool
drain_is_on(void)
{
	return cluster_find(g_target.cluster, cluster_self(g_target.cluster))->state == CLUSTER_DRAINING;
}

int
drain_check_movable(struct bb_error *error)
{
	if (cache_count(g_target.caches) > 0) {
		return bb_fail(error, -EBUSY, "it holds caches; undo those first, with bbstage uncache");
	}
	return bdev_bbfs_count() > 0 ? bb_fail(error, -EBUSY, "it serves files as bdevs; delete those first")
				     : 0;
}

void
drain_report(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	if (pthread_mutex_trylock(&news.lock) == 0) {
		/* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): it has been started */
		vsnprintf(news.line.text, sizeof(news.line.text), format, arguments);
		pthread_mutex_unlock(&news.lock);
	}
	va_end(arguments);
}

struct bb_error
drain_last_report(void)
{
	static struct bb_error line;

	if (pthread_mutex_trylock(&news.lock) == 0) {
		line = news.line;
		pthread_mutex_unlock(&news.lock);
	}
	return line;
}

/* ---- The janitor ---- */

struct homes {
	unsigned count;
	struct {
		uint32_t shard;
		bool is_read_only;
		char name[CLUSTER_NAME_MAX + 1];
	} each[BB_MEMBERS_MAX];
};

enum stage {
	NOTHING_TO_DO,
	EMPTYING,
	OFFERED
};

static int
find_stage(void *argument)
{
	struct homes *homes = argument;

	if (!cluster_serves(g_target.cluster, cluster_self(g_target.cluster)) ||
	    (!drain_is_on() && !handover_is_frozen())) {
		return NOTHING_TO_DO;
	}
	homes->count = 0;
	for (unsigned i = 0; i < bb_min(cluster_member_count(g_target.cluster), BB_MEMBERS_MAX); i++) {
		const struct cluster_member *member = cluster_member_at(g_target.cluster, i);

		if (member->state != CLUSTER_RETIRED) {
			homes->each[homes->count].shard = member->shard;
			homes->each[homes->count].is_read_only = health_is_read_only(member->stats.health);
			memcpy(homes->each[homes->count++].name, member->name, sizeof(member->name));
		}
	}
	return handover_is_frozen() ? OFFERED : EMPTYING;
}

/*
 * All must say so in one round, since a zone that has yet to be written shows in no object. A home that hands
 * its files to another meanwhile refers the question, and the round starts again.
 */
static int
ask_homes(const struct homes *homes)
{
	for (unsigned i = 0; i < homes->count; i++) {
		struct bbio_raw raw = {.request = {.op = BB_OP_VACATE,
						   .arg = {.uid = cluster_self(g_target.cluster),
							   .gid = cluster_incarnation(g_target.cluster)}}};
		int rc = janitor_call(&janitor, homes->each[i].shard, &raw) ?: bb_verdict(&raw.reply);

		if (rc != 0) {
			const char *why = homes->each[i].is_read_only
						  ? ", which is read-only until it is restarted"
						  : " to move its files' stripes";

			drain_report("waiting for %s%s", homes->each[i].name,
				     rc == -EHOSTDOWN ? ", which is down" : why);
			return rc;
		}
	}
	return 0;
}

static uint64_t
work(struct janitor *self)
{
	static struct homes homes;
	bool is_arriving = arrival_tend() != 0;
	int rc = porter_pass(self);
	int stage = janitor_look(find_stage, &homes);

	if (stage == OFFERED || (stage == EMPTYING && rc == 0 && ask_homes(&homes) == 0)) {
		handover_run(self);
	} else if (stage == NOTHING_TO_DO && rc == 0) {
		drain_report("%s", "");
	}
	return is_arriving || rc != 0 || stage != NOTHING_TO_DO ? JANITOR_RETRY_NS : JANITOR_IDLE_NS;
}
