/*
 * Every target follows one hub, which is the first by shard that it can reach, and is its own hub until it
 * has found a better. Followers send the hub a beat, and get back a roll of who is up. A hub also visits the
 * members that do not follow it, which is how a new target, or the other half of a split, is found. Whenever
 * two meet, they even out their ledgers.
 */
#include <sodium.h>

#include "bdev/fairshare/service.h"
#include "cluster/fence.h"
#include "cluster/membership/membership.h"
#include "cluster/stats.h"
#include "fairshare/control.h"
#include "gate/gate.h"
#include "legacy.h"
#include "proto/cluster.h"

#define BEAT_NS (100 * BB_NS_PER_MS)
#define SILENCE_NS (2 * BB_NS_PER_SEC)
#define VISIT_PAUSE_NS (200 * BB_NS_PER_MS)
/* There is one visit in a tick, so the pause grows by this for each member that is waiting for one. */
#define VISIT_PAUSE_EACH_NS (10 * BB_NS_PER_MS)
/*
 * A roll has all the news, and the vitals of this many members in turn, so its size does not grow with them.
 */
#define ROLL_TURN 32

/*
 * A beat and a roll start with the sender's clock, and echo the other's. A lease counts from a time that has
 * come back, so frames that lay unread while a process was stopped grant nothing. A hub's echo grants the
 * lease, and is 0 if the hub has none itself.
 */
struct clocks {
	uint64_t own_ns;
	uint64_t echo_ns;
};

struct beat_frame {
	struct clocks clocks;
	struct target_stats stats;
};

struct roll_line {
	uint32_t shard;
	uint32_t up;
	struct target_stats stats;
};

struct roll_frame {
	struct clocks clocks;
	struct roll_line lines[BB_MEMBERS_MAX]; /* only those that are used are sent */
};

struct welcome {
	uint64_t pass;
	struct fabric_address fabric;
};

static struct {
	bool started;
	LIST_HEAD(, bond) bonds;
	struct bond *hub;
	unsigned followers;
	bool has_roll;
	uint64_t sure_ns; /* from when a member that has not come can be called down */
	uint64_t beat_due_ns;
	struct beat {
		struct task task;
		bool away;
		struct target_stats stats;
		uint64_t lambda_ms;
	} beat;
} gossip;

struct bond *
gossip_hub(void)
{
	return gossip.hub;
}

struct bond *
gossip_follower(uint32_t shard)
{
	const struct peer *peer = peers_find(shard);

	return peer != NULL ? peer->follower : NULL;
}

bool
gossip_has_roll(void)
{
	return gossip.has_roll;
}

static bool
can_be_visited(const struct peer *peer)
{
	return peer != peers_self() && peer->member.state != CLUSTER_RETIRED &&
	       peer->member.address.any.sa_family != 0;
}

bool
gossip_has_tried_all(void)
{
	for (unsigned i = 0; i < peers_count(); i++) {
		if (can_be_visited(peers_at(i)) && !peers_at(i)->visited) {
			return false;
		}
	}
	return true;
}

void
gossip_spread(const char *lines, const struct link *except)
{
	struct bond *bond;

	LIST_FOREACH(bond, &gossip.bonds, entry) {
		if (bond->introduced && bond->role != BOND_PARTING && bond->link != except) {
			link_send(bond->link, FRAME_ENTRIES, lines, strlen(lines));
		}
	}
}

/* ---- Changes of role ---- */

static void
become_hub(void)
{
	gossip.hub = NULL;
	g_rounds.hub = cluster_self(g_target.cluster);
	gossip.sure_ns = envoy_now_ns() + SILENCE_NS;
	for (unsigned i = 0; i < peers_count(); i++) {
		peers_at(i)->heard_ns = envoy_now_ns();
	}
}

static void
end_role(struct bond *bond)
{
	if (bond->role == BOND_HUB) {
		become_hub();
	} else if (bond->peer != NULL && bond->peer->follower == bond) {
		bond->peer->follower = NULL;
		gossip.followers--;
	}
	rounds_end_bond(bond);
	bond->role = BOND_PARTING;
}

/* The link closes when the other has said the same, so that what either sent before is read. */
static void
part(struct bond *bond)
{
	if (bond->role != BOND_PARTING) {
		end_role(bond);
		link_send(bond->link, FRAME_BYE, NULL, 0);
	}
}

static bool
would_follow(const struct peer *peer)
{
	return gossip.hub == NULL && peers_precedes(peer, peers_self());
}

/* ---- The lease of cluster/fence.h ---- */

