#include "methods/evict.h"

#include "spdk/rpc.h"
#include "spdk/string.h"

#include "bdev/fairshare/rpc_params.h"
#include "fairshare/control.h"
#include "forward/forward.h"
#include "legacy.h"
#include "meta/clients/client.h"
#include "rpc/session.h"
#include "store/store.h"
#include "util/clock.h"
#include "util/util.h"

#define BARS_MAX 1024
#define DURATION_SEC_DEFAULT 600
#define DURATION_SEC_MAX (UINT64_C(365) * 24 * 3600)

/* A private attribute of the store's root for each bar, which holds the text "1 UNTIL_NS ID". */
#define ATTRIBUTE "eviction.%u"
#define VERSION "1 "

/* Clients connect again by themselves, so ending their sessions alone would not stop them. */
static struct bar {
	char id[FAIRSHARE_NAME_MAX + 1];
	uint64_t until_ns; /* since the epoch. One that has run out is free for another job */
} bars[BARS_MAX];
static unsigned bar_count;

struct eviction {
	char id[FAIRSHARE_NAME_MAX + 1];
	uint64_t duration_sec;
	unsigned clients;
	struct bar *bar;
	struct spdk_jsonrpc_request *request;
	struct store_waiter mounted;
	struct bbfs_waiter synced;
};

struct bar_record {
	char name[32];
	char value[FAIRSHARE_NAME_MAX + 32];
};

static struct bar_record
record_of(unsigned index)
{
	struct bar_record record = {0};

	snprintf(record.name, sizeof(record.name), ATTRIBUTE, index);
	return record;
}

static bool
parse_bar(const char *value, struct bar *bar)
{
	if (strncmp(value, VERSION, strlen(VERSION)) != 0) {
		return false;
	}
	const char *until = value + strlen(VERSION);
	size_t digits = strspn(until, "0123456789");

	if (digits == 0 || until[digits] != ' ' || until[digits + 1] == '\0') {
		return false;
	}
	bar->until_ns = strtoull(until, NULL, 10);
	snprintf(bar->id, sizeof(bar->id), "%s", until + digits + 1);
	return true;
}

void
evict_load(step_done_fn done)
{
	for (unsigned i = 0; i < BARS_MAX; i++) {
		struct bar_record record = record_of(i);
		int size = bbfs_get_private(g_target.store->fs, BBFS_ROOT, record.name, record.value,
					    sizeof(record.value) - 1);

		if (size == (int)strlen(record.value) && parse_bar(record.value, &bars[i])) {
			bar_count = i + 1;
		} else if (size != -ENODATA) {
			log_line("the store's record \"%s\" is damaged or of a later version, so a job that "
				 "was evicted "
				 "may be let in; evict it again",
				 record.name);
		}
	}
	done(0, NULL);
}

static struct bar *
find_bar(const char *id)
{
	for (unsigned i = 0; i < bar_count; i++) {
		if (strcmp(bars[i].id, id) == 0) {
			return &bars[i];
		}
	}
	return NULL;
}

int
evict_check(const char *job_id, struct bb_error *why)
{
	uint64_t now_ns = bb_clock_ns(CLOCK_REALTIME);
	const struct bar *bar = find_bar(job_id);

	if (bar == NULL || bar->until_ns <= now_ns) {
		return 0;
	}
	return bb_fail(why, -EPERM, "an operator has evicted job '%s', for %" PRIu64 " s more", job_id,
		       (bar->until_ns - now_ns) / BB_NS_PER_SEC + 1);
}

static int
set_bar(struct eviction *eviction, struct bb_error *error)
{
	uint64_t now_ns = bb_clock_ns(CLOCK_REALTIME);
	struct bar *bar = find_bar(eviction->id);

	for (unsigned i = 0; bar == NULL && i < BARS_MAX; i++) {
		if (bars[i].until_ns <= now_ns) {
			bar = &bars[i];
			bar_count = bb_max(bar_count, i + 1);
		}
	}
	if (bar == NULL) {
		return bb_fail(error, -ENOSPC, "%d jobs are evicted, which is the most; let one back in",
			       BARS_MAX);
	}
	memcpy(bar->id, eviction->id, sizeof(bar->id));
	bar->until_ns = eviction->duration_sec > 0 ? now_ns + eviction->duration_sec * BB_NS_PER_SEC : 0;
	eviction->bar = bar;
	return 0;
}

