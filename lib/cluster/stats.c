#include "cluster/stats.h"

#include <math.h>
#include <stdlib.h>

#include "bbfs/shard.h"
#include "cluster/context.h"
#include "util/crc32c.h"

#define MEMORY_NS (500.0 * BB_NS_PER_MS)

static void
follow_load(struct cluster *cluster, uint64_t served_ns)
{
	struct stats_meter *meter = &cluster->meter;
	uint64_t now_ns = cluster->env->now_ns;
	double elapsed_ns = (double)bb_max(now_ns - meter->at_ns, 1);
	double news = 1 - exp(-elapsed_ns / MEMORY_NS);
	uint64_t requests = 0;
	uint64_t queued = 0;

	for (unsigned i = 0; i < cluster->server->reactor_count; i++) {
		requests += cluster->server->reactors[i]->counters.requests;
		queued += cluster->server->reactors[i]->counters.queued;
	}
	meter->busy += news * ((double)(served_ns - meter->served_ns) / elapsed_ns - meter->busy);
	meter->queued += news * ((double)queued - meter->queued);
	meter->requests_per_ns +=
		news * ((double)(requests - meter->requests) / elapsed_ns - meter->requests_per_ns);
	meter->at_ns = now_ns;
	meter->served_ns = served_ns;
	meter->requests = requests;
}

struct target_stats
stats_measure(struct cluster *cluster)
{
	struct stats_meter *meter = &cluster->meter;
	struct fairshare_service service = fairshare_device_service(cluster->server->device);
	struct bbfs_info info;

	bbfs_get_info(cluster->store->fs, &info);
	follow_load(cluster, service.served_ns);
	meter->boot = meter->boot ?: (uint32_t)env_random64(cluster->env) | 1;
	return (struct target_stats){
		.incarnation = bb_crc32c(0, info.uuid, sizeof(info.uuid)) ?: 1,
		.boot = meter->boot,
		.health = store_health(cluster->store, NULL),
		.total_bytes = info.total_bytes,
		.free_bytes = info.free_bytes,
		.inodes = info.inodes,
		.free_inodes = info.free_inodes,
		.write_bytes_per_sec = service.write_bytes_per_sec,
		.taking_bytes_per_sec = gauge_read(&meter->gauge, service),
		.read_bytes_per_sec = service.read_bytes_per_sec,
		.busy_permille = (uint32_t)lround(1000 * fmin(meter->busy, 1)),
		/* By Little's law. If nothing is being served, each queued request counts as a second. */
		.queue_delay_us = (uint32_t)fmin(
			meter->queued / fmax(meter->requests_per_ns, 1e-9) / BB_NS_PER_US, 1e9),
	};
}

static double
capacity_of(const struct cluster_member *member)
{
	return (double)bb_min(member->stats.write_bytes_per_sec, member->stats.read_bytes_per_sec);
}

/* A member that has not been heard yet is taken to be like this one. */
void
stats_tell_scheduler(struct cluster *cluster)
{
	double own = capacity_of(cluster_find(cluster, cluster_self(cluster)));
	double ratio = 0;
	unsigned up = 0;

	for (unsigned i = 0; i < cluster_member_count(cluster); i++) {
		const struct cluster_member *member = cluster_member_at(cluster, i);

		if (member->state != CLUSTER_RETIRED) {
			ratio += own > 0 && capacity_of(member) > 0 ? capacity_of(member) / own : 1;
			up += member->up;
		}
	}
	fairshare_set_cluster(cluster->server->fairshare, up ?: 1, fmax(ratio, 1));
}

/* ---- A user's quota is for all the targets together ---- */

struct usage {
	struct fairshare_count *counts;
	size_t count;
};

/* Users' usage goes round with the scheduler's counts. Those have odd keys, so these are even. */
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

void
stats_count(struct cluster *cluster, struct fairshare_count **counts, size_t *count)
{
	struct usage users = {0};
	int rc = fairshare_count(cluster->server->fairshare, cluster->env->now_ns, counts, count);

	bbfs_each_quota(cluster->store->fs, count_user, &users);
	if (rc == 0 && users.count > 0 &&
	    (users.counts = reallocarray(*counts, *count + users.count, sizeof(**counts))) != NULL) {
		users.count = *count;
		bbfs_each_quota(cluster->store->fs, count_user, &users);
		qsort(users.counts, users.count, sizeof(**counts), fairshare_compare_keys);
		*counts = users.counts;
		*count = users.count;
	}
}

void
stats_take_parts(struct cluster *cluster, const struct fairshare_part *parts, size_t count)
{
	fairshare_take_parts(cluster->server->fairshare, parts, count, cluster->env->now_ns);
	for (const struct fairshare_part *part = parts; part < parts + count; part++) {
		if (part->key == key_of_user(part->key >> 1) && part->part >= 0 && part->part < 0x1p63) {
			bbfs_set_user_abroad(cluster->store->fs, part->key >> 1, (uint64_t)part->part);
		}
	}
}
