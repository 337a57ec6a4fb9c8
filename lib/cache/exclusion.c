#include "cache/exclusion.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cache/state/node.h"
#include "cluster/job.h"
#include "proto/stage.h"
#include "rpc/call.h"
#include "store/private.h"

#define KEEP_ANSWER_NS (30 * BB_NS_PER_SEC)
#define PEER_TIMEOUT_NS (5 * BB_NS_PER_SEC)

struct candidate {
	struct exclusion *exclusion;
	TAILQ_ENTRY(candidate) link;
	/* It is not freed in the first two states, in which a fiber has it. */
	enum {
		SURVEYING,
		ASKING,
		GRANTED,
		REFUSED
	} state;
	struct timer expiry; /* of its answer, in case the client does not come back for that */
	uint64_t top;
	uint32_t top_gid;
	bool read_only;
	struct cache_record record;
	struct backing_survey survey;
	char rival[BB_CACHE_RIVAL_MAX];
	struct request_list waiters;
};

struct exclusion {
	struct caches *caches;
	TAILQ_HEAD(, candidate) candidates;
	struct background_job job;
	bool has_news; /* for the other targets */
	bool has_told; /* them of any cache, since the start */
};

struct exclusion *
exclusion_create(struct caches *caches)
{
	struct exclusion *exclusion = calloc(1, sizeof(*exclusion));

	if (exclusion != NULL) {
		exclusion->caches = caches;
		TAILQ_INIT(&exclusion->candidates);
	}
	return exclusion;
}

void
exclusion_stop(struct exclusion *exclusion)
{
	struct candidate *candidate;

	TAILQ_FOREACH(candidate, &exclusion->candidates, link) {
		timer_cancel(exclusion->caches->env, &candidate->expiry);
	}
}

void
exclusion_destroy(struct exclusion *exclusion)
{
	for (struct candidate *candidate = TAILQ_FIRST(&exclusion->candidates), *next; candidate != NULL;
	     candidate = next) {
		next = TAILQ_NEXT(candidate, link);
		free(candidate);
	}
	free(exclusion);
}

void
exclusion_announce(struct exclusion *exclusion)
{
	exclusion->has_news = true;
	worker_wake(&exclusion->job.worker);
}

/* ---- This target's caches ---- */

static void
describe(const struct caches *caches, uint64_t top, const char *path, char text[BB_CACHE_RIVAL_MAX])
{
	uint32_t self = cluster_self(caches->cluster);
	char directory[BBFS_PATH_MAX] = "";

	bbfs_path_of(caches->fs, top, directory);
	snprintf(text, BB_CACHE_RIVAL_MAX, "%s, of %s%s%s", directory, path, self != 0 ? ", on " : "",
		 self != 0 ? cluster_find(caches->cluster, self)->name : "");
}

static bool
is_in_race(const struct candidate *candidate)
{
	return !candidate->read_only && (candidate->state == ASKING || candidate->state == GRANTED) &&
	       candidate->rival[0] == '\0';
}

/* If `winner` is a text, the candidates that are still asking lose to it, and are no rivals. */
static bool
find_rival(struct caches *caches, const char *path, const char *winner, char rival[BB_CACHE_RIVAL_MAX])
{
	struct candidate *candidate;
	const struct cache *cache;

	TAILQ_FOREACH(cache, &caches->all, link) {
		if (!cache->read_only && backing_paths_overlap(path, cache->real_path)) {
			describe(caches, cache->top->ino, cache->real_path, rival);
			return true;
		}
	}
	TAILQ_FOREACH(candidate, &caches->exclusion->candidates, link) {
		if (!is_in_race(candidate) || !backing_paths_overlap(path, candidate->survey.path)) {
			continue;
		}
		if (winner == NULL || candidate->state == GRANTED) {
			describe(caches, candidate->top, candidate->survey.path, rival);
			return true;
		}
		snprintf(candidate->rival, sizeof(candidate->rival), "%s", winner);
	}
	return false;
}

/* ---- Lists of caches: see BB_OP_CACHES ---- */

struct list {
	size_t size;
	char bytes[BB_CACHES_BYTES_MAX];
};

