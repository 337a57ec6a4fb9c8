/*
 * The caller's side. Each member is asked by a fiber of its own, through a peer_caller of its own. A caller
 * has only so many requests in flight, so with a shared one, silent members would hold up the rest.
 */
#include "cluster/entries/entries.h"
#include "cluster/relay.h"
#include "cluster/relay/wire.h"
#include "rpc/peer.h"

/*
 * How long a member's process may take to show that it runs. It then has the relay's whole timeout. One that
 * is thought to be down has only a moment, so that an operator is not kept waiting for it.
 */
#define UP_PATIENCE_NS (3 * BB_NS_PER_SEC)
#define DOWN_PATIENCE_NS (300 * BB_NS_PER_MS)

#define ANSWER_BYTES_MAX (128 * BB_MIB)
#define FIBERS_PER_POLL 16

struct relay {
	struct cluster *cluster;
	LIST_ENTRY(relay) link;
	enum relay_kind kind;
	char *text;
	uint64_t cluster_id;
	struct relay_answers *answers;
	unsigned started; /* the answers that a fiber has taken on */
	unsigned running;
	struct condition ended; /* all its fibers have, or this target is stopping */
};

/* ---- One member ---- */

static int
result_bytes(const struct peer_call *call)
{
	return (int)bb_min(call->reply.length - sizeof(call->reply), call->result.iov_len);
}

/* If it fails, the answer says why. */
static int
send_request(struct relay *relay, struct relay_answer *answer, struct peer_call *call)
{
	const struct cluster_member *member = cluster_find(relay->cluster, answer->shard);
	uint64_t patience_ns = member->up ? UP_PATIENCE_NS : DOWN_PATIENCE_NS;
	int rc = peer_call(answer->caller, member->shard, &member->address, patience_ns, call);

	if (rc == -EREMOTEIO) {
		bb_error_set(&answer->why_not, "%.*s", result_bytes(call), (char *)call->result.iov_base);
	} else if (rc == -ESHUTDOWN && relay->cluster->relays.is_stopping) {
		bb_error_set(&answer->why_not, "this target is stopping");
	} else if (rc == -ESHUTDOWN) {
		bb_error_set(&answer->why_not, "it does not answer");
	} else if (rc == -ENOTCONN) {
		answer->is_not_running = call->cause == ECONNREFUSED;
		answer->why_not = call->why;
	} else if (rc != 0) {
		bb_error_set(&answer->why_not, "%s", strerror(-rc));
	}
	return rc;
}

/* One call, with as many requests as its answer takes. Sets `answer->text`, or says why not. */
static int
call_member(struct relay *relay, struct relay_answer *answer, struct iovec text)
{
	char piece[BB_INLINE_READ_MAX];
	struct bb_text whole = {0};
	int rc = 0;

	free(answer->text);
	answer->text = NULL;
	while (rc == 0 && answer->text == NULL) {
		struct peer_call call = {.request = {.op = BB_OP_RELAY,
						     .offset = whole.size,
						     .size = relay->cluster_id,
						     .arg.mode = relay->kind},
					 .data = whole.size == 0 ? text : (struct iovec){0},
					 .result = {piece, sizeof(piece)}};

		rc = send_request(relay, answer, &call);
		if (rc != 0) {
			break;
		}
		bb_text_add(&whole, "%.*s", result_bytes(&call), piece);
		if (whole.size == call.reply.value) {
			answer->text = bb_text_end(&whole);
		} else if (whole.size == call.request.offset || call.reply.value > ANSWER_BYTES_MAX ||
			   whole.size > call.reply.value) {
			rc = bb_fail(&answer->why_not, -EPROTO, "its answer is malformed, or too long");
		}
	}
	if (rc != 0) {
		free(whole.bytes);
	}
	return rc;
}

/* How much of the text one call takes. A push may be cut after any line, since each entry stands by itself.
 */
static size_t
part_bytes(const char *text)
{
	size_t size = strlen(text);
	const char *newline = memrchr(text, '\n', bb_min(size, RELAY_TEXT_MAX));

	return newline != NULL ? (size_t)(newline + 1 - text) : size;
}

static void
ask_next_member(void *argument)
{
	struct relay *relay = argument;
	struct relay_answer *answer = &relay->answers->at[relay->started++];
	char *rest = relay->text;
	struct iovec part;

	do {
		part = (struct iovec){rest, part_bytes(rest)};
		rest += part.iov_len;
	} while (call_member(relay, answer, part) == 0 && rest[0] != '\0');
	peer_caller_destroy(answer->caller);
	answer->caller = NULL;
	if (--relay->running == 0) {
		condition_signal(&relay->ended);
	}
}

/* ---- All of them ---- */

static int
check_running(const struct cluster *cluster, struct bb_error *error)
{
	if (cluster_is_alone(cluster)) {
		return bb_fail(error, -EBUSY, "this target is in no cluster");
	}
	if (!cluster->has_joined || cluster->relays.is_stopping) {
		return bb_fail(error, -EBUSY, "this target is starting or stopping");
	}
	return 0;
}

