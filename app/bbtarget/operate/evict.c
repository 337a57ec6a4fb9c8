#include "operate/evict.h"

#include "spdk/rpc.h"

#include "bdev/fairshare/rpc_params.h"
#include "bdev/fairshare/service.h"
#include "fairshare/control.h"
#include "log.h"
#include "serve/entry/session.h"
#include "util/util.h"

#define BARS_MAX 1024
#define DURATION_SEC_DEFAULT 600
#define DURATION_SEC_MAX (UINT64_C(365) * 24 * 3600)

struct eviction {
	char id[FAIRSHARE_NAME_MAX + 1];
	uint64_t duration_sec;
	unsigned clients;
};

/* Clients connect again by themselves, so ending their sessions alone would not stop them. */
static struct bar {
	char id[FAIRSHARE_NAME_MAX + 1];
	uint64_t until_ns;
} bars[BARS_MAX];
static unsigned bar_count;

/* Drops the bars that have run out on its way. */
static struct bar *
find_bar(const char *id, uint64_t now_ns)
{
	for (unsigned i = 0; i < bar_count;) {
		if (bars[i].until_ns <= now_ns) {
			bars[i] = bars[--bar_count];
		} else if (strcmp(bars[i].id, id) == 0) {
			return &bars[i];
		} else {
			i++;
		}
	}
	return NULL;
}

int
evict_check(const char *job_id, struct bb_error *why)
{
	uint64_t now_ns = fairshare_service_now_ns();
	const struct bar *bar = find_bar(job_id, now_ns);

	if (bar == NULL) {
		return 0;
	}
	return bb_fail(why, -EPERM, "an operator has evicted job '%s', for %" PRIu64 " s more", job_id,
		       (bar->until_ns - now_ns) / BB_NS_PER_SEC + 1);
}

static int
set_bar(const struct eviction *eviction, struct bb_error *error)
{
	uint64_t now_ns = fairshare_service_now_ns();
	struct bar *bar = find_bar(eviction->id, now_ns);

	if (bar == NULL && bar_count == BARS_MAX) {
		return bb_fail(error, -ENOSPC, "%d jobs are evicted, which is the most; let one back in",
			       BARS_MAX);
	}
	if (bar == NULL) {
		bar = &bars[bar_count++];
	}
	memcpy(bar->id, eviction->id, sizeof(bar->id));
	bar->until_ns = now_ns + eviction->duration_sec * BB_NS_PER_SEC;
	return 0;
}

static void
end_if_evicted(struct session *session, void *context)
{
	struct eviction *eviction = context;

	if (strcmp(fairshare_job_id(session->job), eviction->id) == 0) {
		session_end(session);
		eviction->clients++;
	}
}

static void
rpc_bbtarget_evict_job(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct rpc_param table[] = {
		{RPC_TEXT(struct eviction, id, 1), .required = true},
		{RPC_COUNT(struct eviction, duration_sec, 0, DURATION_SEC_MAX)},
	};
	struct eviction eviction = {.duration_sec = DURATION_SEC_DEFAULT};
	struct bb_error error;

	if (!rpc_params_read(request, params, table, BB_COUNT_OF(table), &eviction, NULL)) {
		return;
	}
	int rc = set_bar(&eviction, &error);

	if (rc != 0) {
		rpc_reply(request, rc, &error);
		return;
	}
	if (eviction.duration_sec > 0) {
		sessions_each(end_if_evicted, &eviction);
	}
	if (eviction.clients > 0) {
		log_line("job %s is evicted for %" PRIu64 " s", eviction.id, eviction.duration_sec);
	}
	struct spdk_json_write_ctx *json = spdk_jsonrpc_begin_result(request);

	spdk_json_write_object_begin(json);
	spdk_json_write_named_uint32(json, "clients", eviction.clients);
	spdk_json_write_named_uint64(json, "duration_sec", eviction.duration_sec);
	spdk_json_write_object_end(json);
	spdk_jsonrpc_end_result(request, json);
}
SPDK_RPC_REGISTER("bbtarget_evict_job", rpc_bbtarget_evict_job, SPDK_RPC_RUNTIME)
