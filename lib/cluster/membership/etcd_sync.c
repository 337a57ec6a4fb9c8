#include "cluster/membership/etcd_sync.h"

#include <inttypes.h>
#include <stdio.h>

#include "cluster/entries/keys.h"
#include "cluster/etcd.h"

#define LEASE_SEC 5
#define RENEW_NS (1500 * BB_NS_PER_MS)
#define RETRY_NS (200 * BB_NS_PER_MS)
#define WAIT_MS 100
#define BATCH_BYTES (256 * BB_KIB)
#define SEC_PER_DAY 86400
#define DAYS_MAX 9
#define SHARED_LEASE_SEC 3600 /* entries that expire share a lease for this long */

/* From claim_cluster(). */
#define ANOTHER_CLUSTER 1

struct etcd_sync {
	/* ---- For both threads ---- */
	struct membership *membership;
	struct env *env; /* etcd's thread */
	struct etcd *etcd;
	const char *source;
	etcd_news_fn heard;
	_Atomic bool *connected;
	_Atomic bool stopping;
	struct completion stopped;

	/* ---- etcd's thread's ---- */
	struct cluster_member self;
	uint64_t cluster; /* 0 until the target has learnt it */
	uint32_t founder;
	struct ledger outbox;
	int64_t lease;
	int64_t expiry_leases[DAYS_MAX + 1];
	uint64_t expiry_leases_ns;
	uint64_t contested_ns; /* since when another has held the name */
};

/* To the membership thread. */
struct report {
	struct task task;
	struct etcd_sync *sync;
	struct etcd_news news;
};

/* To etcd's thread: an entry to store, or with no key, the cluster's identity. */
struct order {
	struct task task;
	struct etcd_sync *sync;
	uint64_t cluster;
	uint32_t founder;
	const char *text; /* follows the key */
	char key[];
};

/* The fiber blocks its thread, so the env's own reading of the clock is stale. */
static uint64_t
now_ns(const struct etcd_sync *sync)
{
	return env_clock_ns(sync->env, CLOCK_MONOTONIC);
}

/* ---- Reports ---- */

/* On the membership thread. */
static void
take_report(struct task *task)
{
	struct report *report = BB_CONTAINER_OF(task, struct report, task);

	if (!report->sync->stopping) {
		report->sync->heard(report->sync->membership, &report->news);
	}
	free(report->news.lines.bytes);
	free(report);
}

/* Takes over its lines. */
static void
tell(struct etcd_sync *sync, const struct etcd_news *news)
{
	struct report *report = env_must_alloc(sync->env, sizeof(*report));

	*report = (struct report){.sync = sync, .news = *news};
	env_post(sync->membership->env, &report->task, take_report);
}

static void
add_line(void *lines, const char *key, const char *value)
{
	bb_text_add(lines, "%s\t%s\n", key, value);
}

/* ---- Connecting ---- */

/* Offers the cluster that it knows, in case etcd has lost it, or else a new one. */
static int
claim_cluster(struct etcd_sync *sync, struct etcd_news *news, struct bb_error *error)
{
	uint64_t own = sync->cluster;
	char value[64];
	char *held, *end;

	snprintf(value, sizeof(value), "%016" PRIx64 " %08" PRIx32, own ?: env_random64(sync->env) | 1,
		 own != 0 ? sync->founder : sync->self.shard);
	if (etcd_claim(sync->etcd, &(struct etcd_pair){"identity", value, 0}, &held, error) != 0) {
		return -EIO;
	}
	news->cluster = strtoull(held, &end, 16);
	news->founder = (uint32_t)strtoul(end, NULL, 16);
	free(held);
	if (news->cluster == 0 || news->founder == 0) {
		return bb_fail(error, -EIO, "%s has an identity that no target wrote", sync->source);
	}
	return own != 0 && own != news->cluster ? ANOTHER_CLUSTER : 0;
}

/*
 * A lease with this store's incarnation, or at this address, is left from this target's own crash, and is
 * taken over. Any other gives -EBUSY: it may be left from a crash too, and is a refusal only if it does not
 * lapse.
 */
