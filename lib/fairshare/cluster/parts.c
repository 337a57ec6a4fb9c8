/* A target's side: counts its service, and scales its weights and limits by the parts that come back. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "fairshare/control/instance.h"
#include "util/random.h"

/* However little a node gets here, it keeps this much of an even part, so that it can grow back. */
#define LEAST_OF_EVEN (1.0 / 64)
/* Keeps a tag's step far from wrapping round. */
#define WEIGHT_MIN (FAIRSHARE_WEIGHT_MIN / 10)
/* A rate is averaged over about this many requests, but over no longer than this, or one round. */
#define STEADY_OPS 64.0
#define SHARE_MEMORY_SEC 0.15
#define LIMIT_MEMORY_SEC 1.0
#define LEAN_MAX 1.5
/* A change smaller than this is not worth a new table. */
#define CHANGE_MIN 0.002
/* A target may use its part of a cap at any time within so many λ, since a striped job comes in turns. */
#define DEPTH_ROUNDS 2

int
fairshare_compare_keys(const void *left, const void *right)
{
	uint64_t a = *(const uint64_t *)left;
	uint64_t b = *(const uint64_t *)right;

	return (a > b) - (a < b);
}

static uint64_t
key_of(uint64_t context, const char *name)
{
	uint64_t state = bb_random(&context);

	for (; *name != '\0'; name++) {
		state = (state ^ (unsigned char)*name) * UINT64_C(0x100000001b3);
	}
	return bb_random(&state) | 1;
}

static uint64_t
lambda_ns(const struct fairshare *fs)
{
	return fs->options.lambda_ms * BB_NS_PER_MS;
}

void
fairshare_set_cluster(struct fairshare *fs, unsigned targets, double capacity_ratio)
{
	if (fs->cluster.targets == 0 ||
	    fabs(capacity_ratio - fs->cluster.capacity_ratio) > 0.02 * capacity_ratio) {
		fs->changed |= fs->cluster.targets == 0 || fs->floors.any;
		fs->cluster.capacity_ratio = capacity_ratio;
	}
	fs->cluster.targets = targets;
}

void
fairshare_trust_floors(struct fairshare *fs, bool on)
{
	fs->cluster.trusts_floors = on;
}

static uint64_t
rate_in_pieces(const struct fairshare_device *device, enum fairshare_cost op, enum fairshare_cost byte)
{
	double ns_per_byte =
		fs_load(&device->cost_ns[op]) / (128.0 * BB_KIB) + fs_load(&device->cost_ns[byte]);

	return (uint64_t)(BB_NS_PER_SEC / fmax(ns_per_byte, 1e-4));
}

struct fairshare_service
fairshare_device_service(const struct fairshare_device *device)
{
	struct fairshare_service service = {
		.read_bytes_per_sec = rate_in_pieces(device, FAIRSHARE_READ_OP, FAIRSHARE_READ_BYTE),
		.write_bytes_per_sec = rate_in_pieces(device, FAIRSHARE_WRITE_OP, FAIRSHARE_WRITE_BYTE),
	};

	for (unsigned port = 0; port < FAIRSHARE_QUEUES_MAX; port++) {
		service.busy_ns += fs_load(&device->ports[port].usage.busy_ns);
		service.full_ns += fs_load(&device->ports[port].usage.full_ns);
		service.written_bytes += fs_load(&device->ports[port].usage.units[FAIRSHARE_WRITE_BYTE]);
		for (unsigned class = 0; class < FS_CLASSES; class ++) {
			service.served_ns += fs_load(&device->ports[port].usage.class_ns[class]);
		}
	}
	return service;
}

/* ---- Building a table ---- */

double
fs_part_weigh(const struct fairshare *fs, struct fs_branch *branch, double weight)
{
	struct fs_part *part = &branch->part;

	if (fs->cluster.targets == 0) {
		return weight;
	}
	if (part->key == 0) {
		*part = (struct fs_part){.key = key_of(branch->parent->part.key, branch->name),
					 .part = 1,
					 .scale = 1,
					 .targets = 1};
	}
	part->whole = weight;
	part->published_scale = part->scale;
	/* The rivals know one server only, as their originals do. */
	return fs->policy.basis < FS_FIFO ? fmax(weight * part->scale, WEIGHT_MIN) : weight;
}