/* The fibers take on the answers in order, so none is started after one that cannot be. */
static void
start_fibers(struct relay *relay)
{
	struct cluster *cluster = relay->cluster;
	bool is_short = false;

	for (unsigned i = 0; i < relay->answers->count; i++) {
		struct relay_answer *answer = &relay->answers->at[i];

		answer->caller =
			peer_caller_create(cluster->server, &(struct peer_identity){.is_operator = true});
		if (is_short || answer->caller == NULL ||
		    fiber_start(cluster->env, ask_next_member, relay) != 0) {
			is_short = true;
			bb_error_set(&answer->why_not, "memory is short");
			peer_caller_destroy(answer->caller);
			answer->caller = NULL;
		} else {
			relay->running++;
		}
		if ((i + 1) % FIBERS_PER_POLL == 0) {
			fiber_yield(cluster->env);
		}
	}
}

static int
ask_all(struct relay *relay, uint64_t timeout_ns, struct bb_error *error)
{
	struct cluster *cluster = relay->cluster;
	int rc = check_running(cluster, error);

	if (rc != 0) {
		return rc;
	}
	LIST_INSERT_HEAD(&cluster->relays.sent, relay, link);
	start_fibers(relay);
	if (relay->running > 0 && !cluster->relays.is_stopping) {
		condition_wait(cluster->env, &relay->ended, timeout_ns);
	}
	for (unsigned i = 0; i < relay->answers->count; i++) {
		peer_caller_cancel(relay->answers->at[i].caller);
	}
	while (relay->running > 0) {
		condition_wait(cluster->env, &relay->ended, UINT64_MAX);
	}
	LIST_REMOVE(relay, link);
	condition_signal(&cluster->relays.one_ended);
	return 0;
}

int
cluster_relay(struct cluster *cluster, const char *request, uint64_t timeout_ns,
	      struct relay_answers *answers, struct bb_error *error)
{
	struct relay relay = {
		.cluster = cluster, .kind = RELAY_CALL, .text = (char *)request, .answers = answers};

	return ask_all(&relay, timeout_ns, error);
}

static int
copy_latest(struct membership *membership, void *argument)
{
	struct relay *relay = argument;

	relay->text = entries_latest(&membership->entries);
	relay->cluster_id = membership->identity.id;
	return 0;
}

int
cluster_push_settings(struct cluster *cluster, uint64_t timeout_ns, struct relay_answers *answers,
		      struct bb_error *error)
{
	struct relay relay = {.cluster = cluster, .kind = RELAY_PUSH, .answers = answers};
	int rc = check_running(cluster, error);

	/* It does not wait for the inbox, since this target's log may be the reason for the push. */
	rc = rc ?: entries_peek(cluster, copy_latest, &relay);
	rc = rc ?: ask_all(&relay, timeout_ns, error);
	free(relay.text);
	return rc;
}

int
cluster_take_census(struct cluster *cluster, uint32_t suspect, struct cluster_census *census,
		    struct bb_error *error)
{
	struct relay_answers *answers = relay_answers_create(cluster);
	struct relay relay = {.cluster = cluster, .kind = RELAY_PING, .text = "", .answers = answers};

	*census = (struct cluster_census){0};
	for (unsigned i = 0; i < cluster_member_count(cluster); i++) {
		const struct cluster_member *member = cluster_member_at(cluster, i);

		census->members += member->state != CLUSTER_RETIRED;
		if (member->state != CLUSTER_RETIRED && !member->up) {
			answers->at[answers->count++].shard = member->shard;
		}
	}
	int rc = ask_all(&relay, RELAY_PUSH_TIMEOUT_NS, error);

	for (const struct relay_answer *answer = answers->at; answer < answers->at + answers->count;
	     answer++) {
		census->suspect_answered |= answer->shard == suspect && answer->text != NULL;
		census->silent += !answer->is_not_running;
	}
	relay_answers_destroy(answers);
	return rc;
}

void
relays_stop(struct cluster *cluster)
{
	struct relay *relay;

	cluster->relays.is_stopping = true;
	LIST_FOREACH(relay, &cluster->relays.sent, link) {
		condition_signal(&relay->ended);
	}
	served_calls_interrupt(cluster);
	while (!LIST_EMPTY(&cluster->relays.sent) || !LIST_EMPTY(&cluster->relays.served)) {
		condition_wait(cluster->env, &cluster->relays.one_ended, UINT64_MAX);
	}
}

/* ---- Lists of answers ---- */

struct relay_answers *
relay_answers_create(struct cluster *cluster)
{
	return env_must_alloc(cluster->env,
			      sizeof(struct relay_answers) +
				      cluster_member_count(cluster) * sizeof(struct relay_answer));
}

void
relay_answers_destroy(struct relay_answers *answers)
{
	for (unsigned i = 0; i < answers->count; i++) {
		free(answers->at[i].text);
	}
	free(answers);
}

void
relay_answers_add(struct relay_answers *answers, uint32_t shard)
{
	for (unsigned i = 0; i < answers->count; i++) {
		if (answers->at[i].shard == shard) {
			return;
		}
	}
	answers->at[answers->count++].shard = shard;
}

void
relay_answers_add_all(struct relay_answers *answers, struct cluster *cluster)
{
	assert(answers->count == 0);
	for (unsigned i = 0; i < cluster_member_count(cluster); i++) {
		if (cluster_member_at(cluster, i)->state != CLUSTER_RETIRED) {
			answers->at[answers->count++].shard = cluster_member_at(cluster, i)->shard;
		}
	}
}