/* Those that do not fit are in others' way only while this target is up. */
static void
list_add(struct caches *caches, struct list *list, uint64_t top, const char *path)
{
	char text[BB_CACHE_RIVAL_MAX];

	describe(caches, top, path, text);
	if (strlen(path) + strlen(text) + 2 <= sizeof(list->bytes) - list->size) {
		list->size = stpcpy(stpcpy(list->bytes + list->size, path) + 1, text) + 1 - list->bytes;
	}
}

/* This target's writable caches, those that it is about to make, and `asking` unless that is NULL. */
static void
list_own(struct caches *caches, const struct candidate *asking, struct list *list)
{
	const struct candidate *candidate;
	const struct cache *cache;

	list->bytes[0] = BB_CACHES_FORMAT;
	list->size = 1;
	if (asking != NULL) {
		list_add(caches, list, asking->top, asking->survey.path);
	}
	TAILQ_FOREACH(candidate, &caches->exclusion->candidates, link) {
		if (candidate->state == GRANTED && is_in_race(candidate)) {
			list_add(caches, list, candidate->top, candidate->survey.path);
		}
	}
	TAILQ_FOREACH(cache, &caches->all, link) {
		if (!cache->read_only) {
			list_add(caches, list, cache->top->ino, cache->real_path);
		}
	}
}

static bool
list_is_understood(const char *bytes, size_t size)
{
	return size > 0 && bytes[0] == BB_CACHES_FORMAT && bytes[size - 1] == '\0';
}

/* The text of the first cache that overlaps the path, or NULL. */
static const char *
list_find(const char *bytes, size_t size, const char *path)
{
	const char *end = bytes + size;

	if (!list_is_understood(bytes, size)) {
		return NULL;
	}
	for (const char *at = bytes + 1, *text; at < end && (text = at + strlen(at) + 1) < end;
	     at = text + strlen(text) + 1) {
		if (backing_paths_overlap(path, at)) {
			return text;
		}
	}
	return NULL;
}

struct list_name {
	char text[32];
};

static struct list_name
list_name(uint32_t shard)
{
	struct list_name name;

	snprintf(name.text, sizeof(name.text), "cache.peer.%08" PRIx32, shard);
	return name;
}

int
op_caches(struct caches *caches, struct call *call)
{
	const struct bb_payload *payload = &call->request->payload;
	const char *path = payload->strings[0];
	uint32_t shard = call->wire->arg.uid;

	if (!call->session->peer || cluster_self(caches->cluster) == 0) {
		return -EPERM;
	}
	int rc = bbfs_set_private(call->fs, BBFS_ROOT, list_name(shard).text,
				  payload->data_bytes > 1 ? payload->data : NULL, payload->data_bytes);

	if (rc == -EAGAIN || path[0] == '\0') {
		return rc;
	}
	const char *winner = shard < cluster_self(caches->cluster)
				     ? list_find(payload->data, payload->data_bytes, path)
				     : NULL;

	if (find_rival(caches, path, winner, call->result)) {
		request_set_result(call->request, strlen(call->result) + 1);
	}
	return 0;
}

/* ---- A candidate's life ---- */

static struct candidate *
find_candidate(struct exclusion *exclusion, uint64_t top)
{
	struct candidate *candidate;

	TAILQ_FOREACH(candidate, &exclusion->candidates, link) {
		if (candidate->top == top) {
			break;
		}
	}
	return candidate;
}

/* If it was granted and did not become a cache, the other targets still have it in their lists. */
static void
forget(struct candidate *candidate)
{
	struct exclusion *exclusion = candidate->exclusion;

	if (is_in_race(candidate) && node_find(exclusion->caches, candidate->top) == NULL) {
		exclusion_announce(exclusion);
	}
	timer_cancel(exclusion->caches->env, &candidate->expiry);
	TAILQ_REMOVE(&exclusion->candidates, candidate, link);
	free(candidate);
}

static void
on_expired(struct timer *timer)
{
	forget(BB_CONTAINER_OF(timer, struct candidate, expiry));
}

