#include "cluster/membership/rounds.h"

#define FIRST_LAMBDA_NS (100 * BB_NS_PER_MS) /* until the first heartbeat has read the setting */
#define CHANNEL_PAUSE_NS BB_NS_PER_SEC

/* The aggregator answers when all have been heard, or after this part of λ. */
#define PATIENCE 4

/* The payload of FRAME_PARTS. */
struct parts_frame {
	uint64_t next_round_ns; /* from now */
	struct fairshare_part parts[];
};

/* Any round may be lost, so a frame is dropped rather than queued behind others. */
static void
send_to(struct peering *peering, enum frame_type type, const void *payload, size_t size)
{
	if (channel_send(peering->channel, type, payload, size)) {
		peering->membership->status.fabric_messages++;
	} else if (link_is_idle(peering->link)) {
		peering->membership->status.control_messages++;
		link_send(peering->link, type, payload, size);
	}
}

/* ---- The end of a round: this target's parts go to its scheduler ---- */

struct delivery {
	struct task task;
	struct cluster *cluster;
	size_t count;
	struct fairshare_part parts[];
};

/* On the store's reactor. */
static void
take_parts(struct task *task)
{
	struct delivery *delivery = BB_CONTAINER_OF(task, struct delivery, task);

	stats_take_parts(delivery->cluster, delivery->parts, delivery->count);
	free(delivery);
}

static void
deliver(struct membership *membership, const struct fairshare_part *parts, size_t count)
{
	struct delivery *delivery =
		env_must_alloc(membership->env, sizeof(*delivery) + count * sizeof(*parts));

	membership->status.rounds++;
	delivery->cluster = membership->cluster;
	delivery->count = count;
	if (count > 0) {
		memcpy(delivery->parts, parts, count * sizeof(*parts));
	}
	env_post(membership->cluster->env, &delivery->task, take_parts);
}

/* ---- As the aggregator ---- */

static void
answer(void *owner, const struct fairshare_part *parts, size_t count)
{
	struct peering *peering = owner;
	struct membership *membership = peering->membership;

	if (peering == &membership->rounds.own) {
		deliver(membership, parts, count);
		return;
	}
	size_t size = sizeof(struct parts_frame) + count * sizeof(*parts);
	struct parts_frame *frame = env_must_alloc(membership->env, size);
	uint64_t due_ns = membership->rounds.count_due_ns;

	frame->next_round_ns = due_ns - bb_min(due_ns, membership->env->now_ns);
	if (count > 0) {
		memcpy(frame->parts, parts, count * sizeof(*parts));
	}
	send_to(peering, FRAME_PARTS, frame, size);
	free(frame);
}

static void
settle(struct timer *timer)
{
	struct membership *membership = BB_CONTAINER_OF(timer, struct membership, rounds.settle_timer);

	fairshare_aggregator_settle(membership->rounds.aggregator, membership->env->now_ns,
				    membership->rounds.lambda_ns, answer);
}

static void
take_counts(struct peering *from, const struct fairshare_count *counts, size_t count)
{
	struct rounds *rounds = &from->membership->rounds;
	struct env *env = from->membership->env;

	if (from->reporter == NULL && rounds->aggregator != NULL) {
		from->reporter = fairshare_reporter_create(rounds->aggregator, from);
	}
	if (from->reporter == NULL) {
		return;
	}
	fairshare_reporter_take(from->reporter, counts, count, env->now_ns);
	if (from == &rounds->own) {
		timer_set(env, &rounds->settle_timer, env->now_ns + rounds->lambda_ns / PATIENCE, settle);
	}
	if (timer_is_running(&rounds->settle_timer) && fairshare_aggregator_has_all(rounds->aggregator)) {
		timer_set(env, &rounds->settle_timer, env->now_ns, settle);
	}
}

/* ---- The start of a round: this target's counts go to the aggregator ---- */

static void begin_round(struct timer *timer);

/* While the store's reactor is counting, the next round waits for it. */
static void
schedule_round(struct membership *membership, uint64_t due_ns)
{
	struct rounds *rounds = &membership->rounds;

	rounds->count_due_ns = due_ns;
	if (!rounds->is_counting) {
		timer_set(membership->env, &rounds->count_timer, due_ns, begin_round);
	}
}