static void
name_limit(const struct fairshare *fs, const struct fs_job *job, struct fs_branch *row,
	   const struct fs_meter *meter)
{
	struct fs_part *part = &row->part;
	const char *name = job->settings.id;
	unsigned limited_level = FAIRSHARE_LEVELS;

	for (unsigned level = 0; level < FAIRSHARE_LEVELS; level++) {
		if (job->labels[level]->serial == row->key.owner) {
			name = job->labels[level]->settings.name;
			limited_level = level;
		}
	}
	part->measure = row->parent->slot == FS_CAPS_ROOT ? FAIRSHARE_CAP : FAIRSHARE_FLOOR;
	part->of_bytes = meter->ns_per_byte > 0;
	part->key = key_of(limited_level << 8 | part->measure << 1 | part->of_bytes, name);
	part->part = part->scale = part->published_scale = 1.0 / fs->cluster.targets;
	part->meter_reading = fs_load(meter->usage) / FS_USAGE_UNIT;
}

void
fs_part_meter(const struct fairshare *fs, const struct fs_job *job, struct fs_branch *row,
	      struct fs_meter *meter)
{
	struct fs_part *part = &row->part;

	if (fs->cluster.targets == 0) {
		return;
	}
	meter->part = part;
	meter->usage = &fs_clock(&fs->forest.meter_clocks, row->slot)->virtual;
	if (part->key == 0) {
		name_limit(fs, job, row, meter);
	}
	part->whole = BB_NS_PER_SEC / (meter->ns_per_byte + meter->ns_per_op);
	part->burst_ms = meter->depth_ns / BB_NS_PER_MS;
	part->claimed = part->of_bytes && row->key.owner == job->serial && job->granted_bytes_per_sec > 0;

	/* What was paid for at the old rate is waited for at the new. */
	double lead_ns = (double)(int64_t)(fs_load(meter->clock_ns) - fs->now_ns);

	if (lead_ns > 0) {
		fs_add(meter->clock_ns,
		       (uint64_t)(int64_t)(lead_ns * part->published_scale / part->scale - lead_ns));
	}
	part->published_scale = part->scale;
	meter->ns_per_byte /= part->scale;
	meter->ns_per_op /= part->scale;
	meter->ns_per_device_ns /= part->scale;
	if (part->measure == FAIRSHARE_CAP && part->part < 1) {
		meter->depth_ns = bb_max(meter->depth_ns, DEPTH_ROUNDS * lambda_ns(fs));
	}
}

struct fs_local_floors
fs_parts_sum_floors(const struct fairshare *fs)
{
	struct fs_local_floors sum = {0};

	FS_EACH(branch, fs->forest.branches) {
		const struct fs_part *part = &branch->part;

		if (part->measure == FAIRSHARE_FLOOR && (part->present || part->targets == 0)) {
			*(part->claimed	   ? &sum.claimed_bytes_per_sec
			  : part->of_bytes ? &sum.bytes_per_sec
					   : &sum.ios_per_sec) += (uint64_t)ceil(part->whole * part->scale);
		}
	}
	return sum;
}

/* ---- Counting ---- */

static void
rescale(struct fairshare *fs, struct fs_part *part, double scale)
{
	part->scale = scale;
	fs->changed |= fabs(scale - part->published_scale) > CHANGE_MIN * scale;
}

/* Adds what the job has done since the last count to the nodes above it, and tells its limits of it. */
static void
count_job(const struct fs_table *table, struct fs_job *job, uint64_t now_ns)
{
	uint64_t device_ns = fs_total(&job->shared, device_ns) - job->counted_device_ns;
	uint64_t ops = fs_pieces_served(job) - job->counted_ops;
	bool waits = fs_total(&job->shared, queued) > 0;
	const struct fs_entry *entry = &table->jobs[job->shared.slot];

	job->counted_device_ns += device_ns;
	job->counted_ops += ops;
	if (job->clients == 0 && ops == 0) {
		return;
	}
	for (struct fs_branch *branch = job->leaf; branch->depth > 0; branch = branch->parent) {
		branch->part.latest += device_ns;
		branch->part.latest_ops += ops;
		branch->part.present |= ops > 0 || waits;
	}
	for (unsigned i = 0; i < entry->caps + entry->floors; i++) {
		const struct fs_meter *meter =
			&table->meters[table->nodes[table->links[entry->first_link + i]].meter];
		struct fs_part *part = meter->part;

		if (part == NULL) {
			continue;
		}
		uint64_t usage = atomic_fetch_and(meter->usage, ~FS_USAGE_HELD);

		part->latest += bb_max(usage / FS_USAGE_UNIT, part->meter_reading) - part->meter_reading;
		part->meter_reading = bb_max(usage / FS_USAGE_UNIT, part->meter_reading);
		part->latest_ops += ops;
		part->present = true;
		part->held |=
			(usage & FS_USAGE_HELD) || (waits && (part->measure == FAIRSHARE_FLOOR ||
							      fs_before(now_ns, fs_load(meter->clock_ns))));
		part->hunger += ops > 0 || waits ? job->leaf->part.whole / job->leaf->part.targets : 0;
	}
}