static void
end_if_evicted(struct session *session, void *context)
{
	struct eviction *eviction = context;

	if (strcmp(fairshare_job_id(session->job), eviction->id) == 0) {
		client_end(g_target.clients, session->client);
		eviction->clients++;
	}
}

static void
answer(struct bbfs_waiter *waiter, int status)
{
	struct eviction *eviction = BB_CONTAINER_OF(waiter, struct eviction, synced);
	struct bb_error error;

	if (status != 0) {
		bb_error_set(&error, "it is in force, but the store cannot keep that over a restart: %s",
			     spdk_strerror(-status));
		rpc_reply(eviction->request, status, &error);
	} else {
		struct spdk_json_write_ctx *json = spdk_jsonrpc_begin_result(eviction->request);

		spdk_json_write_object_begin(json);
		spdk_json_write_named_uint32(json, "clients", eviction->clients);
		spdk_json_write_named_uint64(json, "duration_sec", eviction->duration_sec);
		spdk_json_write_object_end(json);
		spdk_jsonrpc_end_result(eviction->request, json);
	}
	free(eviction);
}

static void
keep(struct bbfs_waiter *waiter, int status)
{
	const struct bar *bar = BB_CONTAINER_OF(waiter, struct eviction, synced)->bar;
	struct bar_record record = record_of((unsigned)(bar - bars));
	int size = snprintf(record.value, sizeof(record.value), VERSION "%" PRIu64 " %s", bar->until_ns,
			    bar->id);

	if (status == 0 && g_lifecycle.has_served && !g_lifecycle.ready) {
		status = -ESHUTDOWN;
	} else if (status == 0) {
		status = bbfs_set_private(g_target.store->fs, BBFS_ROOT, record.name,
					  bar->until_ns != 0 ? record.value : NULL, (size_t)size);
	}
	if (status == 0 || status == -EAGAIN) {
		waiter->done = status == 0 ? answer : keep;
		bbfs_sync(g_target.store->fs, waiter);
	} else {
		answer(waiter, status);
	}
}

static void
evict(struct store_waiter *waiter, bool mounted)
{
	struct eviction *eviction = BB_CONTAINER_OF(waiter, struct eviction, mounted);
	struct bb_error error;
	int rc = set_bar(eviction, &error);

	if (rc != 0) {
		rpc_reply(eviction->request, rc, &error);
		free(eviction);
		return;
	}
	if (eviction->duration_sec > 0) {
		sessions_each(g_target.server, end_if_evicted, eviction);
		eviction->clients += clients_end(eviction->id); /* those that have no session now */
	}
	if (eviction->clients > 0) {
		log_line("job %s is evicted for %" PRIu64 " s", eviction->id, eviction->duration_sec);
	}
	if (mounted) {
		keep(&eviction->synced, 0);
	} else {
		answer(&eviction->synced, forwarding() ? 0 : -ESHUTDOWN);
	}
}

static void
rpc_bbtarget_evict_job(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct rpc_param table[] = {
		{RPC_TEXT(struct eviction, id, 1), .required = true},
		{RPC_COUNT(struct eviction, duration_sec, 0, DURATION_SEC_MAX)},
	};
	struct eviction given = {
		.duration_sec = DURATION_SEC_DEFAULT, .request = request, .mounted.done = evict};

	if (!rpc_params_read(request, params, table, BB_COUNT_OF(table), &given, NULL)) {
		return;
	}
	struct eviction *eviction = malloc(sizeof(*eviction));

	if (eviction == NULL) {
		rpc_reply(request, -ENOMEM, &(struct bb_error){"the target is short of memory"});
		return;
	}
	*eviction = given;
	lifecycle_await_store(&eviction->mounted);
}
SPDK_RPC_REGISTER("bbtarget_evict_job", rpc_bbtarget_evict_job, SPDK_RPC_RUNTIME)
