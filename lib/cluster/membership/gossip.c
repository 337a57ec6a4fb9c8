#include "cluster/membership/gossip.h"

#include "cluster/entries/entries.h"
#include "cluster/membership/admission.h"
#include "cluster/membership/heartbeat.h"
#include "cluster/membership/rounds.h"

#define DIAL_PAUSE_NS (200 * BB_NS_PER_MS)
/* One member is dialled in a tick, so the pause grows by this for each that is waiting its turn. */
#define DIAL_PAUSE_EACH_NS (10 * BB_NS_PER_MS)

/* The payload of FRAME_WELCOME: how the new follower connects its channel. */
struct welcome {
	uint64_t pass;
	struct fabric_address fabric;
};

/* ---- Changes of role ---- */

/* The last aggregator's other followers need a moment to find this one, so none counts as silent yet. */
static void
become_aggregator(struct membership *membership)
{
	struct view *view = &membership->view;

	membership->aggregator = NULL;
	membership->status.aggregator = view->self->member.shard;
	membership->heartbeat.sure_ns = membership->env->now_ns + SILENCE_NS;
	for (unsigned i = 0; i < view->count; i++) {
		view_at(view, i)->heard_ns = membership->env->now_ns;
	}
}

static void
end_role(struct peering *peering)
{
	struct membership *membership = peering->membership;

	if (peering->role == PEERING_AGGREGATOR) {
		become_aggregator(membership);
	} else if (peering->role == PEERING_FOLLOWER) {
		assert(peering->peer != NULL && peering->peer->follower == peering);
		peering->peer->follower = NULL;
		membership->follower_count--;
	}
	rounds_end_peering(peering);
	peering->role = PEERING_PARTING;
}

/* The link closes only when the other has said goodbye too, so that each reads the other's last entries. */
static void
part(struct peering *peering)
{
	if (peering->role != PEERING_PARTING) {
		end_role(peering);
		link_send(peering->link, FRAME_BYE, NULL, 0);
	}
}

static bool
would_follow(const struct membership *membership, const struct peer *peer)
{
	return membership->aggregator == NULL && peer_precedes(peer, membership->view.self);
}

/* ---- Frames ---- */

static void
even_out_ledgers(struct peering *peering, uint64_t their_digest)
{
	const struct ledger *ledger = &peering->membership->entries.ledger;

	if (their_digest != ledger->digest) {
		char *lines = ledger_lines(ledger);

		link_send(peering->link, FRAME_ENTRIES, lines, strlen(lines));
		free(lines);
	}
}

/* A follower always dials its aggregator. So a better aggregator that has dialled this one is dialled back.
 */
static void
choose_role(struct peering *peering, const struct intro *intro)
{
	bool is_better =
		(intro->flags & INTRO_AGGREGATOR) && would_follow(peering->membership, peering->peer);

	if (is_better && peering->link->dialled) {
		peering->role = PEERING_ASKING;
		link_send(peering->link, FRAME_FOLLOW, NULL, 0);
	} else if (is_better) {
		peering->peer->dial_due_ns = 0;
	} else if (peering->link->dialled) {
		part(peering);
	}
}

/* The caller introduces itself first. Either does so again if it learns which cluster it is of. */
static void
take_intro(struct peering *peering, const struct frame *frame)
{
	struct membership *membership = peering->membership;
	struct view *view = &membership->view;
	struct intro *intro = frame->payload;

	intro->name[CLUSTER_NAME_MAX] = '\0';

	bool is_ours = admission_meet(membership, intro);

	if (!peering->introduced && !peering->link->dialled) {
		admission_introduce(peering);
		peering->peer = is_ours ? view_need(view, intro->name) : NULL;
	}
	if (!is_ours || peering->peer == NULL || peering->peer == view->self) {
		peering->introduced = false;
		part(peering);
	}
	if (peering->introduced || peering->role == PEERING_PARTING) {
		return;
	}
	peering->introduced = true;
	even_out_ledgers(peering, intro->digest);
	if (!peering->link->dialled) {
		view_set_address(view, peering->peer, &intro->address);
	}
	if (membership->aggregator == NULL && !(intro->flags & INTRO_JOINING)) {
		view_hear(view, peering->peer, true, &intro->stats);
	}
	choose_role(peering, intro);
}

static void
take_entries(struct peering *peering, const struct frame *frame)
{
	entries_take(peering->membership, frame->payload, peering->link);
}

static void
take_follow(struct peering *peering, const struct frame *frame)
{
	struct membership *membership = peering->membership;
	union bb_address reached = link_local_address(peering->link);
	struct welcome welcome = {0};

	(void)frame;
	if (membership->aggregator != NULL || peering->role != PEERING_CONTACT) {
		part(peering);
		return;
	}
	if (peering->peer->follower != NULL) {
		part(peering->peer->follower);
	}
	/* Others that have lost the same aggregator may still be on their way. */
	if (membership->follower_count++ == 0) {
		membership->heartbeat.sure_ns = membership->env->now_ns + SILENCE_NS;
	}
	peering->role = PEERING_FOLLOWER;
	peering->peer->follower = peering;
	peering->peer->was_tried = true;
	peering->pass = welcome.pass = env_random64(membership->env);
	fabric_listener_address(membership->cluster->server->listener, &reached, &welcome.fabric);
	link_send(peering->link, FRAME_WELCOME, &welcome, sizeof(welcome));
	heartbeat_send_news(peering);
}