static struct fairshare_count
sum_up(struct fs_part *part, double elapsed_sec)
{
	double ops = (double)part->latest_ops;
	double memory_sec = part->measure == FAIRSHARE_SHARE ? SHARE_MEMORY_SEC : LIMIT_MEMORY_SEC;
	double smoothing =
		fmin(fmax(fmax(ops, part->ops_per_round) / STEADY_OPS, elapsed_sec / memory_sec), 1);

	smoothing = part->per_sec == 0 ? 1 : smoothing;
	part->per_sec += smoothing * ((double)part->latest / elapsed_sec - part->per_sec);
	part->ops_per_round += smoothing * (ops - part->ops_per_round);
	part->total += part->latest;
	return (struct fairshare_count){
		.key = part->key,
		.total = part->total,
		.per_sec = (float)part->per_sec,
		.latest = (float)part->latest,
		.limit_per_sec = part->measure != FAIRSHARE_SHARE ? (float)part->whole : 0,
		.hunger = part->held ? (float)part->hunger : 0,
		.burst_ms = part->burst_ms,
		.measure = part->measure,
	};
}

/*
 * With no word from the others. A part that was small because the job was elsewhere must not stall it here.
 */
static void
stand_alone(struct fairshare *fs, struct fs_part *part)
{
	part->part = part->measure == FAIRSHARE_SHARE ? 1 : fmax(part->part, 1.0 / fs->cluster.targets);
	rescale(fs, part, part->part);
}

int
fairshare_count(struct fairshare *fs, uint64_t now_ns, struct fairshare_count **counts, size_t *count)
{
	*count = 0;
	*counts = NULL;
	if ((fs->changed && fairshare_refresh(fs, now_ns) != 0) ||
	    (*counts = calloc(HASH_COUNT(fs->forest.branches) + 1, sizeof(**counts))) == NULL) {
		return -ENOMEM;
	}
	uint64_t elapsed_ns = fs->cluster.counted_ns != 0 ? now_ns - fs->cluster.counted_ns : lambda_ns(fs);
	bool unanswered = fs_before(fs->cluster.answered_ns + FS_SILENT_ROUNDS * lambda_ns(fs), now_ns);

	fs->cluster.counted_ns = now_ns;
	FS_EACH(branch, fs->forest.branches) {
		struct fs_part *part = &branch->part;

		part->latest = part->latest_ops = 0;
		part->hunger = 0;
		part->present = part->held = false;
	}
	FS_EACH(job, fs->jobs) {
		count_job(fs_load(&fs->table), job, now_ns);
	}
	FS_EACH(branch, fs->forest.branches) {
		struct fs_part *part = &branch->part;

		if (part->key != 0 && part->present) {
			(*counts)[(*count)++] = sum_up(part, (double)bb_max(elapsed_ns, 1) / BB_NS_PER_SEC);
		} else {
			part->per_sec = part->part = 0;
		}
		if (part->key != 0 && (unanswered || !part->present)) {
			stand_alone(fs, part);
		}
	}
	qsort(*counts, *count, sizeof(**counts), fairshare_compare_keys);
	return 0;
}

/* ---- Taking the answer ---- */

/*
 * Among many targets a node's parts creep towards their ends, so each small step is taken half as far again.
 */
static double
lean(const struct fs_part *part, const struct fairshare_part *given)
{
	if (part->measure != FAIRSHARE_SHARE || part->part == 1 || part->targets != given->targets) {
		return given->part;
	}
	return fmin(given->part * sqrt(fmin(fmax(given->part / part->part, 1 / LEAN_MAX), LEAN_MAX)), 1);
}

void
fairshare_take_parts(struct fairshare *fs, const struct fairshare_part *parts, size_t count, uint64_t now_ns)
{
	fs->cluster.answered_ns = now_ns;
	FS_EACH(branch, count > 0 ? fs->forest.branches : NULL) {
		struct fs_part *part = &branch->part;
		const struct fairshare_part *given =
			part->present
				? bsearch(&part->key, parts, count, sizeof(*parts), fairshare_compare_keys)
				: NULL;

		if (given != NULL && given->part >= 0 && given->part <= 1 && given->boost > 0 &&
		    isfinite(given->boost) && given->targets > 0) {
			double fraction = lean(part, given);

			part->targets = given->targets;
			part->part = fmax(fraction, LEAST_OF_EVEN / given->targets);
			rescale(fs, part, part->part * given->boost);
		}
	}
	fs_publish_if_due(fs, now_ns);
}
