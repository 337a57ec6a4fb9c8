/* The jobs, and the users, groups and accounts that label them. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fairshare/control/instance.h"
#include "util/units.h"

#define LATENCY_HALF_LIFE_NS (5 * BB_NS_PER_SEC)
#define LATENCY_AGING_OPS 1000
#define LABELS_MAX (2 * FAIRSHARE_JOBS_MAX)

typedef char fs_name[FAIRSHARE_NAME_MAX + 1];

static void
copy_name(fs_name to, const char *from)
{
	snprintf(to, sizeof(fs_name), "%s", from);
}

static int
no_memory(struct bb_error *error)
{
	return bb_fail(error, -ENOMEM, "the scheduler is out of memory; free some, or delete unused jobs");
}

/* ---- Labels ---- */

static struct fs_label *
find_label(const struct fairshare *fs, enum fairshare_level level, const char *name)
{
	struct fs_label *label;

	HASH_FIND_STR(fs->labels[level], name, label);
	return label;
}

static struct fs_label *
need_label(struct fairshare *fs, enum fairshare_level level, const char *name)
{
	struct fs_label *label = find_label(fs, level, name);

	if (label != NULL || (label = calloc(1, sizeof(*label))) == NULL) {
		return label;
	}
	fairshare_get_label(fs, level, name, &label->settings);
	label->serial = ++fs->serial;
	HASH_ADD_STR(fs->labels[level], settings.name, label);
	if (label->hh.tbl == NULL) {
		free(label);
		return NULL;
	}
	return label;
}

static bool
has_settings(const struct fs_label *label)
{
	static const struct fairshare_limits none;

	return label->settings.weight != 1 || memcmp(&label->settings.limits, &none, sizeof(none)) != 0;
}

static void
drop_if_unused(struct fairshare *fs, struct fs_label *label)
{
	if (label->jobs == 0 && !has_settings(label)) {
		HASH_DEL(fs->labels[label->settings.level], label);
		free(label);
	}
}

static void
let_go(struct fairshare *fs, struct fs_label *labels[FAIRSHARE_LEVELS])
{
	for (int level = 0; level < FAIRSHARE_LEVELS && labels[level] != NULL; level++) {
		labels[level]->jobs--;
		drop_if_unused(fs, labels[level]);
	}
}

void
fairshare_get_label(const struct fairshare *fs, enum fairshare_level level, const char *name,
		    struct fairshare_label_settings *settings)
{
	const struct fs_label *label = find_label(fs, level, name);

	*settings = label != NULL ? label->settings
				  : (struct fairshare_label_settings){.level = level, .weight = 1};
	copy_name(settings->name, name);
}

int
fairshare_set_label(struct fairshare *fs, const struct fairshare_label_settings *settings,
		    struct bb_error *error)
{
	char subject[sizeof(fs_name) + 16];

	snprintf(subject, sizeof(subject), "%s '%s'", fairshare_level_names[settings->level], settings->name);
	if (!(settings->weight >= FAIRSHARE_WEIGHT_MIN && settings->weight <= FAIRSHARE_WEIGHT_MAX)) {
		return bb_fail(error, -EINVAL, "%s: weight %g is out of range; give one from %g to %d",
			       subject, settings->weight, FAIRSHARE_WEIGHT_MIN, FAIRSHARE_WEIGHT_MAX);
	}
	if (HASH_COUNT(fs->labels[settings->level]) >= LABELS_MAX &&
	    find_label(fs, settings->level, settings->name) == NULL) {
		return bb_fail(error, -ENOSPC,
			       "%s: that level has %d names already; clear the settings of some", subject,
			       LABELS_MAX);
	}
	struct fs_label *label = need_label(fs, settings->level, settings->name);

	if (label == NULL) {
		return no_memory(error);
	}
	int rc = fs_floors_check(fs, subject, &label->settings.limits, &settings->limits, error);

	if (rc == 0) {
		fs_floors_replace(fs, &label->settings.limits, &settings->limits);
		label->settings.weight = settings->weight;
		fs->changed = true;
	}
	drop_if_unused(fs, label);
	return rc;
}

void
fairshare_each_label(const struct fairshare *fs,
		     void (*visit)(void *context, const struct fairshare_label_settings *settings),
		     void *context)
{
	for (int level = 0; level < FAIRSHARE_LEVELS; level++) {
		FS_EACH(label, fs->labels[level]) {
			if (has_settings(label)) {
				visit(context, &label->settings);
			}
		}
	}
}

/* ---- Jobs ---- */

