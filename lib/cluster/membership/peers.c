#include "cluster/members.h"
#include "cluster/membership/membership.h"
#include "cluster/stats.h"
#include "legacy.h"
#include "proto/cluster.h"

static struct {
	struct peer *by_shard;
	struct peer *self;
	struct peer *ranked[BB_MEMBERS_MAX];
	unsigned count;
	bool out_of_order;
	unsigned dirty;
	uint64_t news;
} peers;

struct update {
	struct errand errand;
	unsigned count;
	struct cluster_member members[];
};

unsigned
peers_count(void)
{
	return peers.count;
}

bool
peers_precedes(const struct peer *a, const struct peer *b)
{
	bool a_retired = a->member.state == CLUSTER_RETIRED;
	bool b_retired = b->member.state == CLUSTER_RETIRED;

	return a_retired != b_retired ? b_retired : a->member.shard < b->member.shard;
}

static int
compare(const void *left, const void *right)
{
	const struct peer *a = *(struct peer *const *)left;
	const struct peer *b = *(struct peer *const *)right;

	return peers_precedes(b, a) - peers_precedes(a, b);
}

struct peer *
peers_at(unsigned index)
{
	if (peers.out_of_order) {
		peers.out_of_order = false;
		qsort(peers.ranked, peers.count, sizeof(struct peer *), compare);
	}
	return peers.ranked[index];
}

struct peer *
peers_self(void)
{
	return peers.self;
}

struct peer *
peers_find(uint32_t shard)
{
	struct peer *peer;

	HASH_FIND(hh, peers.by_shard, &shard, sizeof(shard), peer);
	return peer;
}

static void
touch(struct peer *peer)
{
	peers.dirty += !peer->dirty;
	peer->dirty = true;
}

struct peer *
peers_need(const char *name)
{
	uint32_t shard = bb_shard_of_name(name, strlen(name));
	struct peer *peer = peers_find(shard);

	if (peer == NULL && peers.count < BB_MEMBERS_MAX &&
	    cluster_check_name(name, strlen(name), NULL) == 0) {
		peer = must_alloc(sizeof(*peer));
		peer->member.shard = shard;
		snprintf(peer->member.name, sizeof(peer->member.name), "%s", name);
		HASH_ADD(hh, peers.by_shard, member.shard, sizeof(shard), peer);
		peers.ranked[peers.count++] = peer;
		peers.out_of_order = true;
		touch(peer);
	}
	return peer != NULL && strcmp(peer->member.name, name) == 0 ? peer : NULL;
}

void
peers_init(void)
{
	for (unsigned i = 0; i < cluster_member_count(g_target.cluster); i++) {
		struct peer *peer = peers_need(cluster_member_at(g_target.cluster, i)->name);

		peer->member = *cluster_member_at(g_target.cluster, i);
		peer->listed = true;
	}
	peers.self = peers_find(cluster_self(g_target.cluster));
	peers.self->news = ++peers.news;
}

void
peers_set_address(struct peer *peer, const union bb_address *address)
{
	if (peer != peers.self && !addresses_equal(&peer->member.address, address)) {
		peer->member.address = *address;
		peer->visit_due_ns = 0;
		touch(peer);
	}
}

void
peers_set_state(struct peer *peer, enum cluster_state state, uint32_t successor)
{
	if (peer->member.state != CLUSTER_RETIRED || state == CLUSTER_RETIRED) {
		peer->member.state = state;
		peer->member.successor = successor;
		peers.out_of_order = true;
		touch(peer);
	}
}

void
peers_hear(struct peer *peer, bool up, const struct target_stats *stats)
{
	const struct target_stats *before = &peer->member.stats;

	if (peer->member.up != up ||
	    (stats != NULL && (stats->boot != before->boot || stats->health != before->health))) {
		peer->news = ++peers.news;
	}
	peer->member.up = up;
	if (stats != NULL) {
		peer->member.stats = *stats;
		peer->member.stats.health = bb_min(stats->health, HEALTH_COUNT - 1);
	}
	if (up) {
		peer->heard_ns = envoy_now_ns();
		peer->complaint = 0;
	}
	touch(peer);
}

uint64_t
peers_news(void)
{
	return peers.news;
}

void
peers_complain(struct peer *peer, const char *why)
{
	uint32_t hash = bb_shard_of_name(why, strlen(why));

	if (peer->complaint != hash) {
		peer->complaint = hash;
		log_line("the target %s, at %s, is left out: %s", peer->member.name,
			 bb_address_format(&peer->member.address).text, why);
	}
}

static int
apply(struct errand *errand)
{
	struct update *update = BB_CONTAINER_OF(errand, struct update, errand);

	for (unsigned i = 0; i < update->count; i++) {
		members_update(&update->members[i]);
	}
	vitals_tell_scheduler();
	free(update);
	return 0;
}

void
peers_flush(void)
{
	if (peers.dirty == 0) {
		return;
	}
	struct update *update = must_alloc(sizeof(*update) + peers.dirty * sizeof(update->members[0]));

	for (unsigned i = 0; i < peers.count; i++) {
		if (peers.ranked[i]->dirty) {
			peers.ranked[i]->dirty = false;
			update->members[update->count++] = peers.ranked[i]->member;
		}
	}
	peers.dirty = 0;
	errand_for_store(&update->errand, apply);
}
