/*
 * Every λ each target counts its service and sends that to the hub, which answers with the target's parts.
 * The answer also says when the next round is, so that all count over the same interval. These two go over
 * the fabric, and over the link only while there is no beam.
 */
#include "cluster/join.h"
#include "cluster/membership/membership.h"
#include "cluster/stats.h"
#include "legacy.h"

#define BEAM_PAUSE_NS BB_NS_PER_SEC
/* The hub answers when all have been heard, or after this part of λ. */
#define PATIENCE 4

struct rounds_tally g_rounds;

static struct {
	struct fairshare_hub *hub;
	struct fairshare_spoke *own_spoke;
	uint64_t lambda_ns;
	uint64_t count_due_ns;
	uint64_t settle_due_ns; /* 0 unless a round is open */
	struct counting {
		struct task task;
		bool away;
		struct fairshare_count *counts;
		size_t count;
	} counting;
} rounds = {.lambda_ns = 100 * BB_NS_PER_MS};

/* The payload of FRAME_PARTS. */
struct parts {
	uint64_t next_round_ns; /* from now */
	struct fairshare_part parts[];
};

struct delivery {
	struct task task;
	size_t count;
	struct fairshare_part parts[];
};

void
rounds_start(void)
{
	rounds.hub = fairshare_hub_create();
	rounds.own_spoke = rounds.hub != NULL ? fairshare_spoke_create(rounds.hub, NULL) : NULL;
}

void
rounds_set_lambda(uint64_t lambda_ms)
{
	rounds.lambda_ns = lambda_ms * BB_NS_PER_MS;
	rounds.count_due_ns = bb_min(rounds.count_due_ns, envoy_now_ns() + rounds.lambda_ns);
}

static void
send_to(struct bond *bond, enum frame_type type, const void *payload, size_t size)
{
	if (beam_send(bond->beam, type, payload, size)) {
		g_rounds.fabric_messages++;
	} else if (bond->link->out.end == 0) {
		g_rounds.control_messages++;
		link_send(bond->link, type, payload, size);
	}
}

/* On the store's reactor. */
static void
take_parts(struct task *task)
{
	struct delivery *delivery = BB_CONTAINER_OF(task, struct delivery, task);

	vitals_take_parts(delivery->parts, delivery->count);
	free(delivery);
}

static void
deliver(const struct fairshare_part *parts, size_t count)
{
	struct delivery *delivery = must_alloc(sizeof(*delivery) + count * sizeof(*parts));

	g_rounds.rounds++;
	delivery->count = count;
	memcpy(delivery->parts, parts, count * sizeof(*parts));
	env_post(g_target.env, &delivery->task, take_parts);
}

/* ---- As the hub ---- */

static void
answer(void *bond, const struct fairshare_part *parts, size_t count)
{
	if (bond == NULL) {
		deliver(parts, count);
		return;
	}
	struct parts *message = must_alloc(sizeof(*message) + count * sizeof(*parts));

	message->next_round_ns = rounds.count_due_ns - bb_min(rounds.count_due_ns, envoy_now_ns());
	memcpy(message->parts, parts, count * sizeof(*parts));
	send_to(bond, FRAME_PARTS, message, sizeof(*message) + count * sizeof(*parts));
	free(message);
}

static void
settle_if_due(void)
{
	if (rounds.settle_due_ns != 0 &&
	    (fairshare_hub_has_all(rounds.hub) || envoy_now_ns() >= rounds.settle_due_ns)) {
		rounds.settle_due_ns = 0;
		fairshare_hub_settle(rounds.hub, envoy_now_ns(), rounds.lambda_ns, answer);
	}
}

static void
take_counts(struct bond *bond, const struct frame *frame)
{
	if (bond->spoke == NULL && rounds.hub != NULL) {
		bond->spoke = fairshare_spoke_create(rounds.hub, bond);
	}
	if (bond->spoke != NULL) {
		fairshare_spoke_take(bond->spoke, frame->payload,
				     frame->size / sizeof(struct fairshare_count), envoy_now_ns());
	}
}

