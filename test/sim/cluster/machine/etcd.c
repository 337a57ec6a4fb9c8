/* Where the real calls block their thread, these park the calling fiber. */
#include "sim/cluster/machine/etcd.h"

#include <stdio.h>
#include <stdlib.h>

#include "cluster/etcd.h"
#include "sim/cluster/machine/chance.h"
#include "sim/cluster/machine/loop.h"
#include "sim/cluster/machine/trace.h"

#define PAIRS_MAX 512
#define LEASES_MAX 4096

struct pair {
	char *key;
	char *value;
	int64_t lease;
	int64_t revision;
};

struct etcd {
	struct loop *waiter;
	bool is_woken;
	char watched[32];
	int64_t seen_revision;
	unsigned watch_era; /* a watch ends when the server leaves */
	LIST_ENTRY(etcd) link;
};

static struct {
	unsigned absences;
	unsigned era;
	int64_t revision;
	struct pair pairs[PAIRS_MAX];
	unsigned pair_count;
	struct {
		uint64_t ttl_ns;
		uint64_t end_ns;
	} leases[LEASES_MAX];
	int64_t lease_count;
	LIST_HEAD(, etcd) connections;
} server;

/* ---- The server ---- */

static void
wake_watchers(void)
{
	struct etcd *etcd;

	LIST_FOREACH(etcd, &server.connections, link) {
		loop_wake(etcd->waiter);
	}
}

void
etcd_server_leave(void)
{
	server.absences++;
	server.era++;
	wake_watchers();
}

void
etcd_server_return(bool has_lost_data)
{
	server.absences--;
	if (has_lost_data) {
		server.pair_count = 0;
		memset(server.leases, 0, sizeof(server.leases));
	}
}

static bool
is_lease_live(int64_t lease)
{
	return lease == 0 || g_now_ns < server.leases[lease].end_ns;
}

static struct pair *
find(const char *key)
{
	for (struct pair *pair = server.pairs; pair < server.pairs + server.pair_count; pair++) {
		if (strcmp(pair->key, key) == 0 && is_lease_live(pair->lease)) {
			return pair;
		}
	}
	return NULL;
}

static int
store(const struct etcd_pair *given, struct bb_error *error)
{
	if (!is_lease_live(given->lease)) {
		return bb_fail(error, -EIO, "etcd: requested lease not found");
	}
	struct pair *pair = find(given->key) ?: &server.pairs[server.pair_count++];

	assert(server.pair_count < PAIRS_MAX);
	*pair = (struct pair){strdup(given->key), strdup(given->value), given->lease, ++server.revision};
	wake_watchers();
	return 0;
}

static void
visit(const char *prefix, int64_t after_revision, etcd_pair_fn each, void *context)
{
	for (struct pair *pair = server.pairs; pair < server.pairs + server.pair_count; pair++) {
		if (pair->revision > after_revision && is_lease_live(pair->lease) &&
		    strncmp(pair->key, prefix, strlen(prefix)) == 0) {
			each(context, pair->key + strlen(prefix), pair->value);
		}
	}
}

/* ---- The calls ---- */

/* A request's way to the server, or its answer's way back. */
static int
travel(struct bb_error *error)
{
	fiber_sleep(&g_loop->env, chance_of_any_scale(MICROSECONDS(100), MILLISECONDS(2)));
	return server.absences == 0 ? 0 : bb_fail(error, -EIO, "cannot reach etcd: Connection refused");
}

int
etcd_open(const char *address, const struct etcd_tls *tls, struct etcd **etcd, struct bb_error *error)
{
	(void)address, (void)tls, (void)error;
	*etcd = sim_alloc(sizeof(**etcd));
	LIST_INSERT_HEAD(&server.connections, *etcd, link);
	return 0;
}

void
etcd_close(struct etcd *etcd)
{
	LIST_REMOVE(etcd, link);
	free(etcd);
}

const char *
etcd_cluster_name(const struct etcd *etcd)
{
	(void)etcd;
	return "sim";
}

