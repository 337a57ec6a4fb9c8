/*
 * A cluster is known by a number that its founder draws. A new store takes the number, and the founder, from
 * the first target that it meets, or from etcd. The first in a cluster file founds one only if it meets none.
 */
#include <sodium.h>

#include "cluster/membership/membership.h"
#include "legacy.h"
#include "lifecycle.h"
#include "proto/cluster.h"

/* How long it looks for others that neither answer nor refuse. To found a cluster is the graver mistake. */
#define JOIN_NS BB_NS_PER_SEC
#define FOUNDING_NS (3 * BB_NS_PER_SEC)
/* Once it has met one, for the word on the rest. */
#define ROLL_NS (200 * BB_NS_PER_MS)
/* And for their ledger. */
#define CONFIRM_NS BB_NS_PER_SEC

static struct {
	enum {
		IDLE,
		JOINING,
		ADMITTED,
		REFUSED,
	} phase;
	uint64_t began_ns;
	uint64_t met_ns;	 /* a target of the same cluster, for the first time */
	uint64_t asserted_ns;	 /* its own address, which a ledger that it meets later may have wrong */
	uint64_t checked_digest; /* of the ledger in which its store was last looked up */
	bool newborn;
	uint32_t foe; /* the last target of another cluster */
	bool many_foes;
	bool etcd_settled;
	struct errand eviction;
	struct bb_error why;
} self;

static _Atomic bool store_is_confirmed;

static struct identity *const own = &g_briefing.identity;

void
identity_begin_join(void)
{
	struct bb_error error;

	self.phase = JOINING;
	self.began_ns = envoy_now_ns();
	self.etcd_settled = g_briefing.etcd == NULL;
	if (g_briefing.etcd != NULL && registry_start(&error) != 0) {
		identity_refuse(&error);
	}
}

bool
identity_is_admitted(void)
{
	return self.phase == ADMITTED;
}

bool
identity_is_seeking(void)
{
	return self.phase == JOINING && self.met_ns == 0;
}

void
identity_describe(struct intro *intro)
{
	intro->cluster = own->id;
	intro->founder = own->founder;
	intro->flags |= (self.phase != ADMITTED ? INTRO_JOINING : 0) | (self.newborn ? INTRO_NEWBORN : 0);
}

void
identity_refuse(const struct bb_error *why)
{
	if (self.phase == JOINING) {
		self.phase = REFUSED;
		join_answer(true, -EINVAL, why);
	} else if (self.phase == ADMITTED && strcmp(why->text, self.why.text) != 0) {
		self.why = *why;
		log_line("%s", why->text);
	}
}

static void
take(uint64_t cluster, uint32_t founder)
{
	own->id = cluster;
	own->founder = founder;
	registry_set_identity(own);
	if (self.phase == ADMITTED) {
		record_write_identity(own);
	}
	gossip_introduce_again();
}

static int
blame_device(struct bb_error *error)
{
	const struct peer *foe = peers_find(self.foe);

	return bb_fail(error, -EINVAL,
		       "%s belongs to another cluster than that of %s%s; give %s its own device, or pass "
		       "--format to erase this one",
		       g_options.devices[0], foe != NULL ? "the target " : "",
		       foe != NULL ? foe->member.name : g_options.cluster, own->name);
}

static int
evict(struct errand *errand)
{
	(void)errand;
	lifecycle_fail(-EINVAL, &self.why);
	return 0;
}

static void
meet_foe(const struct intro *other)
{
	struct peer *foe = peers_find(bb_shard_of_name(other->name, strlen(other->name)));

	if (foe == NULL) {
		return;
	}
	self.many_foes |= self.foe != 0 && self.foe != foe->member.shard;
	self.foe = foe->member.shard;
	peers_complain(foe, "its device belongs to another cluster");
	/* It started alone, and now the founder turns out to be a stranger to it. */
	if (self.phase == ADMITTED && self.met_ns == 0 && self.foe == own->founder &&
	    !(other->flags & INTRO_NEWBORN)) {
		self.phase = REFUSED;
		blame_device(&self.why);
		errand_for_store(&self.eviction, evict);
	}
}

