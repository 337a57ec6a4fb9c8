#include "cluster/stats.h"

#include <math.h>
#include <sodium.h>

#include "bbfs/shard.h"
#include "bdev/fairshare/service.h"
#include "cluster/gauge.h"
#include "legacy.h"
#include "rpc/reactor.h"
#include "store/store.h"
#include "util/crc32c.h"

#define MEMORY_NS (500.0 * BB_NS_PER_MS)

static struct {
	uint32_t boot;
	struct gauge gauge;
	uint64_t at_ns;
	uint64_t served_ns;
	uint64_t requests;
	double busy;
	double queued;
	double requests_per_ns;
} load;

static void
follow_load(uint64_t served_ns)
{
	uint64_t now_ns = fairshare_service_now_ns();
	double elapsed_ns = (double)bb_max(now_ns - load.at_ns, 1);
	double news = 1 - exp(-elapsed_ns / MEMORY_NS);
	uint64_t requests = 0;
	uint64_t queued = 0;

	for (unsigned i = 0; i < g_target.server->reactor_count; i++) {
		requests += g_target.server->reactors[i]->counters.requests;
		queued += g_target.server->reactors[i]->counters.queued;
	}
	load.busy += news * ((double)(served_ns - load.served_ns) / elapsed_ns - load.busy);
	load.queued += news * ((double)queued - load.queued);
	load.requests_per_ns +=
		news * ((double)(requests - load.requests) / elapsed_ns - load.requests_per_ns);
	load.at_ns = now_ns;
	load.served_ns = served_ns;
	load.requests = requests;
}

struct target_stats
vitals_measure(void)
{
	struct fairshare_service service = fairshare_device_service(g_target.server->device);
	struct bbfs_info info;

	bbfs_get_info(g_target.store->fs, &info);
	follow_load(service.served_ns);
	load.boot = load.boot ?: randombytes_random() | 1;
	return (struct target_stats){
		.incarnation = bb_crc32c(0, info.uuid, sizeof(info.uuid)) ?: 1,
		.boot = load.boot,
		.health = store_health(g_target.store, NULL),
		.total_bytes = info.total_bytes,
		.free_bytes = info.free_bytes,
		.inodes = info.inodes,
		.free_inodes = info.free_inodes,
		.write_bytes_per_sec = service.write_bytes_per_sec,
		.taking_bytes_per_sec = gauge_read(&load.gauge, service),
		.read_bytes_per_sec = service.read_bytes_per_sec,
		.busy_permille = (uint32_t)lround(1000 * fmin(load.busy, 1)),
		/*
		 * By Little's law. With nothing served, a queue's age is unknown, and counts as a second for
		 * each.
		 */
		.queue_delay_us =
			(uint32_t)fmin(load.queued / fmax(load.requests_per_ns, 1e-9) / BB_NS_PER_US, 1e9),
	};
}

static double
capacity_of(const struct cluster_member *member)
{
	return (double)bb_min(member->stats.write_bytes_per_sec, member->stats.read_bytes_per_sec);
}

/* A member that has not been heard yet is taken to be like this one. */
void
vitals_tell_scheduler(void)
{
	double own = capacity_of(cluster_find(g_target.cluster, cluster_self(g_target.cluster)));
	double ratio = 0;
	unsigned up = 0;

	for (unsigned i = 0; i < cluster_member_count(g_target.cluster); i++) {
		const struct cluster_member *member = cluster_member_at(g_target.cluster, i);

		if (member->state != CLUSTER_RETIRED) {
			ratio += own > 0 && capacity_of(member) > 0 ? capacity_of(member) / own : 1;
			up += member->up;
		}
	}
	fairshare_set_cluster(fairshare_service(), up ?: 1, fmax(ratio, 1));
}

/* ---- A user's quota is for all the targets together ---- */

struct usage {
	struct fairshare_count *counts;
	size_t count;
};

/* The scheduler's keys are odd. */
static uint64_t
key_of_user(uint32_t uid)
{
	return (uint64_t)uid << 1;
}

static void
count_user(void *context, const struct bbfs_quota *quota)
{
	struct usage *usage = context;

	if (quota->directory == NULL && quota->limit_bytes != 0) {
		if (usage->counts != NULL) {
			usage->counts[usage->count] = (struct fairshare_count){.key = key_of_user(quota->uid),
									       .total = quota->used_bytes,
									       .measure = FAIRSHARE_LEVEL};
		}
		usage->count++;
	}
}

int
vitals_count(struct fairshare_count **counts, size_t *count)
{
	struct usage users = {0};
	int rc = fairshare_count(fairshare_service(), fairshare_service_now_ns(), counts, count);

	bbfs_each_quota(g_target.store->fs, count_user, &users);
	if (rc == 0 && users.count > 0 &&
	    (users.counts = reallocarray(*counts, *count + users.count, sizeof(**counts))) != NULL) {
		users.count = *count;
		bbfs_each_quota(g_target.store->fs, count_user, &users);
		qsort(users.counts, users.count, sizeof(**counts), fairshare_compare_keys);
		*counts = users.counts;
		*count = users.count;
	}
	return rc;
}

void
vitals_take_parts(const struct fairshare_part *parts, size_t count)
{
	fairshare_take_parts(fairshare_service(), parts, count, fairshare_service_now_ns());
	for (const struct fairshare_part *part = parts; part < parts + count; part++) {
		if (part->key == key_of_user(part->key >> 1) && part->part >= 0 && part->part < 0x1p63) {
			bbfs_set_user_abroad(g_target.store->fs, part->key >> 1, (uint64_t)part->part);
		}
	}
}
