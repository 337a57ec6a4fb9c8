/*
 * A backing directory has at most one writable cache, counting those above and below it, in the whole
 * cluster.
 *
 * A request to make one first becomes a candidate, and then asks every other target. So of two that race, at
 * least one finds the other, and the target with the lower shard wins. Each question also lists the asker's
 * caches, which the others store, and answer from while that target is down. A target that is up speaks for
 * itself, so a cache that went with its store is in nobody's way.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cache/model.h"
#include "cluster/cluster.h"
#include "legacy.h"
#include "repair/janitor.h"
#include "rpc/session.h"
#include "store/private.h"

#define KEEP_ANSWER_NS (30 * BB_NS_PER_SEC)
#define PEER_TIMEOUT_NS (5 * BB_NS_PER_SEC)

struct candidate {
	struct backing_job job;
	TAILQ_ENTRY(candidate) link;
	enum {
		SURVEYING,
		ASKING,
		GRANTED,
		REFUSED
	} state;
	uint64_t answered_ns;
	uint64_t top;
	uint32_t top_gid;
	bool read_only;
	struct cache_record record;
	struct backing_survey survey;
	char rival[BB_CACHE_RIVAL_MAX];
	struct request_list waiters;
};

static uint64_t ask_all(struct janitor *janitor);

static struct {
	TAILQ_HEAD(, candidate) candidates;
	struct janitor janitor;
	struct cluster_watcher watcher;
	bool has_news; /* for the other targets */
	bool has_told; /* them of any cache, since the start */
} exclusion = {.candidates = TAILQ_HEAD_INITIALIZER(exclusion.candidates),
	       .janitor = {.name = "bb-caches", .work = ask_all, .timeout_ns = PEER_TIMEOUT_NS}};

/* ---- This target's caches ---- */

static void
describe(uint64_t top, const char *path, char text[BB_CACHE_RIVAL_MAX])
{
	char directory[BBFS_PATH_MAX] = "";

	bbfs_path_of(g_target.store->fs, top, directory);
	snprintf(text, BB_CACHE_RIVAL_MAX, "%s, of %s%s%s", directory, path,
		 cluster_self(g_target.cluster) != 0 ? ", on " : "",
		 cluster_self(g_target.cluster) != 0
			 ? cluster_find(g_target.cluster, cluster_self(g_target.cluster))->name
			 : "");
}

static bool
is_in_race(const struct candidate *candidate)
{
	return !candidate->read_only && (candidate->state == ASKING || candidate->state == GRANTED) &&
	       candidate->rival[0] == '\0';
}