static void
send_counts(struct task *task)
{
	struct membership *membership = BB_CONTAINER_OF(task, struct membership, rounds.task);
	struct rounds *rounds = &membership->rounds;

	if (membership->aggregator != NULL) {
		send_to(membership->aggregator, FRAME_COUNTS, rounds->counts,
			rounds->count * sizeof(*rounds->counts));
	} else {
		take_counts(&rounds->own, rounds->counts, rounds->count);
	}
	free(rounds->counts);
	rounds->is_counting = false;
	schedule_round(membership, rounds->count_due_ns);
}

/* On the store's reactor. */
static void
count_service(struct task *task)
{
	struct membership *membership = BB_CONTAINER_OF(task, struct membership, rounds.task);
	struct cluster *cluster = membership->cluster;

	if (cluster->ledger_env != NULL) {
		stats_count(cluster, &membership->rounds.counts, &membership->rounds.count);
		env_post(cluster->ledger_env, task, send_counts);
	}
}

static void
begin_round(struct timer *timer)
{
	struct membership *membership = BB_CONTAINER_OF(timer, struct membership, rounds.count_timer);
	struct rounds *rounds = &membership->rounds;

	rounds->is_counting = true;
	rounds->count_due_ns = bb_max(rounds->count_due_ns + rounds->lambda_ns,
				      membership->env->now_ns + rounds->lambda_ns * 3 / 4);
	env_post(membership->cluster->env, &rounds->task, count_service);
}

void
rounds_set_lambda(struct membership *membership, uint64_t lambda_ns)
{
	membership->rounds.lambda_ns = lambda_ns;
	schedule_round(membership,
		       bb_min(membership->rounds.count_due_ns, membership->env->now_ns + lambda_ns));
}

/* ---- Frames and channels ---- */

void
rounds_take(struct peering *peering, const struct frame *frame)
{
	struct membership *membership = peering->membership;
	const struct parts_frame *parts = frame->payload;

	if (frame->type == FRAME_COUNTS && peering->role == PEERING_FOLLOWER) {
		take_counts(peering, frame->payload, frame->size / sizeof(struct fairshare_count));
	} else if (frame->type == FRAME_PARTS && peering->role == PEERING_AGGREGATOR &&
		   frame->size >= sizeof(*parts)) {
		schedule_round(membership, membership->env->now_ns + bb_min(parts->next_round_ns,
									    membership->rounds.lambda_ns));
		deliver(membership, parts->parts, (frame->size - sizeof(*parts)) / sizeof(parts->parts[0]));
	}
}

static void
take_from_channel(void *peering, const struct frame *frame)
{
	rounds_take(peering, frame);
}

void
rounds_accept(struct membership *membership, struct fabric_knock *knock, struct bb_session_key key)
{
	const struct peer *peer = view_find(&membership->view, (uint32_t)key.id);
	struct peering *follower = peer != NULL ? peer->follower : NULL;

	if (follower == NULL || follower->pass != key.secret) {
		fabric_reject(knock);
		return;
	}
	channel_close(follower->channel);
	channel_accept(&membership->channels, &follower->channel, knock, take_from_channel, follower);
}

void
rounds_tick(struct membership *membership)
{
	struct peering *aggregator = membership->aggregator;
	uint64_t now_ns = membership->env->now_ns;

	if (aggregator == NULL || aggregator->channel != NULL || now_ns < aggregator->channel_due_ns) {
		return;
	}
	const struct bb_connect greeting = {
		.magic = BB_MEMBERSHIP_MAGIC,
		.session = {membership->view.self->member.shard, aggregator->pass}};

	aggregator->channel_due_ns = now_ns + CHANNEL_PAUSE_NS;
	channel_connect(&membership->channels, &aggregator->channel, &aggregator->fabric, &greeting,
			take_from_channel, aggregator);
}

void
rounds_end_peering(struct peering *peering)
{
	channel_close(peering->channel);
	fairshare_reporter_destroy(peering->reporter);
	peering->reporter = NULL;
}

void
rounds_start(struct membership *membership)
{
	membership->rounds.aggregator = fairshare_aggregator_create();
	membership->rounds.own.membership = membership;
	rounds_set_lambda(membership, FIRST_LAMBDA_NS);
}

void
rounds_stop(struct membership *membership)
{
	struct rounds *rounds = &membership->rounds;

	timer_cancel(membership->env, &rounds->count_timer);
	timer_cancel(membership->env, &rounds->settle_timer);
	rounds_end_peering(&rounds->own);
	if (rounds->aggregator != NULL) {
		fairshare_aggregator_destroy(rounds->aggregator);
	}
}