static void
take_welcome(struct peering *peering, const struct frame *frame)
{
	struct membership *membership = peering->membership;
	const struct welcome *welcome = frame->payload;
	struct peering *other;

	if (peering->role != PEERING_ASKING || !would_follow(membership, peering->peer)) {
		part(peering);
		return;
	}
	LIST_FOREACH(other, &membership->peerings, entry) {
		if (other->role == PEERING_FOLLOWER) {
			part(other);
		}
	}
	peering->role = PEERING_AGGREGATOR;
	peering->pass = welcome->pass;
	peering->fabric = welcome->fabric;
	peering->fabric.provider[sizeof(peering->fabric.provider) - 1] = '\0';
	peering->peer->was_tried = true;
	membership->aggregator = peering;
	membership->status.aggregator = peering->peer->member.shard;
	membership->heartbeat.due_ns = 0;
}

static void
take_bye(struct peering *peering, const struct frame *frame)
{
	(void)frame;
	part(peering);
	link_linger(peering->link);
}

/* ---- Links ---- */

static void
on_opened(struct link *link)
{
	admission_introduce(link->owner);
}

static void
on_received(struct link *link, const struct frame *frame)
{
	static const struct {
		void (*take)(struct peering *peering, const struct frame *frame);
		size_t least_bytes;
		bool before_intro;
	} frames[] = {
		[FRAME_INTRO] = {take_intro, sizeof(struct intro), true},
		[FRAME_ENTRIES] = {take_entries, 0, false},
		[FRAME_FOLLOW] = {take_follow, 0, false},
		[FRAME_WELCOME] = {take_welcome, sizeof(struct welcome), false},
		[FRAME_BYE] = {take_bye, 0, true},
		[FRAME_HEARTBEAT] = {heartbeat_take, sizeof(struct heartbeat_frame), false},
		[FRAME_VIEW] = {heartbeat_take_view, sizeof(struct clocks), false},
		[FRAME_COUNTS] = {rounds_take, 0, false},
		[FRAME_PARTS] = {rounds_take, 0, false},
	};
	struct peering *peering = link->owner;

	link->deadline_ns = peering->membership->env->now_ns + SILENCE_NS;
	/* Frames of a later version are passed over. */
	if (frame->type < BB_COUNT_OF(frames) && frames[frame->type].take != NULL &&
	    frame->size >= frames[frame->type].least_bytes &&
	    (peering->introduced || frames[frame->type].before_intro)) {
		frames[frame->type].take(peering, frame);
	}
}

static void
on_closed(struct link *link, const char *refusal)
{
	struct peering *peering = link->owner;
	struct view *view = &peering->membership->view;
	bool is_lost = peering->role == PEERING_AGGREGATOR || peering->role == PEERING_FOLLOWER;

	end_role(peering);
	if (is_lost) {
		view_hear(view, peering->peer, false, NULL);
	}
	if (link->dialled) {
		peering->peer->is_dialled = false;
		peering->peer->was_tried = true;
		if (refusal != NULL) {
			view_complain(view, peering->peer, refusal);
		}
	}
	LIST_REMOVE(peering, entry);
	free(peering);
}

static const struct link_calls calls = {on_opened, on_received, on_closed};

static struct peering *
make_peering(struct membership *membership)
{
	struct peering *peering = env_must_alloc(membership->env, sizeof(*peering));

	peering->membership = membership;
	LIST_INSERT_HEAD(&membership->peerings, peering, entry);
	return peering;
}

void
gossip_accept(struct membership *membership, int fd, uint64_t nonce)
{
	struct peering *peering = make_peering(membership);

	peering->link = link_accept(&membership->links, fd, nonce, &calls, peering);
}

/* An aggregator dials each of the others again and again. A follower that is joining tries each once. */
static void
dial_one(struct membership *membership)
{
	struct view *view = &membership->view;
	uint64_t now_ns = membership->env->now_ns;
	unsigned waiting = view->count - membership->follower_count;

	for (unsigned i = 0; i < view->count; i++) {
		struct peer *peer = view_at(view, i);
		bool is_due = membership->aggregator == NULL ? peer->dial_due_ns <= now_ns : !peer->was_tried;

		if (is_due && view_can_dial(view, peer) && !peer->is_dialled && peer->follower == NULL) {
			struct peering *peering = make_peering(membership);

			peer->is_dialled = true;
			peer->dial_due_ns = now_ns + DIAL_PAUSE_NS + waiting * DIAL_PAUSE_EACH_NS;
			peering->peer = peer;
			peering->link =
				link_dial(&membership->links, &peer->member, &calls, peering, SILENCE_NS);
			return;
		}
	}
}

void
gossip_start(struct membership *membership)
{
	become_aggregator(membership);
}

void
gossip_tick(struct membership *membership)
{
	struct peering *aggregator = membership->aggregator;

	/* A retired member ranks last, so an aggregator that is retired loses its followers. */
	if (aggregator != NULL && !peer_precedes(aggregator->peer, membership->view.self)) {
		part(aggregator);
	}
	if (membership->aggregator == NULL || admission_is_seeking(&membership->admission)) {
		dial_one(membership);
	}
}
