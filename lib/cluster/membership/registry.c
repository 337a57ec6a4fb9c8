/*
 * etcd, on a thread of its own, since its calls block. It decides who founds the cluster, holds each running
 * target's name under a lease, and is a copy of the ledger that outlasts all the targets. Whenever it comes
 * back, the two copies are evened out, so nothing else has to care whether it is there.
 */
#include <sodium.h>

#include "cluster/etcd.h"
#include "cluster/membership/membership.h"
#include "legacy.h"
#include "util/clock.h"

#define LEASE_SEC 5
#define RENEW_MS 1500
#define RETRY_MS 200
#define WAIT_MS 100
#define BATCH_BYTES (256 * BB_KIB)
#define SEC_PER_DAY 86400
#define DAYS_MAX 9
#define SHARED_LEASE_MS (3600 * 1000) /* entries that expire share a lease for this long */

static struct {
	pthread_t thread;
	bool started;
	_Atomic bool stopping;
	_Atomic bool connected;
	struct cluster_member self;

	pthread_mutex_t lock;
	struct identity identity;
	struct ledger outbox;

	/* The thread's own. */
	int64_t lease;
	int64_t expiry_leases[DAYS_MAX + 1];
	uint64_t expiry_leases_ms;
	uint64_t contested_ms; /* since when another has held the name */
} registry = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* For the envoy. */
struct news {
	struct task task;
	uint64_t cluster;
	uint32_t founder;
	struct bb_error refusal;
	struct bb_text lines;
};

static uint64_t
now_ms(void)
{
	return bb_clock_ns(CLOCK_MONOTONIC) / BB_NS_PER_MS;
}

/* ---- On the envoy ---- */

static void
free_news(struct news *news)
{
	free(news->lines.bytes);
	free(news);
}

static void
take_changes(struct task *task)
{
	struct news *news = BB_CONTAINER_OF(task, struct news, task);

	entries_take_from_etcd(news->lines.bytes, false);
	free_news(news);
}

static void
take_all(struct task *task)
{
	struct news *news = BB_CONTAINER_OF(task, struct news, task);

	identity_hear_etcd(news->cluster, news->founder);
	if (news->cluster == g_briefing.identity.id) {
		entries_take_from_etcd(bb_text_end(&news->lines), true);
	}
	free_news(news);
}

static void
take_failure(struct task *task)
{
	struct news *news = BB_CONTAINER_OF(task, struct news, task);

	if (news->refusal.text[0] != '\0') {
		identity_refuse(&news->refusal);
	}
	identity_miss_etcd();
	free_news(news);
}

/* ---- On its own thread ---- */

static void
add_line(void *context, const char *key, const char *value)
{
	bb_text_add(&((struct news *)context)->lines, "%s\t%s\n", key, value);
}

/* `take` is NULL to drop it. */
static void
tell(struct news *news, void (*take)(struct task *task))
{
	if (take == NULL || !errand_for_envoy(&news->task, take)) {
		free_news(news);
	}
}

/*
 * Offers the cluster that it knows, in case etcd has lost it, or else a new one. Returns 1 if etcd has *
 * another.
 */
static int
claim_cluster(struct news *news, struct bb_error *error)
{
	char value[64];
	char *held, *end;

	pthread_mutex_lock(&registry.lock);

	struct identity own = registry.identity;

	pthread_mutex_unlock(&registry.lock);
	randombytes_buf(&news->cluster, sizeof(news->cluster));
	snprintf(value, sizeof(value), "%016" PRIx64 " %08" PRIx32, own.id ?: news->cluster | 1,
		 own.id != 0 ? own.founder : registry.self.shard);
	if (etcd_claim(g_briefing.etcd, &(struct etcd_pair){"identity", value, 0}, &held, error) != 0) {
		return -EIO;
	}
	news->cluster = strtoull(held, &end, 16);
	news->founder = (uint32_t)strtoul(end, NULL, 16);
	free(held);
	if (news->cluster == 0 || news->founder == 0) {
		return bb_fail(error, -EIO, "%s has an identity that no target wrote", g_options.cluster);
	}
	return own.id != 0 && own.id != news->cluster
		       ? bb_fail(error, 1, "%s is another cluster", g_options.cluster)
		       : 0;
}

/* A lease in this store's name, or at this address, is left from its own crash. Any other's has to lapse. */
static int
claim_name(struct news *news, struct bb_error *error)
{
	struct bb_address_text address = bb_address_format(&registry.self.address);
	char key[sizeof(ETCD_RUNNING) + CLUSTER_NAME_MAX];
	char value[sizeof(address.text) + 16];
	char *held = NULL;

	snprintf(key, sizeof(key), ETCD_RUNNING "%s", registry.self.name);
	snprintf(value, sizeof(value), "%s %08" PRIx32, address.text, registry.self.stats.incarnation);

	int rc = etcd_grant(g_briefing.etcd, LEASE_SEC, &registry.lease, error);
	const struct etcd_pair pair = {key, value, registry.lease};

	if (rc != 0 || etcd_claim(g_briefing.etcd, &pair, &held, error) != 0) {
		return -EIO;
	}
	char *incarnation = held;
	bool is_own =
		strcmp(strsep(&incarnation, " "), address.text) == 0 ||
		(incarnation != NULL && strtoul(incarnation, NULL, 16) == registry.self.stats.incarnation);

	registry.contested_ms = is_own ? 0 : registry.contested_ms ?: now_ms();
	rc = is_own ? etcd_put(g_briefing.etcd, &pair, error)
		    : bb_fail(error, -EBUSY,
			      "duplicate name \"%s\": a target at %s has it in %s; pass another --name",
			      registry.self.name, held, g_options.cluster);
	if (!is_own && now_ms() > registry.contested_ms + (LEASE_SEC + 1) * UINT64_C(1000)) {
		news->refusal = *error;
	}
	free(held);
	return rc;
}