static void
answer(struct candidate *candidate, int status)
{
	struct env *env = candidate->exclusion->caches->env;

	if (status == 0 && candidate->rival[0] != '\0') {
		status = -EADDRINUSE;
	}
	if (status != 0 && candidate->state == ASKING) {
		exclusion_announce(candidate->exclusion);
	}
	candidate->state = status == 0 ? GRANTED : REFUSED;
	if (TAILQ_EMPTY(&candidate->waiters)) {
		forget(candidate);
		return;
	}
	timer_set(env, &candidate->expiry, env->now_ns + KEEP_ANSWER_NS, on_expired);
	wait_queue_wake_all(&candidate->waiters, status);
}

/* On a thread of the pump. */
static int
survey(void *argument)
{
	struct candidate *candidate = argument;
	const struct backing *backing = candidate->exclusion->caches->backing;
	int fd = backing_open(backing, backing_below(backing, candidate->record.path), O_RDONLY | O_DIRECTORY,
			      0);

	if (fd < 0) {
		return fd;
	}
	int rc = backing_survey(fd, candidate->top_gid, &candidate->survey);

	close(fd);
	return rc;
}

/* On a fiber of its own, so that a directory which hangs holds up no other candidate. */
static void
check_locally(void *argument)
{
	struct candidate *candidate = argument;
	struct caches *caches = candidate->exclusion->caches;
	const struct backing_user user = cache_user(&candidate->record);
	int rc = pump_call(caches->pump, &user, survey, candidate);

	if (rc != 0 || candidate->read_only ||
	    find_rival(caches, candidate->survey.path, NULL, candidate->rival) ||
	    cluster_self(caches->cluster) == 0) {
		answer(candidate, rc);
	} else {
		candidate->state = ASKING;
		worker_wake(&candidate->exclusion->job.worker);
	}
}

/* NULL if it cannot have a fiber. */
static struct candidate *
add_candidate(struct exclusion *exclusion, uint64_t top, const struct cache_record *record, bool read_only)
{
	struct candidate *candidate = calloc(1, sizeof(*candidate));
	struct bbfs_attr attr = {0};

	if (candidate == NULL || pump_start_fiber(exclusion->caches->pump, check_locally, candidate) != 0) {
		free(candidate);
		return NULL;
	}
	bbfs_getattr(exclusion->caches->fs, top, &attr);
	candidate->exclusion = exclusion;
	candidate->top = top;
	candidate->top_gid = attr.gid;
	candidate->read_only = read_only;
	candidate->record = *record;
	TAILQ_INIT(&candidate->waiters);
	TAILQ_INSERT_TAIL(&exclusion->candidates, candidate, link);
	return candidate;
}

int
exclusion_begin(struct exclusion *exclusion, struct request *request, uint64_t top,
		const struct cache_record *record, bool read_only, const struct backing_survey **found)
{
	struct candidate *candidate = find_candidate(exclusion, top);

	if (candidate != NULL && candidate->state == REFUSED) {
		forget(candidate);
		candidate = NULL;
	}
	if (candidate == NULL && (candidate = add_candidate(exclusion, top, record, read_only)) == NULL) {
		return -ENOMEM;
	}
	if (candidate->read_only != read_only || candidate->record.uid != record->uid ||
	    strcmp(candidate->record.path, record->path) != 0) {
		return -EEXIST;
	}
	*found = &candidate->survey;
	return candidate->state == GRANTED ? 0 : wait_queue_add(&candidate->waiters, request, 0);
}

void
exclusion_end(struct exclusion *exclusion, uint64_t top)
{
	struct candidate *candidate = find_candidate(exclusion, top);

	if (candidate != NULL && candidate->state == GRANTED) {
		forget(candidate);
	}
}

const char *
exclusion_rival(struct exclusion *exclusion, uint64_t top, uint32_t uid)
{
	const struct candidate *candidate = find_candidate(exclusion, top);

	return candidate != NULL && candidate->state == REFUSED && candidate->record.uid == uid
		       ? candidate->rival
		       : NULL;
}

/* ---- The worker that asks the other targets ---- */