void
rounds_receive(struct bond *bond, const struct frame *frame)
{
	const struct parts *message = frame->payload;

	if (frame->type == FRAME_COUNTS && bond->role == BOND_FOLLOWER) {
		take_counts(bond, frame);
	} else if (frame->type == FRAME_PARTS && bond->role == BOND_HUB && frame->size >= sizeof(*message)) {
		rounds.count_due_ns = envoy_now_ns() + bb_min(message->next_round_ns, rounds.lambda_ns);
		deliver(message->parts, (frame->size - sizeof(*message)) / sizeof(message->parts[0]));
	}
}

static void
on_beam_frame(void *bond, const struct frame *frame)
{
	rounds_receive(bond, frame);
}

struct knocking {
	struct task task;
	struct fabric_knock *knock;
	struct bb_session_key key; /* the follower's shard and pass */
};

static void
admit(struct task *task)
{
	struct knocking *knocking = BB_CONTAINER_OF(task, struct knocking, task);
	struct bond *bond = gossip_follower((uint32_t)knocking->key.id);

	if (bond != NULL && bond->pass == knocking->key.secret) {
		beam_close(bond->beam);
		beam_accept(&bond->beam, knocking->knock, on_beam_frame, bond);
	} else {
		fabric_reject(knocking->knock);
	}
	free(knocking);
}

void
cluster_answer_knock(struct cluster *context_, struct fabric_knock *knock, const struct bb_connect *greeting)
{
	struct knocking *knocking = malloc(sizeof(*knocking));

	if (knocking != NULL) {
		*knocking = (struct knocking){.knock = knock, .key = greeting->session};
	}
	if (knocking == NULL || !errand_for_envoy(&knocking->task, admit)) {
		fabric_reject(knock);
		free(knocking);
	}
}

void
rounds_end_bond(struct bond *bond)
{
	beam_close(bond->beam);
	fairshare_spoke_destroy(bond->spoke);
	bond->spoke = NULL;
}

/* ---- As any target ---- */

static void
send_counts(struct task *task)
{
	struct counting *counting = BB_CONTAINER_OF(task, struct counting, task);

	if (gossip_hub() != NULL) {
		send_to(gossip_hub(), FRAME_COUNTS, counting->counts,
			counting->count * sizeof(*counting->counts));
	} else {
		fairshare_spoke_take(rounds.own_spoke, counting->counts, counting->count, envoy_now_ns());
		rounds.settle_due_ns = envoy_now_ns() + rounds.lambda_ns / PATIENCE;
	}
	free(counting->counts);
	counting->away = false;
}

/* On the store's reactor. */
static void
count(struct task *task)
{
	struct counting *counting = BB_CONTAINER_OF(task, struct counting, task);

	vitals_count(&counting->counts, &counting->count);
	errand_for_envoy(task, send_counts);
}

static void
keep_beam(struct bond *hub)
{
	if (hub->beam == NULL && envoy_now_ns() >= hub->beam_due_ns) {
		const struct bb_connect greeting = {.magic = BB_ENVOY_MAGIC,
						    .session = {cluster_self(g_target.cluster), hub->pass}};

		hub->beam_due_ns = envoy_now_ns() + BEAM_PAUSE_NS;
		beam_connect(&hub->beam, &hub->fabric, &greeting, on_beam_frame, hub);
	}
}

uint64_t
rounds_tick(void)
{
	uint64_t now_ns = envoy_now_ns();

	if (rounds.own_spoke == NULL) {
		return UINT64_MAX;
	}
	if (gossip_hub() != NULL) {
		keep_beam(gossip_hub());
	}
	settle_if_due();
	if (!rounds.counting.away && now_ns >= rounds.count_due_ns) {
		rounds.counting.away = true;
		rounds.count_due_ns =
			bb_max(rounds.count_due_ns + rounds.lambda_ns, now_ns + rounds.lambda_ns * 3 / 4);
		env_post(g_target.env, &rounds.counting.task, count);
	}
	return bb_min(rounds.counting.away ? UINT64_MAX : rounds.count_due_ns,
		      rounds.settle_due_ns ?: UINT64_MAX);
}
