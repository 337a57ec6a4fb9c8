/* Keeps the floors within the capacity: the operator's by refusal, and the jobs' own claims by division. */
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "fairshare/control/instance.h"
#include "util/units.h"

/* The rest keeps the jobs with no floor moving. */
#define FLOORS_PART 0.9

struct capacity {
	double bytes_per_sec;
	double ios_per_sec;
	unsigned devices;
};

static struct capacity
capacity_of(const struct fairshare *fs)
{
	struct capacity sum = {0};

	for (const struct fs_device *device = fs->devices; device != NULL; device = device->next) {
		sum.bytes_per_sec += device->calibration.capacity_bytes_per_sec;
		sum.ios_per_sec += device->calibration.capacity_ios_per_sec;
		sum.devices++;
	}
	return sum;
}

/* Of all the targets together. */
static struct capacity
whole_capacity_of(const struct fairshare *fs)
{
	struct capacity capacity = capacity_of(fs);
	double ratio = fs->cluster.targets > 0 ? fs->cluster.capacity_ratio : 1;

	return (struct capacity){capacity.bytes_per_sec * ratio, capacity.ios_per_sec * ratio,
				 capacity.devices};
}

static double
part_of(struct capacity capacity, uint64_t bytes_per_sec, uint64_t ios_per_sec)
{
	return capacity.devices == 0 ? 0
				     : (double)bytes_per_sec / capacity.bytes_per_sec +
					       (double)ios_per_sec / capacity.ios_per_sec;
}

int
fs_floors_check(const struct fairshare *fs, const char *subject, const struct fairshare_limits *old,
		const struct fairshare_limits *limits, struct bb_error *error)
{
	if (limits->floor_bytes_per_sec > (limits->cap_bytes_per_sec ?: UINT64_MAX)) {
		return bb_fail(error, -EINVAL,
			       "%s: floor_bytes_per_sec (%s/s) is above cap_bytes_per_sec (%s/s); change one "
			       "of them",
			       subject, bb_format_size(limits->floor_bytes_per_sec).text,
			       bb_format_size(limits->cap_bytes_per_sec).text);
	}
	if (limits->floor_ios_per_sec > (limits->cap_ios_per_sec ?: UINT64_MAX)) {
		return bb_fail(error, -EINVAL,
			       "%s: floor_ios_per_sec (%" PRIu64 ") is above cap_ios_per_sec (%" PRIu64
			       "); change one of them",
			       subject, limits->floor_ios_per_sec, limits->cap_ios_per_sec);
	}
	struct capacity capacity = whole_capacity_of(fs);
	double asked = part_of(capacity, limits->floor_bytes_per_sec, limits->floor_ios_per_sec);
	double left = FLOORS_PART - part_of(capacity, fs->floors.bytes_per_sec - old->floor_bytes_per_sec,
					    fs->floors.ios_per_sec - old->floor_ios_per_sec);

	/* When the capacity has fallen, a floor can still be kept or lowered. */
	if (fs->cluster.trusts_floors ||
	    asked <= fmax(left, part_of(capacity, old->floor_bytes_per_sec, old->floor_ios_per_sec))) {
		return 0;
	}
	return bb_fail(
		error, -ENOSPC,
		"%s: the floor cannot be met: of a capacity of %s/s, %s/s (or %.0f operations/s) is left for "
		"floors; ask for less, or lower another floor",
		subject, bb_format_size((uint64_t)capacity.bytes_per_sec).text,
		bb_format_size((uint64_t)(fmax(left, 0) * capacity.bytes_per_sec)).text,
		fmax(left, 0) * capacity.ios_per_sec);
}

int
fairshare_check_floors(const struct fairshare *fs, struct bb_error *error)
{
	struct capacity capacity = whole_capacity_of(fs);
	double part = part_of(capacity, fs->floors.bytes_per_sec, fs->floors.ios_per_sec);

	if (part <= FLOORS_PART) {
		return 0;
	}
	return bb_fail(
		error, -ENOSPC,
		"the floors cannot be met: they come to %.0f %% of a capacity of %s/s, and may take %.0f %%; "
		"each gets %.0f %% of what it asks until some are lowered",
		100 * part, bb_format_size((uint64_t)capacity.bytes_per_sec).text, 100 * FLOORS_PART,
		100 * FLOORS_PART / part);
}

void
fs_floors_replace(struct fairshare *fs, struct fairshare_limits *old, const struct fairshare_limits *limits)
{
	fs->floors.bytes_per_sec += limits->floor_bytes_per_sec - old->floor_bytes_per_sec;
	fs->floors.ios_per_sec += limits->floor_ios_per_sec - old->floor_ios_per_sec;
	*old = *limits;
}

/* A job that claims a floor, or a user's run of such jobs. */
struct claimant {
	uint64_t user;
	double bytes_per_sec;
	struct fs_job *job;
	struct claimant *jobs;
	size_t job_count;
};

static int
compare_claimants(const void *left, const void *right)
{
	const struct claimant *a = left;
	const struct claimant *b = right;

	if (a->user != b->user) {
		return a->user < b->user ? -1 : 1;
	}
	return (a->bytes_per_sec > b->bytes_per_sec) - (a->bytes_per_sec < b->bytes_per_sec);
}