/*
 * Entries go ahead of beats and rolls on each link, so by now this target knows what those who grant it knew.
 */
static void
renew_lease(uint64_t from_ns)
{
	if (peers_self()->member.state != CLUSTER_RETIRED) {
		fence_set_lease(from_ns + FENCE_LEASE_NS);
	}
}

static bool
hub_has_majority(uint64_t now_ns)
{
	unsigned members = 0, in_touch = 0;

	for (unsigned i = 0; i < peers_count(); i++) {
		const struct peer *peer = peers_at(i);

		if (peer->member.state != CLUSTER_RETIRED) {
			members++;
			in_touch +=
				peer == peers_self() || (peer->follower != NULL &&
							 peer->follower->echoed_ns + FENCE_LEASE_NS > now_ns);
		}
	}
	return 2 * in_touch > members;
}

/* ---- Rolls ---- */

/* Until it is admitted, this target may be on a wrong device. So it counts as down, with no vitals. */
static struct roll_line
line_of(const struct peer *peer)
{
	if (peer == peers_self() && !identity_is_admitted()) {
		return (struct roll_line){.shard = peer->member.shard};
	}
	return (struct roll_line){peer->member.shard, peer->member.up, peer->member.stats};
}

static void
send_roll(struct bond *bond, unsigned turn, bool grants_lease)
{
	static struct roll_frame roll;
	unsigned count = peers_count();
	bool sure = envoy_now_ns() >= gossip.sure_ns;
	bool has_news = bond->told != peers_news();
	size_t used = 0;

	assert(count > 0);
	turn = bb_min(turn, count);
	for (unsigned i = 0; i < (has_news ? count : turn); i++) {
		const struct peer *peer = peers_at((bond->cursor + i) % count);

		if (peer->news > bond->told || (i < turn && (peer->member.up || sure))) {
			roll.lines[used++] = line_of(peer);
		}
	}
	bond->told = peers_news();
	bond->cursor = (bond->cursor + turn) % count;
	roll.clocks = (struct clocks){fence_now_ns(), grants_lease ? bond->their_ns : 0};
	link_send(bond->link, FRAME_ROLL, &roll, sizeof(roll.clocks) + used * sizeof(roll.lines[0]));
}

static void
take_roll(struct bond *bond, const struct frame *frame)
{
	const struct clocks *clocks = frame->payload;
	const struct roll_line *lines = (const void *)(clocks + 1);

	if (bond->role != BOND_HUB) {
		return;
	}
	bond->their_ns = clocks->own_ns;
	if (clocks->echo_ns != 0) {
		renew_lease(clocks->echo_ns);
	}
	for (size_t i = 0; i < (frame->size - sizeof(*clocks)) / sizeof(*lines); i++) {
		struct peer *peer = peers_find(lines[i].shard);

		if (peer != NULL && peer != peers_self()) {
			peers_hear(peer, lines[i].up,
				   lines[i].stats.incarnation != 0 ? &lines[i].stats : NULL);
		}
	}
	gossip.has_roll = true;
}

static void
take_beat(struct bond *bond, const struct frame *frame)
{
	const struct beat_frame *beat = frame->payload;

	if (bond->role == BOND_FOLLOWER && beat->stats.incarnation != 0) {
		bond->their_ns = beat->clocks.own_ns;
		bond->echoed_ns = beat->clocks.echo_ns;
		peers_hear(bond->peer, true, &beat->stats);
	}
}

/* ---- Meeting ---- */

static void
introduce(struct link *link)
{
	const struct cluster_member *self = &peers_self()->member;
	struct intro intro = {.digest = entries_digest(),
			      .flags = gossip.hub == NULL ? INTRO_HUB : 0,
			      .address = self->address,
			      .stats = self->stats};

	memcpy(intro.name, self->name, sizeof(intro.name));
	identity_describe(&intro);
	link_send(link, FRAME_INTRO, &intro, sizeof(intro));
}

void
gossip_introduce_again(void)
{
	struct bond *bond;

	LIST_FOREACH(bond, &gossip.bonds, entry) {
		if (bond->introduced && bond->role != BOND_PARTING) {
			introduce(bond->link);
		}
	}
}