bool
identity_meet(const struct intro *other)
{
	/* A founder on a new store that was too quick: its cluster was running all the time. */
	bool yields = self.newborn && !(other->flags & INTRO_JOINING) && other->founder == own->founder;

	if (self.phase == REFUSED) {
		return false;
	}
	if (other->cluster == 0) {
		return true;
	}
	if (other->cluster != own->id && (own->id == 0 || yields)) {
		take(other->cluster, other->founder);
	}
	if (other->cluster != own->id) {
		meet_foe(other);
		return false;
	}
	self.met_ns = self.met_ns ?: envoy_now_ns();
	self.newborn = false;
	return true;
}

void
identity_hear_etcd(uint64_t cluster, uint32_t founder)
{
	struct bb_error error;

	if (own->id == 0) {
		take(cluster, founder);
	}
	if (own->id != cluster) {
		self.foe = 0;
		blame_device(&error);
		identity_refuse(&error);
	}
	self.etcd_settled = true;
	self.began_ns = envoy_now_ns();
}

void
identity_miss_etcd(void)
{
	self.etcd_settled = true;
}

static int
judge(struct bb_error *error)
{
	bool is_founder = own->founder == cluster_self(g_target.cluster);
	const struct peer *successor = peers_find(peers_self()->member.successor);

	if (self.foe != 0 && self.met_ns == 0 && (!is_founder || self.many_foes)) {
		return blame_device(error);
	}
	if (!g_briefing.recorded && g_briefing.holds_files && !is_founder) {
		return bb_fail(error, -EINVAL,
			       "%s holds the files of a lone target, which can only be the first of a new "
			       "cluster; list it first, or pass --format to erase it",
			       g_options.devices[0]);
	}
	if (peers_self()->member.state == CLUSTER_RETIRED) {
		return bb_fail(error, -EINVAL,
			       "the target %s was removed, and %s took its place; to add this node again, "
			       "pass a new --name and --format",
			       own->name, successor != NULL ? successor->member.name : "another");
	}
	return entries_check_own_store(error);
}

static bool
has_seen_enough(void)
{
	uint64_t now_ns = envoy_now_ns();
	bool would_found = own->id == 0 && own->founder == cluster_self(g_target.cluster);

	/* Only etcd, or a target that calls, can tell a new store where the root is. */
	if (g_briefing.etcd != NULL &&
	    (own->id == 0 || (!self.etcd_settled && now_ns < self.began_ns + FOUNDING_NS))) {
		return false;
	}
	return gossip_has_tried_all() ||
	       (self.met_ns != 0 && (gossip_has_roll() || now_ns > self.met_ns + ROLL_NS)) ||
	       now_ns > self.began_ns + (would_found ? FOUNDING_NS : JOIN_NS);
}

/* The ledger may arrive only after it has been admitted. */
static void
mind_store(void)
{
	if (self.checked_digest != entries_digest() && entries_check_own_store(&self.why) != 0) {
		self.phase = REFUSED;
		errand_for_store(&self.eviction, evict);
		return;
	}
	self.checked_digest = entries_digest();
	store_is_confirmed = self.met_ns != 0 && envoy_now_ns() > self.met_ns + CONFIRM_NS;
}

bool
cluster_knows_store(struct cluster *context_)
{
	return store_is_confirmed;
}

void
identity_tick(void)
{
	struct bb_error error;

	if (self.phase == ADMITTED) {
		mind_store();
	}
	if (self.phase == ADMITTED && envoy_now_ns() > self.asserted_ns + BB_NS_PER_SEC) {
		self.asserted_ns = envoy_now_ns();
		entries_put_own_address();
	}
	if (self.phase != JOINING || !has_seen_enough()) {
		return;
	}
	if (judge(&error) != 0) {
		identity_refuse(&error);
		return;
	}
	self.phase = ADMITTED;
	if (own->id == 0 && own->founder == cluster_self(g_target.cluster)) {
		uint64_t cluster;

		randombytes_buf(&cluster, sizeof(cluster));
		self.newborn = true;
		take(cluster | 1, own->founder);
	}
	record_write_identity(own);
	entries_put_own_address();
	entries_check_own_store(&error);
	gossip_note_admission();
	join_answer(true, 0, NULL);
}