static struct fs_job *
find_job(const struct fairshare *fs, const char *id)
{
	struct fs_job *job;

	HASH_FIND_STR(fs->jobs, id, job);
	return job;
}

static struct fairshare_job_settings
default_settings(const char *id)
{
	struct fairshare_job_settings settings = {.owner_uid = FAIRSHARE_NO_UID};

	copy_name(settings.id, id);
	return settings;
}

/* Gives the job the operator's labels, or where there is none, the claimed one. All change, or none does. */
static bool
relabel(struct fairshare *fs, struct fs_job *job, const fs_name *set, const fs_name *claimed)
{
	struct fs_label *labels[FAIRSHARE_LEVELS] = {NULL};

	for (int level = 0; level < FAIRSHARE_LEVELS; level++) {
		labels[level] = need_label(fs, level, set[level][0] != '\0' ? set[level] : claimed[level]);
		if (labels[level] == NULL) {
			let_go(fs, labels);
			return false;
		}
		labels[level]->jobs++;
	}
	fs->changed |= memcmp(job->labels, labels, sizeof(labels)) != 0;
	let_go(fs, job->labels);
	memcpy(job->labels, labels, sizeof(labels));
	return true;
}

static void
forget_job(struct fairshare *fs, struct fs_job *job)
{
	fs->job_cursor = fs->job_cursor == job ? job->hh.next : fs->job_cursor;
	HASH_DEL(fs->jobs, job);
	let_go(fs, job->labels);
	fs_slots_give(&fs->job_slots, job->shared.slot, fs->generation + 1);
	fs->changed = true;
	free(job);
}

static void
tell_of_end(const struct fairshare *fs, const struct fs_job *job)
{
	struct fairshare_job_report report;

	if (fs->job_ended != NULL) {
		fairshare_report_job(fs, &job->shared, &report);
		fs->job_ended(fs->job_ended_context, &report);
	}
}

/* A new job has no labels yet. The caller gives it some, or forgets it. */
static int
need_job(struct fairshare *fs, const char *id, struct fs_job **found, struct bb_error *error)
{
	if ((*found = find_job(fs, id)) != NULL) {
		return 0;
	}
	if (HASH_COUNT(fs->jobs) >= FAIRSHARE_JOBS_MAX) {
		return bb_fail(
			error, -ENOSPC,
			"job '%s': the target lists %d jobs, which is its limit; delete some, or wait for "
			"finished ones to time out",
			id, FAIRSHARE_JOBS_MAX);
	}
	struct fs_job *job = aligned_alloc(FS_CACHE_LINE, sizeof(*job));
	uint32_t slot = job != NULL ? fs_slots_take(&fs->job_slots, fs->oldest_generation) : FS_NONE;

	if (slot == FS_NONE) {
		free(job);
		return no_memory(error);
	}
	*job = (struct fs_job){.shared.slot = slot};
	job->settings = default_settings(id);
	job->claim.uid = job->claim.gid = FAIRSHARE_NO_UID;
	job->serial = ++fs->serial;
	HASH_ADD_STR(fs->jobs, settings.id, job);
	if (job->hh.tbl == NULL) {
		fs_slots_give(&fs->job_slots, job->shared.slot, fs->generation + 1);
		free(job);
		return no_memory(error);
	}
	*found = job;
	return 0;
}

static int
fail_to_label(struct fairshare *fs, struct fs_job *job, struct bb_error *error)
{
	if (job->labels[0] == NULL) {
		forget_job(fs, job);
	}
	return no_memory(error);
}

uint64_t
fs_job_size(const struct fs_job *job)
{
	return bb_min(job->settings.size ?: job->claim.size ?: 1, FAIRSHARE_WEIGHT_MAX);
}

struct fairshare_limits
fs_job_limits(const struct fs_job *job)
{
	struct fairshare_limits limits = job->settings.limits;

	limits.floor_bytes_per_sec = limits.floor_bytes_per_sec ?: job->granted_bytes_per_sec;
	if (limits.cap_bytes_per_sec == 0 && job->claim.bandwidth_bytes_per_sec > 0) {
		limits.cap_bytes_per_sec =
			bb_max(job->claim.bandwidth_bytes_per_sec, limits.floor_bytes_per_sec);
	}
	return limits;
}

void
fairshare_get_job(const struct fairshare *fs, const char *id, struct fairshare_job_settings *settings)
{
	const struct fs_job *job = find_job(fs, id);

	*settings = job != NULL ? job->settings : default_settings(id);
}

