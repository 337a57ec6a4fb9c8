/* Builds a share table from the jobs, the policy and the limits. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "fairshare/control/instance.h"

/* How long a cap or a floor that went unused can be made up for, unless the operator says otherwise. */
#define DEPTH_NS (20 * BB_NS_PER_MS)

/* Lustre's depth, but enough to bridge the gaps between polls. */
#define BUCKET_TOKENS 3
#define BUCKET_MIN_NS (2 * BB_NS_PER_MS)
/* Hard token compensation keeps the tokens that a rule could not use. */
#define REALTIME_DEPTH_NS (10 * BB_NS_PER_SEC)
/* What the policy tbf charges for a request. */
#define TOKEN_NS 1e5
/* The low bits of a meter's role. 0 and 1 are a limit's operations and bytes. */
#define ROLE_BUCKET 2

#define ALL_KINDS ((1U << FAIRSHARE_KINDS) - 1)
#define DATA_KINDS (1U << FAIRSHARE_READ | 1U << FAIRSHARE_WRITE)

struct builder {
	struct fairshare *fs;
	struct fs_table *table;
	uint32_t meter_count;
	uint32_t link_count;
	bool failed;
};

/* Matching reads the rules' text, which is too slow to do for each table. */
static void
match_rules(const struct fairshare *fs, struct fs_job *job)
{
	for (unsigned kind = 0; kind < FAIRSHARE_KINDS && job->rules_edition != fs->rules.edition; kind++) {
		job->rules[kind] =
			tbf_match(&fs->rules, &(struct tbf_subject){job->settings.id, job->claim.uid,
								    job->claim.gid, kind});
	}
	job->rules_edition = fs->rules.edition;
}

static double
job_weight(const struct fairshare *fs, const struct fs_job *job)
{
	switch (fs->policy.basis) {
	case FS_SIZE:
		return (double)fs_job_size(job);
	case FS_PRIORITY:
		return (double)(job->settings.priority ?: 1);
	case FS_GIFT:
		return fs_gift_weight(fs, job);
	case FS_TBF:
		return job->rules[FAIRSHARE_WRITE]->rate;
	default:
		return 1;
	}
}

static bool
plant_job(struct fairshare *fs, struct fs_job *job)
{
	struct fs_branch *branch = &fs->forest.roots[FS_POLICY_ROOT];

	for (unsigned i = 0; i < fs->policy.level_count; i++) {
		const struct fs_label *label = job->labels[fs->policy.levels[i]];

		if ((branch = fs_forest_need(fs, branch, label->serial, 0)) == NULL) {
			return false;
		}
		branch->name = label->settings.name;
		branch->weight = fs_part_weigh(fs, branch, label->settings.weight);
	}
	if ((branch = fs_forest_need(fs, branch, job->serial, 0)) == NULL) {
		return false;
	}
	branch->name = job->settings.id;
	branch->weight = fs_part_weigh(fs, branch, job_weight(fs, job));
	branch->job = job->shared.slot;
	job->leaf = branch;
	for (; job->live && branch->parent != NULL && !branch->live; branch = branch->parent) {
		branch->live = true;
		branch->parent->live_weight += branch->weight;
	}
	return true;
}

/* Normalises each row over its live children, and multiplies the levels' matrices. */
static void
multiply(struct fs_forest *forest)
{
	FS_EACH(branch, forest->branches) {
		if (branch->build == forest->build) {
			branch->value = branch->weight /
					(branch->parent->live_weight + (branch->live ? 0 : branch->weight));
			branch->product = branch->parent->product * branch->value;
		}
	}
}

/* Makes room for one more item in an array that doubles. */
static bool
extend(struct builder *builder, void *array, uint32_t count, size_t item_size)
{
	if ((count & (count - 1)) == 0) {
		void *grown = reallocarray(*(void **)array, count > 0 ? 2 * count : 1, item_size);

		builder->failed |= grown == NULL;
		*(void **)array = grown ?: *(void **)array;
	}
	return !builder->failed;
}

static void
add_meter(struct builder *builder, const struct fs_job *job, struct fs_branch *row, struct fs_meter meter)
{
	struct fairshare *fs = builder->fs;

	builder->failed |= !fs_clocks_reserve(&fs->forest.meter_clocks, row->slot, false);
	if (extend(builder, &builder->table->meters, builder->meter_count, sizeof(meter))) {
		meter.row = row->slot;
		meter.clock_ns = &fs_clock(&fs->forest.meter_clocks, row->slot)->tag;
		if (row->published_weight == 0) {
			fs_store(meter.clock_ns, fs->now_ns);
		}
		/* A rule's rate is for each target, as Lustre's is for each server. */
		if ((row->key.role & ROLE_BUCKET) == 0) {
			fs_part_meter(fs, job, row, &meter);
		}
		row->meter = builder->meter_count++;
		builder->table->meters[row->meter] = meter;
	}
}

/*
 * The jobs of one bucket may pay it for different kinds of request. Such a job has a twin, on the same clock.
 */