void
etcd_wake(struct etcd *etcd)
{
	etcd->is_woken = true;
	loop_wake(etcd->waiter);
}

/* Every call but a wait ends within a moment anyway. */
void
etcd_hurry(struct etcd *etcd)
{
	etcd_wake(etcd);
}

int
etcd_list(struct etcd *etcd, const char *prefix, etcd_pair_fn each, void *context, int64_t *revision,
	  struct bb_error *error)
{
	int rc = travel(error);

	(void)etcd;
	if (rc == 0) {
		visit(prefix, 0, each, context);
		*revision = server.revision;
	}
	return rc ?: travel(error);
}

int
etcd_watch(struct etcd *etcd, const char *prefix, int64_t revision, struct bb_error *error)
{
	snprintf(etcd->watched, sizeof(etcd->watched), "%s", prefix);
	etcd->seen_revision = revision;
	etcd->watch_era = server.era;
	return travel(error);
}

int
etcd_wait(struct etcd *etcd, int timeout_ms, etcd_pair_fn each, void *context, struct bb_error *error)
{
	etcd->waiter = g_loop;
	if (!etcd->is_woken && etcd->seen_revision == server.revision && etcd->watch_era == server.era) {
		loop_park(g_now_ns + MILLISECONDS(timeout_ms));
	}
	etcd->is_woken = false;
	if (etcd->watch_era != server.era) {
		return bb_fail(error, -EIO, "etcd has ended the watch");
	}
	visit(etcd->watched, etcd->seen_revision, each, context);
	etcd->seen_revision = server.revision;
	return 0;
}

int
etcd_put(struct etcd *etcd, const struct etcd_pair *pair, struct bb_error *error)
{
	(void)etcd;
	return travel(error) ?: store(pair, error) ?: travel(error);
}

int
etcd_claim(struct etcd *etcd, const struct etcd_pair *pair, char **held, struct bb_error *error)
{
	int rc = travel(error);

	(void)etcd;
	if (rc == 0 && find(pair->key) == NULL) {
		rc = store(pair, error);
	}
	if (rc != 0) {
		return rc;
	}
	const char *value = find(pair->key)->value;

	rc = travel(error);
	if (rc == 0) {
		*held = strdup(value);
	}
	return rc;
}

int
etcd_raise(struct etcd *etcd, const struct etcd_pair *pairs, size_t count, struct bb_error *error)
{
	int rc = travel(error);

	(void)etcd;
	for (size_t i = 0; i < count && rc == 0; i++) {
		const struct pair *old = find(pairs[i].key);

		if (old == NULL || strcmp(old->value, pairs[i].value) < 0) {
			rc = store(&pairs[i], error);
		}
	}
	return rc ?: travel(error);
}

int
etcd_grant(struct etcd *etcd, int64_t ttl_sec, int64_t *lease, struct bb_error *error)
{
	int rc = travel(error);

	(void)etcd;
	if (rc == 0) {
		*lease = ++server.lease_count;
		assert(*lease < LEASES_MAX);
		server.leases[*lease].ttl_ns = SECONDS(ttl_sec);
		server.leases[*lease].end_ns = g_now_ns + SECONDS(ttl_sec);
	}
	return rc ?: travel(error);
}

int
etcd_renew(struct etcd *etcd, int64_t lease, struct bb_error *error)
{
	int rc = travel(error);

	(void)etcd;
	if (rc != 0 || !is_lease_live(lease)) {
		return rc ?: bb_fail(error, -EIO, "etcd has let the lease lapse");
	}
	server.leases[lease].end_ns = g_now_ns + server.leases[lease].ttl_ns;
	return travel(error);
}

int
etcd_revoke(struct etcd *etcd, int64_t lease, struct bb_error *error)
{
	int rc = travel(error);

	(void)etcd;
	if (rc == 0) {
		server.leases[lease].end_ns = 0;
	}
	return rc ?: travel(error);
}
