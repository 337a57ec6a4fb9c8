#include "cluster/membership/heartbeat.h"

#include "cluster/fence.h"
#include "cluster/membership/rounds.h"
#include "fairshare/control.h"

#define HEARTBEAT_NS (100 * BB_NS_PER_MS)

/* A view has the news, and the statistics of this many members in turn, so its size is bounded. */
#define MEMBERS_PER_VIEW 32

/* ---- The lease ---- */

/* On the store's reactor. It reads the clock afresh, in case the process has just been stopped for a while.
 */
int
fence_check(struct cluster *cluster, const struct bb_request *change)
{
	if ((change->flags & BB_FLAG_VOUCHED) || fence_now_ns(cluster->env) < cluster->lease_until_ns) {
		return 0;
	}
	return -BB_EUNSURE;
}

/*
 * On each link, entries go ahead of heartbeats and views. So if those who grant the lease knew that this
 * target had been written off, it knows by now.
 */
static void
renew_lease(struct membership *membership, uint64_t from_ns)
{
	if (membership->view.self->member.state != CLUSTER_RETIRED) {
		membership->cluster->lease_until_ns = from_ns + FENCE_LEASE_NS;
	}
}

static bool
aggregator_has_majority(struct view *view, uint64_t now_ns)
{
	unsigned members = 0, in_touch = 0;

	for (unsigned i = 0; i < view->count; i++) {
		const struct peer *peer = view_at(view, i);
		bool has_echoed =
			peer->follower != NULL && peer->follower->echoed_ns + FENCE_LEASE_NS > now_ns;

		if (peer->member.state != CLUSTER_RETIRED) {
			members++;
			in_touch += peer == view->self || has_echoed;
		}
	}
	return 2 * in_touch > members;
}

/* ---- Receiving ---- */

void
heartbeat_take(struct peering *peering, const struct frame *frame)
{
	const struct heartbeat_frame *heartbeat = frame->payload;

	if (peering->role == PEERING_FOLLOWER && heartbeat->stats.incarnation != 0) {
		peering->their_ns = heartbeat->clocks.own_ns;
		peering->echoed_ns = heartbeat->clocks.echo_ns;
		view_hear(&peering->membership->view, peering->peer, true, &heartbeat->stats);
	}
}

void
heartbeat_take_view(struct peering *peering, const struct frame *frame)
{
	struct membership *membership = peering->membership;
	const struct clocks *clocks = frame->payload;
	const struct view_line *lines = (const void *)(clocks + 1);
	size_t count = (frame->size - sizeof(*clocks)) / sizeof(*lines);

	if (peering->role != PEERING_AGGREGATOR) {
		return;
	}
	peering->their_ns = clocks->own_ns;
	if (clocks->echo_ns != 0) {
		renew_lease(membership, clocks->echo_ns);
	}
	for (const struct view_line *line = lines; line < lines + count; line++) {
		struct peer *peer = view_find(&membership->view, line->shard);

		if (peer != NULL && peer != membership->view.self) {
			view_hear(&membership->view, peer, line->up,
				  line->stats.incarnation != 0 ? &line->stats : NULL);
		}
	}
	membership->heartbeat.has_view = true;
}

/* ---- Sending ---- */

/* Until it is admitted, this target may be on a wrong device. So it counts as down, with no statistics. */
static struct view_line
line_of(const struct membership *membership, const struct peer *peer)
{
	if (peer == membership->view.self && !membership_is_admitted(membership)) {
		return (struct view_line){.shard = peer->member.shard};
	}
	return (struct view_line){peer->member.shard, peer->member.up, peer->member.stats};
}