static void
take_intro(struct bond *bond, const struct frame *frame)
{
	struct intro *intro = frame->payload;

	intro->name[CLUSTER_NAME_MAX] = '\0';

	bool is_ours = identity_meet(intro);

	if (!bond->introduced && !bond->link->dialled) {
		introduce(bond->link);
		bond->peer = is_ours ? peers_need(intro->name) : NULL;
	}
	if (!is_ours || bond->peer == NULL || bond->peer == peers_self()) {
		bond->introduced = false;
		part(bond);
	}
	if (bond->introduced || bond->role == BOND_PARTING) {
		return;
	}
	bond->introduced = true;
	if (intro->digest != entries_digest()) {
		char *lines = entries_all();

		link_send(bond->link, FRAME_ENTRIES, lines, strlen(lines));
		free(lines);
	}
	if (!bond->link->dialled) {
		peers_set_address(bond->peer, &intro->address);
	}
	if (gossip.hub == NULL && !(intro->flags & INTRO_JOINING)) {
		peers_hear(bond->peer, true, &intro->stats);
	}
	if (!(intro->flags & INTRO_HUB) || !would_follow(bond->peer)) {
		if (bond->link->dialled) {
			part(bond);
		}
	} else if (bond->link->dialled) {
		bond->role = BOND_ASKING;
		link_send(bond->link, FRAME_FOLLOW, NULL, 0);
	} else {
		bond->peer->visit_due_ns = 0;
	}
}

static void
take_entries(struct bond *bond, const struct frame *frame)
{
	entries_take(frame->payload, bond->link);
}

static void
take_follow(struct bond *bond, const struct frame *frame)
{
	union bb_address reached = link_local_address(bond->link);
	struct welcome welcome = {0};

	(void)frame;
	if (gossip.hub != NULL || bond->role != BOND_VISIT) {
		part(bond);
		return;
	}
	if (bond->peer->follower != NULL) {
		part(bond->peer->follower);
	}
	/* Others that have lost the same hub may still be on their way. */
	if (gossip.followers++ == 0) {
		gossip.sure_ns = envoy_now_ns() + SILENCE_NS;
	}
	bond->role = BOND_FOLLOWER;
	bond->peer->follower = bond;
	bond->peer->visited = true;
	randombytes_buf(&bond->pass, sizeof(bond->pass));
	welcome.pass = bond->pass;
	fabric_listener_address(gate_listener(), &reached, &welcome.fabric);
	link_send(bond->link, FRAME_WELCOME, &welcome, sizeof(welcome));
	send_roll(bond, 0, false);
}

static void
take_welcome(struct bond *bond, const struct frame *frame)
{
	const struct welcome *welcome = frame->payload;
	struct bond *other;

	if (bond->role != BOND_ASKING || !would_follow(bond->peer)) {
		part(bond);
		return;
	}
	LIST_FOREACH(other, &gossip.bonds, entry) {
		if (other->role == BOND_FOLLOWER) {
			part(other);
		}
	}
	bond->role = BOND_HUB;
	bond->pass = welcome->pass;
	bond->fabric = welcome->fabric;
	bond->fabric.provider[sizeof(bond->fabric.provider) - 1] = '\0';
	bond->peer->visited = true;
	gossip.hub = bond;
	gossip.beat_due_ns = 0;
	g_rounds.hub = bond->peer->member.shard;
}

static void
take_bye(struct bond *bond, const struct frame *frame)
{
	(void)frame;
	part(bond);
	link_linger(bond->link);
}

static void
take_round(struct bond *bond, const struct frame *frame)
{
	rounds_receive(bond, frame);
}

static void
on_received(struct link *link, const struct frame *frame)
{
	static const struct {
		void (*take)(struct bond *bond, const struct frame *frame);
		size_t least_bytes;
		bool from_strangers;
	} frames[] = {
		[FRAME_INTRO] = {take_intro, sizeof(struct intro), true},
		[FRAME_ENTRIES] = {take_entries, 0, false},
		[FRAME_FOLLOW] = {take_follow, 0, false},
		[FRAME_WELCOME] = {take_welcome, sizeof(struct welcome), false},
		[FRAME_BYE] = {take_bye, 0, true},
		[FRAME_BEAT] = {take_beat, sizeof(struct beat_frame), false},
		[FRAME_ROLL] = {take_roll, sizeof(struct clocks), false},
		[FRAME_COUNTS] = {take_round, 0, false},
		[FRAME_PARTS] = {take_round, 0, false},
	};
	struct bond *bond = link->owner;

	link->deadline_ns = envoy_now_ns() + SILENCE_NS;
	/* Frames of a later version are passed over. */
	if (frame->type < BB_COUNT_OF(frames) && frames[frame->type].take != NULL &&
	    frame->size >= frames[frame->type].least_bytes &&
	    (bond->introduced || frames[frame->type].from_strangers)) {
		frames[frame->type].take(bond, frame);
	}
}