static int
claim_name(struct etcd_sync *sync, struct etcd_news *news, struct bb_error *error)
{
	struct bb_address_text address = bb_address_format(&sync->self.address);
	char key[sizeof(ETCD_RUNNING) + CLUSTER_NAME_MAX];
	char value[sizeof(address.text) + 16];
	char *held = NULL;

	snprintf(key, sizeof(key), ETCD_RUNNING "%s", sync->self.name);
	snprintf(value, sizeof(value), "%s %08" PRIx32, address.text, sync->self.stats.incarnation);

	int rc = etcd_grant(sync->etcd, LEASE_SEC, &sync->lease, error);
	const struct etcd_pair pair = {key, value, sync->lease};

	if (rc != 0 || etcd_claim(sync->etcd, &pair, &held, error) != 0) {
		return -EIO;
	}
	char *incarnation = held;
	bool is_own = strcmp(strsep(&incarnation, " "), address.text) == 0 ||
		      (incarnation != NULL && strtoul(incarnation, NULL, 16) == sync->self.stats.incarnation);

	if (is_own) {
		free(held);
		sync->contested_ns = 0;
		return etcd_put(sync->etcd, &pair, error);
	}
	sync->contested_ns = sync->contested_ns ?: now_ns(sync);
	if (now_ns(sync) > sync->contested_ns + (LEASE_SEC + 1) * BB_NS_PER_SEC) {
		bb_error_set(&news->refusal,
			     "duplicate name \"%s\": a target at %s has it in %s; pass another --name",
			     sync->self.name, held, sync->source);
	}
	free(held);
	return -EBUSY;
}

static int
connect_to_etcd(struct etcd_sync *sync, struct bb_error *error)
{
	struct etcd_news news = {0};
	int64_t revision = 0;
	int rc = claim_cluster(sync, &news, error) ?: claim_name(sync, &news, error);

	/*
	 * No entry is missed. One that is put from now on comes to the outbox. One that was put before is in
	 * the ledger with which the membership thread will compare this listing.
	 */
	*sync->connected = rc == 0;
	rc = rc ?: etcd_list(sync->etcd, ETCD_LEDGER, add_line, &news.lines, &revision, error);
	rc = rc ?: etcd_watch(sync->etcd, ETCD_LEDGER, revision, error);
	news.kind = rc >= 0 ? ETCD_CONNECTED : ETCD_FAILED;
	if (rc != -EBUSY || news.refusal.text[0] != '\0') {
		tell(sync, &news);
	} else {
		free(news.lines.bytes);
	}
	return rc;
}

/* ---- While it is connected ---- */

static void
forget_expiry_leases(struct etcd_sync *sync)
{
	sync->expiry_leases_ns = now_ns(sync);
	memset(sync->expiry_leases, 0, sizeof(sync->expiry_leases));
}

static int
lease_for(struct etcd_sync *sync, unsigned days, int64_t *lease, struct bb_error *error)
{
	int rc = 0;

	if (now_ns(sync) > sync->expiry_leases_ns + SHARED_LEASE_SEC * BB_NS_PER_SEC) {
		forget_expiry_leases(sync);
	}
	if (days > 0 && sync->expiry_leases[days] == 0) {
		rc = etcd_grant(sync->etcd, (int64_t)days * SEC_PER_DAY + SHARED_LEASE_SEC,
				&sync->expiry_leases[days], error);
	}
	*lease = sync->expiry_leases[days];
	return rc;
}

static int
write_batch(struct etcd_sync *sync, const struct ledger_entry **next, struct bb_error *error)
{
	struct etcd_pair pairs[ETCD_RAISE_MAX];
	char keys[ETCD_RAISE_MAX][256];
	size_t count = 0;
	int rc = 0;

	for (size_t bytes = 0; rc == 0 && *next != NULL && count < ETCD_RAISE_MAX && bytes < BATCH_BYTES;
	     count++) {
		snprintf(keys[count], sizeof(keys[count]), ETCD_LEDGER "%s", (*next)->key);
		pairs[count] = (struct etcd_pair){.key = keys[count], .value = (*next)->text};
		rc = lease_for(sync, (*next)->days, &pairs[count].lease, error);
		bytes += strlen((*next)->text);
		*next = (*next)->hh.next;
	}
	return rc ?: etcd_raise(sync->etcd, pairs, count, error);
}

/*
 * The yield lets the orders run that were posted while the thread was blocked. What a failure loses, the next
 * connection finds missing.
 */
static int
empty_outbox(struct etcd_sync *sync, struct bb_error *error)
{
	int rc = 0;

	fiber_yield(sync->env);

	struct ledger taken = sync->outbox;

	sync->outbox = (struct ledger){0};
	for (const struct ledger_entry *next = taken.entries; rc == 0 && next != NULL;) {
		rc = write_batch(sync, &next, error);
	}
	ledger_clear(&taken);
	return rc;
}