static uint32_t
meter_for_kinds(struct builder *builder, uint32_t meter, unsigned kinds)
{
	struct fs_table *table = builder->table;

	if (builder->failed || table->meters[meter].kinds == kinds ||
	    !extend(builder, &table->meters, builder->meter_count, sizeof(*table->meters))) {
		return meter;
	}
	table->meters[builder->meter_count] = table->meters[meter];
	table->meters[builder->meter_count].kinds = kinds;
	return builder->meter_count++;
}

/* Copies `original` under `row`, with its ancestors unless it is to be `alone` there. */
static struct fs_branch *
copy_path(struct fairshare *fs, struct fs_branch *row, const struct fs_branch *original, bool alone)
{
	struct fs_branch *parent =
		alone || original->depth == 1 ? row : copy_path(fs, row, original->parent, false);
	struct fs_branch *copy = parent != NULL ? fs_forest_need(fs, parent, original->key.owner, 0) : NULL;

	if (copy != NULL && copy->children == 0) {
		copy->weight = original->weight;
		parent->live_weight += original->live ? original->weight : 0;
	}
	return copy;
}

/* Puts the job under one of `owner`'s caps or floors. A new `role` gives a new clock, with nothing owed. */
static void
link_job(struct builder *builder, const struct fs_job *job, uint32_t root, uint64_t owner, uint64_t role,
	 struct fs_meter meter)
{
	struct fairshare *fs = builder->fs;
	struct fs_entry *entry = &builder->table->jobs[job->shared.slot];
	struct fs_branch *row = fs_forest_need(fs, &fs->forest.roots[root], owner, role);
	struct fs_branch *leaf =
		copy_path(fs, row, job->leaf, owner == job->serial && (role & ROLE_BUCKET) == 0);

	builder->failed |= leaf == NULL;
	if (leaf == NULL || !extend(builder, &builder->table->links, builder->link_count, sizeof(uint32_t))) {
		return;
	}
	if (row->meter == FS_NONE) {
		add_meter(builder, job, row, meter);
	}
	leaf->job = job->shared.slot;
	leaf->meter = meter_for_kinds(builder, row->meter, meter.kinds);
	builder->table->links[builder->link_count++] = leaf->slot;
	entry->caps += root == FS_CAPS_ROOT;
	entry->floors += root == FS_FLOORS_ROOT;
}

static struct fs_meter
rate_meter(uint64_t per_sec, bool of_bytes, uint64_t depth_ns)
{
	double ns = (double)BB_NS_PER_SEC / (double)per_sec;

	return (struct fs_meter){
		.ns_per_byte = of_bytes ? ns : 0,
		.ns_per_op = of_bytes ? 0 : ns,
		.depth_ns = depth_ns,
		.kinds = of_bytes ? DATA_KINDS : ALL_KINDS,
	};
}

static void
link_caps(struct builder *builder, const struct fs_job *job, uint64_t owner,
	  const struct fairshare_limits *limits)
{
	const uint64_t rates[] = {limits->cap_ios_per_sec, limits->cap_bytes_per_sec};

	for (unsigned of_bytes = 0; of_bytes < 2; of_bytes++) {
		/* The rate is in the role, or a debt run up under a tiny cap would outlast its raising. */
		if (rates[of_bytes] > 0) {
			link_job(builder, job, FS_CAPS_ROOT, owner, rates[of_bytes] << 2 | of_bytes,
				 rate_meter(rates[of_bytes], of_bytes,
					    limits->burst_ms > 0 ? limits->burst_ms * BB_NS_PER_MS
								 : DEPTH_NS));
		}
	}
}

static void
link_floors(struct builder *builder, const struct fs_job *job, uint64_t owner,
	    const struct fairshare_limits *limits, bool bytes_are_claimed)
{
	const struct fs_floors *floors = &builder->fs->floors;
	const uint64_t rates[] = {limits->floor_ios_per_sec, limits->floor_bytes_per_sec};
	const double capacities[] = {floors->capacity_ios_per_sec, floors->capacity_bytes_per_sec};

	for (unsigned of_bytes = 0; of_bytes < 2; of_bytes++) {
		if (rates[of_bytes] > 0) {
			struct fs_meter meter = rate_meter(rates[of_bytes], of_bytes, DEPTH_NS);
			double leeway = of_bytes && bytes_are_claimed ? floors->claim_leeway
								      : floors->operator_leeway;
			/*
			 * Only a change of magnitude restarts the clock: a claimed floor follows the
			 * capacity.
			 */
			uint64_t magnitude = 64 - __builtin_clzll(rates[of_bytes]);

			meter.ns_per_device_ns = capacities[of_bytes] / ((double)rates[of_bytes] * leeway);
			link_job(builder, job, FS_FLOORS_ROOT, owner, magnitude << 2 | of_bytes, meter);
		}
	}
}