static void
on_closed(struct link *link, const char *why, bool refused)
{
	struct bond *bond = link->owner;
	bool lost = bond->role == BOND_HUB || bond->role == BOND_FOLLOWER;

	end_role(bond);
	if (lost) {
		peers_hear(bond->peer, false, NULL);
	}
	if (link->dialled) {
		bond->peer->visit = NULL;
		bond->peer->visited = true;
		if (refused) {
			peers_complain(bond->peer, why);
		}
	}
	LIST_REMOVE(bond, entry);
	free(bond);
}

static const struct link_calls calls = {introduce, on_received, on_closed};

static struct bond *
make_bond(void)
{
	struct bond *bond = must_alloc(sizeof(*bond));

	LIST_INSERT_HEAD(&gossip.bonds, bond, entry);
	return bond;
}

void
gossip_adopt(struct link *link)
{
	struct bond *bond = make_bond();

	bond->link = link;
	link->owner = bond;
	link->calls = &calls;
}

/* ---- The passing of time ---- */

static void
visit_one(void)
{
	unsigned strays = peers_count() - gossip.followers;

	for (unsigned i = 0; i < peers_count(); i++) {
		struct peer *peer = peers_at(i);

		if (can_be_visited(peer) && peer->visit == NULL && peer->follower == NULL &&
		    (gossip.hub == NULL ? peer->visit_due_ns <= envoy_now_ns() : !peer->visited)) {
			struct bond *bond = make_bond();

			bond->peer = peer;
			bond->link = peer->visit = link_dial(&peer->member, &calls, bond, SILENCE_NS);
			peer->visit_due_ns = envoy_now_ns() + VISIT_PAUSE_NS + strays * VISIT_PAUSE_EACH_NS;
			return;
		}
	}
}

static void
send_beat(struct task *task)
{
	uint64_t now_ns = fence_now_ns();
	bool has_majority = gossip.hub == NULL && hub_has_majority(now_ns);
	struct bond *bond;

	(void)task;
	gossip.beat.away = false;
	peers_hear(peers_self(), true, &gossip.beat.stats);
	rounds_set_lambda(gossip.beat.lambda_ms);
	if (gossip.hub != NULL) {
		const struct beat_frame beat = {{now_ns, gossip.hub->their_ns}, line_of(peers_self()).stats};

		link_send(gossip.hub->link, FRAME_BEAT, &beat, sizeof(beat));
	}
	if (has_majority) {
		renew_lease(now_ns);
	}
	LIST_FOREACH(bond, &gossip.bonds, entry) {
		if (bond->role == BOND_FOLLOWER) {
			send_roll(bond, ROLL_TURN, has_majority);
		}
	}
}

/* On the store's reactor, so that a target whose reactor hangs falls silent. */
static void
measure(struct task *task)
{
	gossip.beat.stats = vitals_measure();
	gossip.beat.lambda_ms = fairshare_get_options(fairshare_service()).lambda_ms;
	errand_for_envoy(task, send_beat);
}

static void
act_as_hub(void)
{
	for (unsigned i = 0; i < peers_count(); i++) {
		struct peer *peer = peers_at(i);

		if (peer->member.up && peer != peers_self() && peer->follower == NULL &&
		    peer->heard_ns + SILENCE_NS < envoy_now_ns()) {
			peers_hear(peer, false, NULL);
		}
	}
	for (unsigned i = 0; i < peers_count(); i++) {
		struct bond *follower = peers_at(i)->follower;

		if (follower != NULL && follower->told != peers_news()) {
			send_roll(follower, 0, false);
		}
	}
}

void
gossip_note_admission(void)
{
	struct bond *bond;

	gossip.beat_due_ns = 0;
	LIST_FOREACH(bond, &gossip.bonds, entry) {
		bond->told = 0;
	}
}

void
gossip_start(void)
{
	gossip.started = true;
	become_hub();
}

void
gossip_tick(void)
{
	if (!gossip.started) {
		return;
	}
	if (gossip.hub != NULL && !peers_precedes(gossip.hub->peer, peers_self())) {
		part(gossip.hub);
	}
	if (gossip.hub == NULL || identity_is_seeking()) {
		visit_one();
	}
	if (gossip.hub == NULL) {
		act_as_hub();
	}
	if (!gossip.beat.away && envoy_now_ns() >= gossip.beat_due_ns) {
		gossip.beat.away = true;
		gossip.beat_due_ns = envoy_now_ns() + BEAT_NS;
		env_post(g_target.env, &gossip.beat.task, measure);
	}
}