static int
enrol(struct bb_error *error)
{
	struct news *news = must_alloc(sizeof(*news));
	int64_t revision = 0;
	int rc = claim_cluster(news, error) ?: claim_name(news, error);

	/*
	 * From here on no entry is missed: it is in the outbox, or the envoy will find that etcd lacks it.
	 */
	registry.connected = rc == 0;
	rc = rc ?: etcd_list(g_briefing.etcd, ETCD_LEDGER, add_line, news, &revision, error);
	rc = rc ?: etcd_watch(g_briefing.etcd, ETCD_LEDGER, revision, error);
	tell(news, rc >= 0 ? take_all : rc != -EBUSY || news->refusal.text[0] != '\0' ? take_failure : NULL);
	return rc;
}

static int
lease_for(unsigned days, int64_t *lease, struct bb_error *error)
{
	if (now_ms() > registry.expiry_leases_ms + SHARED_LEASE_MS) {
		registry.expiry_leases_ms = now_ms();
		memset(registry.expiry_leases, 0, sizeof(registry.expiry_leases));
	}
	int rc = days > 0 && registry.expiry_leases[days] == 0
			 ? etcd_grant(g_briefing.etcd, (int64_t)days * SEC_PER_DAY + SHARED_LEASE_MS / 1000,
				      &registry.expiry_leases[days], error)
			 : 0;

	*lease = registry.expiry_leases[days];
	return rc;
}

static int
write_batch(const struct ledger_entry **next, struct bb_error *error)
{
	struct etcd_pair pairs[ETCD_RAISE_MAX];
	char keys[ETCD_RAISE_MAX][256];
	size_t count = 0;
	int rc = 0;

	for (size_t bytes = 0; rc == 0 && *next != NULL && count < ETCD_RAISE_MAX && bytes < BATCH_BYTES;
	     count++) {
		snprintf(keys[count], sizeof(keys[count]), ETCD_LEDGER "%s", (*next)->key);
		pairs[count] = (struct etcd_pair){.key = keys[count], .value = (*next)->text};
		rc = lease_for((*next)->days, &pairs[count].lease, error);
		bytes += strlen((*next)->text);
		*next = (*next)->hh.next;
	}
	return rc ?: etcd_raise(g_briefing.etcd, pairs, count, error);
}

static int
empty_outbox(struct bb_error *error)
{
	int rc = 0;

	pthread_mutex_lock(&registry.lock);

	struct ledger taken = registry.outbox;

	registry.outbox = (struct ledger){0};
	pthread_mutex_unlock(&registry.lock);
	for (const struct ledger_entry *next = taken.entries; rc == 0 && next != NULL;) {
		rc = write_batch(&next, error);
	}
	ledger_clear(&taken);
	return rc;
}

static int
keep_up(struct bb_error *error)
{
	uint64_t renewed_ms = now_ms();
	int rc = 0;

	while (rc == 0 && !registry.stopping) {
		struct news *news = must_alloc(sizeof(*news));

		rc = etcd_wait(g_briefing.etcd, WAIT_MS, add_line, news, error);
		tell(news, news->lines.size > 0 ? take_changes : NULL);
		rc = rc ?: empty_outbox(error);
		if (rc == 0 && now_ms() > renewed_ms + RENEW_MS) {
			renewed_ms = now_ms();
			rc = etcd_renew(g_briefing.etcd, registry.lease, error);
		}
	}
	return rc;
}

static void *
run(void *unused)
{
	struct bb_error error;
	bool complained = false;

	while (!registry.stopping) {
		int rc = enrol(&error);

		if (rc == 0 && complained) {
			log_line("%s answers now", g_options.cluster);
			complained = false;
		}
		rc = rc ?: keep_up(&error);
		if (rc == 0) {
			empty_outbox(&error);
			etcd_revoke(g_briefing.etcd, registry.lease, &error);
			break;
		}
		registry.connected = false;
		registry.expiry_leases_ms = 0;
		memset(registry.expiry_leases, 0, sizeof(registry.expiry_leases));
		if (!complained && rc < 0 && rc != -EBUSY && !registry.stopping) {
			log_line("%s; trying again until it answers", error.text);
			complained = true;
		}
		usleep(RETRY_MS * 1000);
	}
	return unused;
}

/* ---- On the envoy again ---- */

int
registry_start(struct bb_error *error)
{
	registry.self = peers_self()->member;
	registry.identity = g_briefing.identity;

	int rc = pthread_create(&registry.thread, NULL, run, NULL);

	if (rc != 0) {
		return bb_fail(error, -rc, "cannot start a thread for etcd: %s", strerror(rc));
	}
	pthread_setname_np(registry.thread, "bbtarget_etcd");
	registry.started = true;
	return 0;
}

void
registry_stop(void)
{
	if (registry.started) {
		registry.stopping = true;
		etcd_hurry(g_briefing.etcd);
		pthread_join(registry.thread, NULL);
	}
}

/* etcd takes entries in no sure order, so it gets no "seen/" entry: see ledger.h. */
void
registry_store(const struct ledger_entry *entry)
{
	if (registry.connected && after_prefix(entry->key, LEDGER_SEEN) == NULL) {
		pthread_mutex_lock(&registry.lock);
		ledger_merge(&registry.outbox, entry->key, entry->text, 0);
		pthread_mutex_unlock(&registry.lock);
		etcd_wake(g_briefing.etcd);
	}
}

void
registry_set_identity(const struct identity *identity)
{
	pthread_mutex_lock(&registry.lock);
	registry.identity = *identity;
	pthread_mutex_unlock(&registry.lock);
}

bool
registry_is_connected(void)
{
	return registry.connected;
}