/*
 * Cuts claims, which are in rising order, to equal parts of the pool. What one does not need goes to the
 * rest.
 */
static void
divide(struct claimant *claimants, size_t count, double pool)
{
	for (size_t i = 0; i < count; i++) {
		claimants[i].bytes_per_sec = fmin(claimants[i].bytes_per_sec, pool / (double)(count - i));
		pool -= claimants[i].bytes_per_sec;
	}
}

/* `users` has room for one for each job. Returns the sum of what was granted. */
static double
divide_by_user(struct claimant *jobs, size_t count, struct claimant *users, double pool)
{
	size_t user_count = 0;
	double granted = 0;

	qsort(jobs, count, sizeof(*jobs), compare_claimants);
	for (size_t i = 0; i < count; i++) {
		if (i == 0 || jobs[i].user != jobs[i - 1].user) {
			users[user_count++] = (struct claimant){.jobs = &jobs[i]};
		}
		users[user_count - 1].bytes_per_sec += jobs[i].bytes_per_sec;
		users[user_count - 1].job_count++;
	}
	qsort(users, user_count, sizeof(*users), compare_claimants);
	divide(users, user_count, pool);
	for (size_t i = 0; i < user_count; i++) {
		divide(users[i].jobs, users[i].job_count, users[i].bytes_per_sec);
		granted += users[i].bytes_per_sec;
	}
	for (size_t i = 0; i < count; i++) {
		jobs[i].job->granted_bytes_per_sec = (uint64_t)llround(jobs[i].bytes_per_sec);
	}
	return granted;
}

static uint64_t
claim_of(const struct fs_job *job)
{
	const struct fairshare_limits *limits = &job->settings.limits;

	return job->clients == 0 || limits->floor_bytes_per_sec > 0
		       ? 0
		       : bb_min(job->claim.bandwidth_bytes_per_sec, limits->cap_bytes_per_sec ?: UINT64_MAX);
}

static int
grant_claims(struct fairshare *fs, double pool, double *granted)
{
	size_t count = 0;

	*granted = 0;
	FS_EACH(job, fs->jobs) {
		job->granted_bytes_per_sec = 0;
		count += claim_of(job) > 0;
	}
	fs->floors.any = count > 0 || fs->floors.bytes_per_sec > 0 || fs->floors.ios_per_sec > 0;
	if (count == 0) {
		return 0;
	}
	struct claimant *claimants = calloc(2 * count, sizeof(*claimants));

	if (claimants == NULL) {
		return -ENOMEM;
	}
	count = 0;
	FS_EACH(job, fs->jobs) {
		if (claim_of(job) > 0) {
			claimants[count++] = (struct claimant){.user = job->labels[FAIRSHARE_USER]->serial,
							       .bytes_per_sec = (double)claim_of(job),
							       .job = job};
		}
	}
	*granted = divide_by_user(claimants, count, claimants + count, pool);
	free(claimants);
	return 0;
}

int
fs_floors_grant(struct fairshare *fs)
{
	struct fs_floors *floors = &fs->floors;
	struct capacity capacity = whole_capacity_of(fs);
	double operator_part = part_of(capacity, floors->bytes_per_sec, floors->ios_per_sec);
	double pool_part =
		fmin((double)fs->options.claim_percent / 100, fmax(FLOORS_PART - operator_part, 0));
	double granted;
	int rc = grant_claims(fs, pool_part * capacity.bytes_per_sec, &granted);
	double claimed_part = part_of(capacity, (uint64_t)granted, 0);

	/* What is granted is the cluster's. The device time that it may take is this target's. */
	if (fs->cluster.targets > 0) {
		struct fs_local_floors local = fs_parts_sum_floors(fs);

		capacity = capacity_of(fs);
		operator_part = part_of(capacity, local.bytes_per_sec, local.ios_per_sec);
		claimed_part = part_of(capacity, local.claimed_bytes_per_sec, 0);
		pool_part = fmin(pool_part, fmax(FLOORS_PART - operator_part, pool_part / 10));
	}
	floors->capacity_bytes_per_sec = capacity.bytes_per_sec;
	floors->capacity_ios_per_sec = capacity.ios_per_sec;
	floors->claim_leeway = claimed_part > 0 ? capacity.devices * pool_part / claimed_part : 1;
	floors->operator_leeway =
		operator_part > 0
			? capacity.devices * (FLOORS_PART - fmin(claimed_part, pool_part)) / operator_part
			: 1;
	return rc;
}

bool
fs_floors_are_stale(const struct fairshare *fs)
{
	const struct fs_floors *floors = &fs->floors;

	if (!floors->any) {
		return false;
	}
	struct capacity now = capacity_of(fs);

	return fabs(now.bytes_per_sec - floors->capacity_bytes_per_sec) > 0.01 * now.bytes_per_sec ||
	       fabs(now.ios_per_sec - floors->capacity_ios_per_sec) > 0.05 * now.ios_per_sec;
}