/* For a target that does not answer: finds its rival cache, if it has one, in the list that it last sent. */
static void
find_stored_rival(struct caches *caches, const struct cluster_member *member, const char *path,
		  char rival[BB_CACHE_RIVAL_MAX])
{
	const struct list_name name = list_name(member->shard);
	char bytes[BB_CACHES_BYTES_MAX];
	int size = bbfs_get_private(caches->fs, BBFS_ROOT, name.text, bytes, sizeof(bytes));

	if (size == -ENODATA) {
		rival[0] = '\0';
	} else if (size > 0 && list_is_understood(bytes, (size_t)size)) {
		snprintf(rival, BB_CACHE_RIVAL_MAX, "%s", list_find(bytes, (size_t)size, path) ?: "");
	} else {
		private_reject(caches->store, BBFS_ROOT, name.text);
		snprintf(rival, BB_CACHE_RIVAL_MAX,
			 "/..., perhaps, on %s, which is down and whose list of caches cannot be read",
			 member->name);
	}
}

/* Sends the list. If there is a candidate, it also asks whether the member has a cache in its way. */
static void
tell_member(struct exclusion *exclusion, const struct cluster_member *member, struct list *list,
	    struct candidate *candidate)
{
	struct caches *caches = exclusion->caches;
	char rival[BB_CACHE_RIVAL_MAX] = "";
	struct peer_call call = {.request = {.op = BB_OP_CACHES, .arg.uid = cluster_self(caches->cluster)},
				 .strings = {candidate != NULL ? candidate->survey.path : ""},
				 .data = {list->bytes, list->size},
				 .result = {rival, sizeof(rival) - 1}};
	int rc = cluster_call(caches->cluster, exclusion->job.caller, member->shard, PEER_TIMEOUT_NS, &call);

	/* During the call, a target with a lower shard may have asked for the same directory, and won. */
	if (candidate == NULL || candidate->rival[0] != '\0') {
		return;
	}
	if (rc != 0) {
		find_stored_rival(caches, member, candidate->survey.path, rival);
	}
	memcpy(candidate->rival, rival, sizeof(rival));
}

static void
tell_members(struct exclusion *exclusion, struct candidate *candidate)
{
	struct cluster *cluster = exclusion->caches->cluster;
	struct list list;

	list_own(exclusion->caches, candidate, &list);
	exclusion->has_news = false;
	exclusion->has_told = exclusion->has_told || list.size > 1;
	for (unsigned i = 0;
	     i < cluster_member_count(cluster) && (candidate == NULL || candidate->rival[0] == '\0'); i++) {
		const struct cluster_member *member = cluster_member_at(cluster, i);

		if (member->shard != cluster_self(cluster) && member->state != CLUSTER_RETIRED) {
			tell_member(exclusion, member, &list, candidate);
		}
	}
}

/* One round: for the oldest candidate that is asking, or else only with the news. */
static uint64_t
run_round(struct worker *worker)
{
	struct exclusion *exclusion = BB_CONTAINER_OF(worker, struct exclusion, job.worker);
	struct candidate *candidate;

	TAILQ_FOREACH(candidate, &exclusion->candidates, link) {
		if (candidate->state == ASKING) {
			break;
		}
	}
	if (candidate == NULL && !exclusion->has_news) {
		return UINT64_MAX;
	}
	tell_members(exclusion, candidate);

	/* A stop cancels the calls, and a target that was not asked must not pass for one that is down. */
	if (candidate != NULL && !worker->is_stopping) {
		answer(candidate, 0);
	}
	return 0;
}

/* A target that has been away has missed the news. */
static void
on_member_changed(struct cluster_watcher *watcher, const struct cluster_member *member)
{
	struct exclusion *exclusion = BB_CONTAINER_OF(watcher, struct exclusion, job.watcher);

	if (member->up && (exclusion->has_told || exclusion->caches->count > 0)) {
		exclusion_announce(exclusion);
	}
}

int
caches_join(struct caches *caches, struct bb_error *error)
{
	if (cluster_self(caches->cluster) == 0 || caches->pump == NULL) {
		return 0;
	}
	caches->exclusion->has_news = caches->count > 0;
	return background_job_start(&caches->exclusion->job, caches->cluster, "bb-caches", run_round,
				    on_member_changed, error);
}

void
caches_leave(struct caches *caches)
{
	background_job_stop(&caches->exclusion->job);
}