/* Sends the news, and the next `turn` members. */
static void
send_view(struct peering *follower, unsigned turn, bool grants_lease)
{
	struct membership *membership = follower->membership;
	struct view *view = &membership->view;
	bool is_sure = membership->env->now_ns >= membership->heartbeat.sure_ns;
	size_t used = 0;

	assert(view->count > 0);
	turn = bb_min(turn, view->count);

	unsigned candidates = follower->told != view->news ? view->count : turn;
	struct view_frame *frame = &membership->heartbeat.frame;

	for (unsigned i = 0; i < candidates; i++) {
		const struct peer *peer = view_at(view, (follower->cursor + i) % view->count);

		if (peer->news > follower->told || (i < turn && (peer->member.up || is_sure))) {
			frame->lines[used++] = line_of(membership, peer);
		}
	}
	follower->told = view->news;
	follower->cursor = (follower->cursor + turn) % view->count;
	frame->clocks = (struct clocks){fence_now_ns(membership->env), grants_lease ? follower->their_ns : 0};
	link_send(follower->link, FRAME_VIEW, frame, sizeof(frame->clocks) + used * sizeof(frame->lines[0]));
}

void
heartbeat_send_news(struct peering *follower)
{
	send_view(follower, 0, false);
}

static void
send_views(struct membership *membership, uint64_t now_ns)
{
	bool has_majority = aggregator_has_majority(&membership->view, now_ns);
	struct peering *peering;

	if (has_majority) {
		renew_lease(membership, now_ns);
	}
	LIST_FOREACH(peering, &membership->peerings, entry) {
		if (peering->role == PEERING_FOLLOWER) {
			send_view(peering, MEMBERS_PER_VIEW, has_majority);
		}
	}
}

static void
send_heartbeat(struct task *task)
{
	struct membership *membership = BB_CONTAINER_OF(task, struct membership, heartbeat.task);
	struct peering *aggregator = membership->aggregator;
	uint64_t now_ns = fence_now_ns(membership->env);

	membership->heartbeat.is_measuring = false;
	view_hear(&membership->view, membership->view.self, true, &membership->heartbeat.stats);
	rounds_set_lambda(membership, membership->heartbeat.lambda_ms * BB_NS_PER_MS);
	if (aggregator == NULL) {
		send_views(membership, now_ns);
		return;
	}
	const struct heartbeat_frame frame = {{now_ns, aggregator->their_ns},
					      line_of(membership, membership->view.self).stats};

	link_send(aggregator->link, FRAME_HEARTBEAT, &frame, sizeof(frame));
}

/*
 * On the store's reactor, so that a target whose reactor hangs falls silent. It does not go through the
 * inbox, where it could wait behind a slow log.
 */
static void
measure(struct task *task)
{
	struct membership *membership = BB_CONTAINER_OF(task, struct membership, heartbeat.task);
	struct cluster *cluster = membership->cluster;

	if (cluster->ledger_env != NULL) {
		membership->heartbeat.stats = stats_measure(cluster);
		membership->heartbeat.lambda_ms = fairshare_get_options(cluster->server->fairshare).lambda_ms;
		env_post(cluster->ledger_env, task, send_heartbeat);
	}
}

/*
 * A follower is down when its link closes. This is for the rest: members that the last aggregator said were
 * up, and that have not come to this one.
 */
static void
call_absent_down(struct membership *membership)
{
	struct view *view = &membership->view;

	for (unsigned i = 0; i < view->count; i++) {
		struct peer *peer = view_at(view, i);

		if (peer->member.up && peer != view->self && peer->follower == NULL &&
		    peer->heard_ns + SILENCE_NS < membership->env->now_ns) {
			view_hear(view, peer, false, NULL);
		}
	}
}

void
heartbeat_tick(struct membership *membership)
{
	struct heartbeat *heartbeat = &membership->heartbeat;
	struct peering *peering;

	if (membership->aggregator == NULL) {
		call_absent_down(membership);
	}
	LIST_FOREACH(peering, &membership->peerings, entry) {
		if (peering->role == PEERING_FOLLOWER && peering->told != membership->view.news) {
			heartbeat_send_news(peering);
		}
	}
	if (!heartbeat->is_measuring && membership->env->now_ns >= heartbeat->due_ns) {
		heartbeat->is_measuring = true;
		heartbeat->due_ns = membership->env->now_ns + HEARTBEAT_NS;
		env_post(membership->cluster->env, &heartbeat->task, measure);
	}
}

void
heartbeat_announce(struct membership *membership)
{
	struct peering *peering;

	membership->heartbeat.due_ns = 0;
	LIST_FOREACH(peering, &membership->peerings, entry) {
		peering->told = 0;
	}
}