int
fairshare_set_job(struct fairshare *fs, const struct fairshare_job_settings *settings, struct bb_error *error)
{
	struct fairshare_job_settings old;
	char subject[sizeof(fs_name) + 16];
	struct fs_job *job;

	fairshare_get_job(fs, settings->id, &old);
	snprintf(subject, sizeof(subject), "job '%s'", settings->id);

	int rc = fs_floors_check(fs, subject, &old.limits, &settings->limits, error)
			 ?: need_job(fs, settings->id, &job, error);

	if (rc != 0) {
		return rc;
	}
	if (!relabel(fs, job, settings->labels, job->claim.labels)) {
		return fail_to_label(fs, job, error);
	}
	fs_floors_replace(fs, &job->settings.limits, &settings->limits);
	job->settings = *settings;
	job->registered = true;
	fs->changed = true;
	return 0;
}

int
fairshare_delete_job(struct fairshare *fs, const char *id, struct bb_error *error)
{
	struct fairshare_job_settings none = default_settings(id);
	struct fs_job *job = find_job(fs, id);

	if (job == NULL) {
		return bb_fail(error, -ENOENT, "there is no job '%s'; fairshare_get_jobs lists them", id);
	}
	if (job->clients == 0) {
		tell_of_end(fs, job);
	}
	if (job->clients > 0 && !relabel(fs, job, none.labels, job->claim.labels)) {
		return no_memory(error);
	}
	fs_floors_replace(fs, &job->settings.limits, &none.limits);
	job->settings = none;
	job->registered = false;
	fs->changed = true;
	if (job->clients == 0) {
		forget_job(fs, job);
	}
	return 0;
}

bool
fairshare_is_pooled(const struct fairshare *fs, const char *id)
{
	const struct fs_job *job = find_job(fs, id);

	return fs->options.pool_unregistered && (job == NULL || !job->registered);
}

/*
 * The first client's word holds while the job has clients, except that its own user can revise the numbers.
 */
static bool
take_claim(struct fairshare *fs, struct fs_job *job, const struct fairshare_claim *claim)
{
	uint64_t size = job->claim.size;
	uint64_t bandwidth = job->claim.bandwidth_bytes_per_sec;

	if (job->clients == 0) {
		fs_name labels[FAIRSHARE_LEVELS];

		copy_name(labels[FAIRSHARE_GROUP], claim->group ?: "");
		copy_name(labels[FAIRSHARE_ACCOUNT], claim->account ?: "");
		copy_name(labels[FAIRSHARE_USER], claim->user ?: "");
		if (!relabel(fs, job, job->settings.labels, labels)) {
			return false;
		}
		memcpy(job->claim.labels, labels, sizeof(labels));
		if (job->claim.uid != claim->uid || job->claim.gid != claim->gid) {
			job->rules_edition = 0;
			fs->changed = true;
		}
		job->claim.uid = claim->uid;
		job->claim.gid = claim->gid;
		job->claim.size = job->claim.bandwidth_bytes_per_sec = 0;
	}
	if (claim->uid == job->claim.uid) {
		job->claim.size = claim->size ?: job->claim.size;
		job->claim.bandwidth_bytes_per_sec =
			bb_min(claim->bandwidth_bytes_per_sec, FAIRSHARE_RATE_MAX)
				?: job->claim.bandwidth_bytes_per_sec;
	}
	fs->changed |= job->claim.size != size || job->claim.bandwidth_bytes_per_sec != bandwidth;
	return true;
}

static void
explain_grant(struct fairshare *fs, const struct fs_job *job, const struct fairshare_claim *claim,
	      struct bb_error *message)
{
	uint64_t asked = claim->bandwidth_bytes_per_sec;

	if (asked > 0 && claim->uid != job->claim.uid) {
		bb_error_set(message,
			     "job '%s' is being run by uid %" PRIu32
			     ", who alone can ask for bandwidth for it",
			     job->settings.id, job->claim.uid);
		return;
	}
	if (asked == 0 || fs_floors_grant(fs) != 0) {
		return;
	}
	struct fairshare_limits limits = fs_job_limits(job);

	fs->changed = true;
	if (limits.floor_bytes_per_sec < asked) {
		bb_error_set(message,
			     "job '%s' asked for %s/s, but is guaranteed %s/s and capped at %s/s: %s",
			     job->settings.id, bb_format_size(asked).text,
			     bb_format_size(limits.floor_bytes_per_sec).text,
			     bb_format_size(limits.cap_bytes_per_sec).text,
			     job->settings.limits.floor_bytes_per_sec > 0 ||
					     limits.floor_bytes_per_sec == limits.cap_bytes_per_sec
				     ? "the operator has set its limits"
				     : "that is its part of what jobs may claim; an operator can set a "
				       "higher floor");
	}
}

