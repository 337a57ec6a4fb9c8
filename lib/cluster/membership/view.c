#include "cluster/membership/view.h"

#include <stdio.h>

#include "cluster/context.h"

bool
peer_precedes(const struct peer *a, const struct peer *b)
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

	return peer_precedes(b, a) - peer_precedes(a, b);
}

struct peer *
view_at(struct view *view, unsigned index)
{
	if (view->out_of_order) {
		view->out_of_order = false;
		qsort(view->ranked, view->count, sizeof(struct peer *), compare);
	}
	return view->ranked[index];
}

struct peer *
view_find(const struct view *view, uint32_t shard)
{
	struct peer *peer;

	HASH_FIND(hh, view->by_shard, &shard, sizeof(shard), peer);
	return peer;
}

static void
touch(struct view *view, struct peer *peer)
{
	ASSERT_ON(view->env);
	view->dirty_count += !peer->dirty;
	peer->dirty = true;
}

static struct peer *
add(struct view *view, const struct cluster_member *member)
{
	struct peer *peer = env_must_alloc(view->env, sizeof(*peer));

	peer->member = *member;
	HASH_ADD(hh, view->by_shard, member.shard, sizeof(member->shard), peer);
	view->ranked[view->count++] = peer;
	view->out_of_order = true;
	return peer;
}

struct peer *
view_need(struct view *view, const char *name)
{
	struct cluster_member member = {.shard = bb_shard_of_name(name, strlen(name))};
	struct peer *peer = view_find(view, member.shard);

	if (peer == NULL && view->count < BB_MEMBERS_MAX &&
	    cluster_check_name(name, strlen(name), NULL) == 0) {
		snprintf(member.name, sizeof(member.name), "%s", name);
		peer = add(view, &member);
		touch(view, peer);
	}
	return peer != NULL && strcmp(peer->member.name, name) == 0 ? peer : NULL;
}

void
view_init(struct view *view, struct cluster *cluster, struct env *env)
{
	view->cluster = cluster;
	view->env = env;
	for (unsigned i = 0; i < cluster_member_count(cluster); i++) {
		add(view, cluster_member_at(cluster, i))->listed = true;
	}
	view->self = view_find(view, cluster_self(cluster));
	view->self->news = ++view->news;
}

void
view_destroy(struct view *view)
{
	HASH_CLEAR(hh, view->by_shard);
	for (unsigned i = 0; i < view->count; i++) {
		free(view->ranked[i]);
	}
}

void
view_set_address(struct view *view, struct peer *peer, const union bb_address *address)
{
	if (peer != view->self && !bb_address_equals(&peer->member.address, address)) {
		peer->member.address = *address;
		peer->dial_due_ns = 0;
		touch(view, peer);
	}
}

void
view_set_state(struct view *view, struct peer *peer, enum cluster_state state, uint32_t successor)
{
	if (peer->member.state != CLUSTER_RETIRED || state == CLUSTER_RETIRED) {
		peer->member.state = state;
		peer->member.successor = successor;
		view->out_of_order = true;
		touch(view, peer);
	}
}

void
view_hear(struct view *view, struct peer *peer, bool up, const struct target_stats *stats)
{
	const struct target_stats *before = &peer->member.stats;

	if (peer->member.up != up ||
	    (stats != NULL && (stats->boot != before->boot || stats->health != before->health))) {
		peer->news = ++view->news;
	}
	peer->member.up = up;
	if (stats != NULL) {
		peer->member.stats = *stats;
		peer->member.stats.health = bb_min(stats->health, HEALTH_COUNT - 1);
	}
	if (up) {
		peer->heard_ns = view->env->now_ns;
		peer->complaint = 0;
	}
	touch(view, peer);
}

void
view_complain(struct view *view, struct peer *peer, const char *why)
{
	uint32_t hash = bb_shard_of_name(why, strlen(why));

	if (peer->complaint != hash) {
		peer->complaint = hash;
		env_log(view->env, "the target %s, at %s, is left out: %s", peer->member.name,
			bb_address_format(&peer->member.address).text, why);
	}
}

struct update {
	struct inbox_message message;
	unsigned count;
	struct cluster_member members[];
};

static void
take_update(struct cluster *cluster, struct inbox_message *message)
{
	struct update *update = BB_CONTAINER_OF(message, struct update, message);

	for (unsigned i = 0; i < update->count; i++) {
		members_update(cluster, &update->members[i]);
	}
	stats_tell_scheduler(cluster);
	free(update);
}

void
view_flush(struct view *view)
{
	if (view->dirty_count == 0) {
		return;
	}
	struct update *update =
		env_must_alloc(view->env, sizeof(*update) + view->dirty_count * sizeof(update->members[0]));

	for (unsigned i = 0; i < view->count; i++) {
		if (view->ranked[i]->dirty) {
			view->ranked[i]->dirty = false;
			update->members[update->count++] = view->ranked[i]->member;
		}
	}
	view->dirty_count = 0;
	inbox_post(&view->cluster->inbox, &update->message, take_update);
}