/* If `winner` is a text, the candidates that are still asking lose to it, and are no rivals. */
static bool
find_rival(const char *path, const char *winner, char rival[BB_CACHE_RIVAL_MAX])
{
	struct candidate *candidate;
	const struct cache *cache;

	TAILQ_FOREACH(cache, &g_caches.all, link) {
		if (!cache->read_only && backing_paths_overlap(path, cache->real_path)) {
			describe(cache->top->ino, cache->real_path, rival);
			return true;
		}
	}
	TAILQ_FOREACH(candidate, &exclusion.candidates, link) {
		if (!is_in_race(candidate) || !backing_paths_overlap(path, candidate->survey.path)) {
			continue;
		}
		if (winner == NULL || candidate->state == GRANTED) {
			describe(candidate->top, candidate->survey.path, rival);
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
list_add(struct list *list, uint64_t top, const char *path)
{
	char text[BB_CACHE_RIVAL_MAX];

	describe(top, path, text);
	if (strlen(path) + strlen(text) + 2 <= sizeof(list->bytes) - list->size) {
		list->size = stpcpy(stpcpy(list->bytes + list->size, path) + 1, text) + 1 - list->bytes;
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
op_caches(struct caches *context_, struct call *call)
{
	const struct bb_payload *payload = &call->request->payload;
	const char *path = payload->strings[0];
	uint32_t shard = call->wire->arg.uid;

	if (!call->session->peer || cluster_self(g_target.cluster) == 0) {
		return -EPERM;
	}
	int rc = bbfs_set_private(call->fs, BBFS_ROOT, list_name(shard).text,
				  payload->data_bytes > 1 ? payload->data : NULL, payload->data_bytes);

	if (rc == -EAGAIN || path[0] == '\0') {
		return rc;
	}
	const char *winner = shard < cluster_self(g_target.cluster)
				     ? list_find(payload->data, payload->data_bytes, path)
				     : NULL;

	if (find_rival(path, winner, call->result)) {
		request_set_result(call->request, strlen(call->result) + 1);
	}
	return 0;
}

/* ---- A candidate's life ---- */

static struct candidate *
find_candidate(uint64_t top)
{
	struct candidate *candidate;

	TAILQ_FOREACH(candidate, &exclusion.candidates, link) {
		if (candidate->top == top) {
			break;
		}
	}
	return candidate;
}

static void
forget(struct candidate *candidate)
{
	if (is_in_race(candidate) && node_find(candidate->top) == NULL) {
		exclusion_announce();
	}
	TAILQ_REMOVE(&exclusion.candidates, candidate, link);
	free(candidate);
}

static void
answer(struct candidate *candidate, int status)
{
	bool is_awaited = !TAILQ_EMPTY(&candidate->waiters);

	status = status ?: candidate->rival[0] != '\0' ? -EADDRINUSE : 0;
	if (status != 0 && candidate->state == ASKING) {
		exclusion_announce();
	}
	candidate->state = status == 0 ? GRANTED : REFUSED;
	candidate->answered_ns = caches_now_ns();
	wait_queue_wake_all(&candidate->waiters, status);
	if (!is_awaited) {
		forget(candidate);
	}
}

static int
survey(struct backing_job *job)
{
	struct candidate *candidate = BB_CONTAINER_OF(job, struct candidate, job);
	int fd = backing_open(g_options.backing, backing_below(g_options.backing, candidate->record.path),
			      O_RDONLY | O_DIRECTORY, 0);

	if (fd < 0) {
		return fd;
	}
	int rc = backing_survey(fd, candidate->top_gid, &candidate->survey);

	close(fd);
	return rc;
}

static void
on_surveyed(struct backing_job *job, int status)
{
	struct candidate *candidate = BB_CONTAINER_OF(job, struct candidate, job);

	if (status != 0 || candidate->read_only ||
	    find_rival(candidate->survey.path, NULL, candidate->rival) ||
	    cluster_self(g_target.cluster) == 0) {
		answer(candidate, status);
	} else {
		candidate->state = ASKING;
		janitor_wake(&exclusion.janitor);
	}
}

static struct candidate *
add_candidate(uint64_t top, const struct cache_record *record, bool read_only)
{
	struct candidate *candidate = cache_must(calloc(1, sizeof(*candidate)));
	struct bbfs_attr attr = {0};

	bbfs_getattr(g_target.store->fs, top, &attr);
	candidate->top = top;
	candidate->top_gid = attr.gid;
	candidate->read_only = read_only;
	candidate->record = *record;
	candidate->job = (struct backing_job){
		.user = cache_user(&candidate->record), .run = survey, .done = on_surveyed};
	TAILQ_INIT(&candidate->waiters);
	TAILQ_INSERT_TAIL(&exclusion.candidates, candidate, link);
	backing_submit(g_caches.port, &candidate->job);
	return candidate;
}

int
exclusion_begin(struct call *call, uint64_t top, const struct cache_record *record, bool read_only,
		const struct backing_survey **found)
{
	struct candidate *candidate = find_candidate(top);
	int rc = duties_open_port();

	if (rc != 0) {
		return rc;
	}
	if (candidate != NULL && candidate->state == REFUSED) {
		forget(candidate);
		candidate = NULL;
	}
	if (candidate == NULL) {
		candidate = add_candidate(top, record, read_only);
	}
	if (candidate->read_only != read_only || candidate->record.uid != record->uid ||
	    strcmp(candidate->record.path, record->path) != 0) {
		return -EEXIST;
	}
	*found = &candidate->survey;
	return candidate->state == GRANTED ? 0 : wait_queue_add(&candidate->waiters, call->request, 0);
}

void
exclusion_end(uint64_t top)
{
	struct candidate *candidate = find_candidate(top);

	if (candidate != NULL && candidate->state == GRANTED) {
		forget(candidate);
	}
}

const char *
exclusion_rival(uint64_t top, uint32_t uid)
{
	const struct candidate *candidate = find_candidate(top);

	return candidate != NULL && candidate->state == REFUSED && candidate->record.uid == uid
		       ? candidate->rival
		       : NULL;
}

bool
exclusion_poll(uint64_t now_ns)
{
	struct candidate *candidate, *next;

	TAILQ_FOREACH_SAFE(candidate, &exclusion.candidates, link, next) {
		if (candidate->state >= GRANTED && now_ns > candidate->answered_ns + KEEP_ANSWER_NS) {
			forget(candidate);
		}
	}
	return !TAILQ_EMPTY(&exclusion.candidates);
}

/* ---- Asking the other targets. The janitor's thread does it, and has the reactor take each step. ---- */

struct round {
	struct candidate *candidate; /* which stays for as long as it is ASKING; NULL if there is only news */
	unsigned member_index;
	uint32_t shard;
	char path[BB_PATH_MAX];
	struct list list;
	bool is_answered;
	char rival[BB_CACHE_RIVAL_MAX];
};

static int
begin_round(void *argument)
{
	struct round *round = argument;
	struct candidate *candidate;
	const struct cache *cache;

	*round = (struct round){.list = {1, {BB_CACHES_FORMAT}}};
	TAILQ_FOREACH(candidate, &exclusion.candidates, link) {
		if (candidate->state == ASKING && round->candidate == NULL) {
			round->candidate = candidate;
			stpcpy(round->path, candidate->survey.path);
			list_add(&round->list, candidate->top, candidate->survey.path);
		}
	}
	TAILQ_FOREACH(candidate, &exclusion.candidates, link) {
		if (candidate->state == GRANTED && is_in_race(candidate)) {
			list_add(&round->list, candidate->top, candidate->survey.path);
		}
	}
	TAILQ_FOREACH(cache, &g_caches.all, link) {
		if (!cache->read_only) {
			list_add(&round->list, cache->top->ino, cache->real_path);
		}
	}
	bool is_needed = round->candidate != NULL || exclusion.has_news;

	exclusion.has_news = false;
	exclusion.has_told = exclusion.has_told || round->list.size > 1;
	return is_needed ? 0 : -ENOENT;
}

/* For a target that does not answer: its rival cache, by the list that it last sent, or NULL. */
static const char *
find_stored_rival(struct round *round)
{
	static struct list stored;
	const struct list_name name = list_name(round->shard);
	int size = bbfs_get_private(g_target.store->fs, BBFS_ROOT, name.text, stored.bytes,
				    sizeof(stored.bytes));

	if (size == -ENODATA) {
		return NULL;
	}
	if (size > 0 && list_is_understood(stored.bytes, (size_t)size)) {
		return list_find(stored.bytes, (size_t)size, round->path);
	}
	private_reject(g_target.store, BBFS_ROOT, name.text);
	snprintf(round->rival, sizeof(round->rival),
		 "/..., perhaps, on %s, which is down and whose list of caches cannot be read",
		 cluster_find(g_target.cluster, round->shard)->name);
	return round->rival;
}

static void
take_answer(struct round *round)
{
	const char *rival = round->is_answered ? round->rival : find_stored_rival(round);

	if (rival != NULL && round->candidate->rival[0] == '\0') {
		snprintf(round->candidate->rival, sizeof(round->candidate->rival), "%s", rival);
	}
}

/* Takes the last target's answer, and chooses the next. -ENOENT when the round is over. */
static int
go_on(void *argument)
{
	struct round *round = argument;

	if (round->candidate != NULL && round->shard != 0) {
		take_answer(round);
	}
	while (round->member_index < cluster_member_count(g_target.cluster) &&
	       (round->candidate == NULL || round->candidate->rival[0] == '\0')) {
		const struct cluster_member *member =
			cluster_member_at(g_target.cluster, round->member_index++);

		if (member->shard != cluster_self(g_target.cluster) && member->state != CLUSTER_RETIRED) {
			round->shard = member->shard;
			return 0;
		}
	}
	if (round->candidate != NULL) {
		answer(round->candidate, 0);
	}
	return -ENOENT;
}

static uint64_t
ask_all(struct janitor *janitor)
{
	static struct round round;

	while (janitor_look(begin_round, &round) == 0) {
		while (janitor_look(go_on, &round) == 0) {
			struct bbio_raw raw = {
				.request = {.op = BB_OP_CACHES, .arg.uid = cluster_self(g_target.cluster)},
				.strings = {round.path},
				.data = {round.list.bytes, round.list.size},
				.result = {round.rival, sizeof(round.rival) - 1}};

			round.rival[0] = '\0';
			round.is_answered = janitor_call(janitor, round.shard, &raw) == 0;
		}
	}
	return JANITOR_IDLE_NS;
}

void
exclusion_announce(void)
{
	exclusion.has_news = true;
	janitor_wake(&exclusion.janitor);
}

/* A target that has been away has missed the news. */
static void
on_member_changed(struct cluster_watcher *watcher, const struct cluster_member *member)
{
	(void)watcher;
	if (member->up && (exclusion.has_told || g_caches.count > 0)) {
		exclusion_announce();
	}
}

void
caches_join(step_done_fn done)
{
	struct bb_error error;

	if (cluster_self(g_target.cluster) == 0) {
		done(0, NULL);
		return;
	}
	exclusion.has_news = g_caches.count > 0;
	exclusion.watcher.changed = on_member_changed;
	cluster_watch(g_target.cluster, &exclusion.watcher);
	done(janitor_start(&exclusion.janitor, &error), &error);
}

void
caches_leave(step_done_fn done)
{
	if (exclusion.watcher.changed != NULL) {
		cluster_unwatch(g_target.cluster, &exclusion.watcher);
	}
	done(0, NULL);
}