static void
update_liveness(struct fairshare *fs, struct fs_job *job, uint64_t now_ns)
{
	bool live = job->clients > 0 && (fs_before(now_ns, fs_load(&job->shared.seen_ns) + FS_SILENCE_NS) ||
					 fs_total(&job->shared, queued) > 0);

	fs->changed |= job->live != live;
	job->live = live;
}

/* A finished job's id may be reused by someone else, who must not inherit its account. */
static void
end_if_anothers(struct fairshare *fs, const struct fairshare_claim *claim)
{
	struct fs_job *job = find_job(fs, claim->id);

	if (job != NULL && job->clients == 0 && !job->registered && job->claim.uid != claim->uid) {
		tell_of_end(fs, job);
		forget_job(fs, job);
	}
}

int
fairshare_job_join(struct fairshare *fs, const struct fairshare_claim *claim, uint64_t now_ns,
		   struct fairshare_job **joined, struct bb_error *message)
{
	size_t id_length = strnlen(claim->id, sizeof(fs_name));
	struct fs_job *job;

	if (id_length == 0 || id_length > FAIRSHARE_NAME_MAX) {
		return bb_fail(message, -EINVAL, "the job id is empty or too long; give one of 1 to %d bytes",
			       FAIRSHARE_NAME_MAX);
	}
	end_if_anothers(fs, claim);

	int rc = need_job(fs, claim->id, &job, message);

	if (rc != 0) {
		return rc;
	}
	if (job->settings.owner_uid != FAIRSHARE_NO_UID && job->settings.owner_uid != claim->uid) {
		return bb_fail(message, -EPERM,
			       "job '%s' belongs to uid %" PRIu64 ", not to uid %" PRIu32
			       "; use your own job's id",
			       claim->id, job->settings.owner_uid, claim->uid);
	}
	if (!take_claim(fs, job, claim)) {
		return fail_to_label(fs, job, message);
	}
	job->clients++;
	job->joined_ns = job->joined_ns ?: now_ns;
	fs_store(&job->shared.seen_ns, now_ns);
	update_liveness(fs, job, now_ns);
	bb_error_set(message, "%s", "");
	explain_grant(fs, job, claim, message);
	fs_publish_if_due(fs, now_ns);
	*joined = &job->shared;
	return 0;
}

void
fairshare_job_leave(struct fairshare *fs, struct fairshare_job *shared, uint64_t now_ns)
{
	struct fs_job *job = BB_CONTAINER_OF(shared, struct fs_job, shared);

	job->clients--;
	job->left_ns = now_ns;
	fs->changed |= job->clients == 0;
	update_liveness(fs, job, now_ns);
}

/* Only while the job is busy, so that a finished job keeps its last figures. */
static void
age_latencies(struct fs_job *job, uint64_t now_ns)
{
	uint64_t ops = fs_pieces_served(job);

	if (now_ns - job->aged_ns < LATENCY_HALF_LIFE_NS || ops - job->aged_ops < LATENCY_AGING_OPS) {
		return;
	}
	job->aged_ns = now_ns;
	job->aged_ops = ops;
	for (unsigned i = 0; i < FS_LATENCY_BUCKETS; i++) {
		uint32_t count = fs_recent_latencies(job, i);

		job->aged_latencies[i] += count - count / 2;
	}
}

void
fs_registry_age(struct fairshare *fs, unsigned count, uint64_t now_ns)
{
	for (; count > 0 && fs->jobs != NULL; count--) {
		struct fs_job *job = fs->job_cursor ?: fs->jobs;

		fs->job_cursor = job->hh.next;
		update_liveness(fs, job, now_ns);
		age_latencies(job, now_ns);
		if (job->clients == 0 && !job->registered &&
		    fs_before(job->left_ns + fs->options.job_timeout_sec * BB_NS_PER_SEC, now_ns)) {
			tell_of_end(fs, job);
			forget_job(fs, job);
		}
	}
}

void
fs_registry_destroy(struct fairshare *fs)
{
	while (fs->jobs != NULL) {
		forget_job(fs, fs->jobs);
	}
	for (int level = 0; level < FAIRSHARE_LEVELS; level++) {
		struct fs_label *label = fs->labels[level];

		HASH_CLEAR(hh, fs->labels[level]);
		for (struct fs_label *next; label != NULL; label = next) {
			next = label->hh.next;
			free(label);
		}
	}
	fs_slots_destroy(&fs->job_slots);
}