/* A rule has a bucket for each job, or if it names only users or groups, for each of those. */
static uint64_t
bucket_owner(const struct tbf_rule *rule, const struct fs_job *job)
{
	if (rule->fields & 1U << TBF_JOBID || !(rule->fields & (1U << TBF_UID | 1U << TBF_GID))) {
		return job->serial;
	}
	return rule->fields & 1U << TBF_UID ? job->claim.uid : job->claim.gid;
}

/* A token bucket that holds requests back is a cap. One that gives them precedence is a floor. */
static void
link_buckets(struct builder *builder, const struct fs_job *job, uint32_t root)
{
	const struct tbf_rule *const *rules = job->rules;
	const struct fairshare *fs = builder->fs;
	bool is_tbf = fs->policy.basis == FS_TBF;

	if (root == FS_FLOORS_ROOT ? !is_tbf : is_tbf && fs->options.tbf_spare) {
		return;
	}
	for (unsigned kind = 0; kind < FAIRSHARE_KINDS; kind++) {
		const struct tbf_rule *rule = rules[kind];
		uint64_t depth_ns = bb_max((BUCKET_TOKENS - 1) * BB_NS_PER_SEC / rule->rate, BUCKET_MIN_NS);
		struct fs_meter meter =
			rate_meter(rule->rate, false, rule->realtime ? REALTIME_DEPTH_NS : depth_ns);

		meter.kinds = 0;
		for (unsigned other = 0; other < FAIRSHARE_KINDS; other++) {
			meter.kinds |= (rules[other] == rule) << other;
		}
		/* The kinds that one rule governs share a bucket, which the first of them links. */
		if (__builtin_ctz(meter.kinds) == (int)kind && (is_tbf || rule != &fs->rules.fallback)) {
			link_job(builder, job, root, bucket_owner(rule, job),
				 rule->serial << 25 | rule->rate << 5 | ROLE_BUCKET, meter);
		}
	}
}

static void
enter_job(struct builder *builder, const struct fs_job *job)
{
	struct fs_entry *entry = &builder->table->jobs[job->shared.slot];
	struct fairshare_limits limits = fs_job_limits(job);

	entry->leaf = job->leaf->slot;
	entry->first_link = builder->link_count;
	entry->tickets = 1 + (uint32_t)(job->leaf->product * 0x1p31);
	/*
	 * The spare goes out in requests, in proportion to the rates. The job's weight is its writes' rate.
	 */
	for (unsigned kind = 0; kind < FAIRSHARE_KINDS && builder->fs->policy.basis == FS_TBF; kind++) {
		entry->token_ns[kind] =
			(uint32_t)fmin(ceil(TOKEN_NS * job->leaf->weight / job->rules[kind]->rate), 1e9);
	}
	link_buckets(builder, job, FS_CAPS_ROOT);
	link_caps(builder, job, job->serial, &limits);
	for (int level = FAIRSHARE_LEVELS - 1; level >= 0; level--) {
		link_caps(builder, job, job->labels[level]->serial, &job->labels[level]->settings.limits);
	}
	link_buckets(builder, job, FS_FLOORS_ROOT);
	link_floors(builder, job, job->serial, &limits, job->granted_bytes_per_sec > 0);
	for (int level = FAIRSHARE_LEVELS - 1; level >= 0; level--) {
		link_floors(builder, job, job->labels[level]->serial, &job->labels[level]->settings.limits,
			    false);
	}
}

static enum fs_discipline
discipline(const struct fairshare *fs)
{
	if (fs->policy.basis == FS_FIFO) {
		return FS_BY_ARRIVAL;
	}
	return fs->options.pick == FAIRSHARE_PICK_RANDOM && fs->policy.basis < FS_FIFO ? FS_BY_DRAW
										       : FS_BY_TAGS;
}

static bool
fill(struct fairshare *fs, struct fs_table *table)
{
	struct builder builder = {.fs = fs, .table = table};

	table->generation = fs->generation + 1;
	table->discipline = discipline(fs);
	table->job_count = fs->job_slots.count;
	table->jobs = calloc(table->job_count + 1, sizeof(*table->jobs));
	if (table->jobs == NULL || fs_floors_grant(fs) != 0) {
		return false;
	}
	fs_forest_begin(&fs->forest);
	FS_EACH(job, fs->jobs) {
		match_rules(fs, job);
		if (!plant_job(fs, job)) {
			return false;
		}
	}
	multiply(&fs->forest);
	FS_EACH(job, fs->jobs) {
		enter_job(&builder, job);
	}
	return !builder.failed && fs_forest_end(fs, table);
}

struct fs_table *
fs_table_build(struct fairshare *fs)
{
	struct fs_table *table = calloc(1, sizeof(*table));

	if (table != NULL && !fill(fs, table)) {
		fs_table_free(table);
		return NULL;
	}
	return table;
}

void
fs_table_free(struct fs_table *table)
{
	free(table->nodes);
	free(table->jobs);
	free(table->meters);
	free(table->links);
	free(table);
}