/* Returns 0 once the target is stopping. */
static int
keep_up(struct etcd_sync *sync, struct bb_error *error)
{
	uint64_t renewed_ns = now_ns(sync);
	int rc = 0;

	while (rc == 0 && !sync->stopping) {
		struct etcd_news news = {.kind = ETCD_CHANGED};

		rc = etcd_wait(sync->etcd, WAIT_MS, add_line, &news.lines, error);
		if (news.lines.size > 0) {
			tell(sync, &news);
		}
		rc = rc ?: empty_outbox(sync, error);
		if (rc == 0 && now_ns(sync) > renewed_ns + RENEW_NS) {
			renewed_ns = now_ns(sync);
			rc = etcd_renew(sync->etcd, sync->lease, error);
		}
	}
	return rc;
}

static void
run(void *context)
{
	struct etcd_sync *sync = context;
	struct bb_error error;
	bool complained = false;

	while (!sync->stopping) {
		forget_expiry_leases(sync);

		int rc = connect_to_etcd(sync, &error);

		if (rc == 0 && complained) {
			env_log(sync->env, "%s answers now", sync->source);
			complained = false;
		}
		rc = rc ?: keep_up(sync, &error);
		if (rc == 0) {
			empty_outbox(sync, &error);
			etcd_revoke(sync->etcd, sync->lease, &error);
			break;
		}
		*sync->connected = false;
		if (!complained && rc < 0 && rc != -EBUSY && !sync->stopping) {
			env_log(sync->env, "%s; trying again until it answers", error.text);
			complained = true;
		}
		fiber_yield(sync->env); /* so that the sleep counts from now */
		fiber_sleep(sync->env, RETRY_NS);
	}
	/* The last orders free themselves. */
	fiber_yield(sync->env);
	ledger_clear(&sync->outbox);
	completion_finish(&sync->stopped, 0);
}

static void
take_order(struct task *task)
{
	struct order *order = BB_CONTAINER_OF(task, struct order, task);

	if (order->text != NULL) {
		ledger_merge(&order->sync->outbox, order->key, order->text, 0);
	} else {
		order->sync->cluster = order->cluster;
		order->sync->founder = order->founder;
	}
	free(order);
}

/* ---- On the membership thread ---- */

int
etcd_sync_start(struct membership *membership, etcd_news_fn heard, struct bb_error *error)
{
	struct etcd_sync *sync = env_must_alloc(membership->env, sizeof(*sync));

	*sync = (struct etcd_sync){.membership = membership,
				   .etcd = membership->config->etcd,
				   .source = membership->config->source,
				   .heard = heard,
				   .connected = &membership->status.etcd_connected,
				   .stopped.env = membership->env,
				   .self = membership->view.self->member,
				   .cluster = membership->identity.id,
				   .founder = membership->identity.founder};

	int rc = membership->env->ops->start_thread(membership->env, "bbtarget_etcd", &sync->env);

	if (rc == 0 && (rc = fiber_start(sync->env, run, sync)) != 0) {
		membership->env->ops->end_thread(sync->env);
	}
	if (rc != 0) {
		free(sync);
		return bb_fail(error, rc, "cannot start a thread for etcd: %s", strerror(-rc));
	}
	membership->etcd = sync;
	return 0;
}

void
etcd_sync_stop(struct etcd_sync *sync)
{
	if (sync == NULL) {
		return;
	}
	sync->membership->etcd = NULL;
	sync->stopping = true;
	etcd_hurry(sync->etcd);
	completion_wait(&sync->stopped);
	sync->env->ops->end_thread(sync->env);
	free(sync);
}

/* etcd takes entries in no sure order, so it gets no "seen/" entry: see ledger.h. */
void
etcd_sync_store(struct etcd_sync *sync, const struct ledger_entry *entry)
{
	if (sync == NULL || !*sync->connected || after_prefix(entry->key, LEDGER_SEEN) != NULL) {
		return;
	}
	struct order *order = env_must_alloc(sync->membership->env,
					     sizeof(*order) + strlen(entry->key) + strlen(entry->text) + 2);
	char *text = stpcpy(order->key, entry->key) + 1;

	order->sync = sync;
	order->text = memcpy(text, entry->text, strlen(entry->text) + 1);
	env_post(sync->env, &order->task, take_order);
	etcd_wake(sync->etcd);
}

void
etcd_sync_set_identity(struct etcd_sync *sync, const struct identity *identity)
{
	if (sync != NULL) {
		struct order *order = env_must_alloc(sync->membership->env, sizeof(*order));

		*order = (struct order){.sync = sync, .cluster = identity->id, .founder = identity->founder};
		env_post(sync->env, &order->task, take_order);
	}
}
