/*
 * An operator's call to other targets, over a link to each. The callee's envoy passes it to that target's own
 * RPC socket. A push brings the latest settings instead, and is answered when they are in force and durable.
 */
#include <json-c/json.h>

#include "spdk/string.h"

#include "cluster/key.h"
#include "cluster/membership/membership.h"

/* A target that is thought to be down gets only this long to show otherwise. */
#define DOWN_TIMEOUT_NS (300 * BB_NS_PER_MS)
#define GREETING_TIMEOUT_NS (3 * BB_NS_PER_SEC)
#define SERVING_TIMEOUT_NS (86400 * BB_NS_PER_SEC) /* the caller hangs up first */

/* ---- The caller ---- */

static void
end_one(struct relay *relay)
{
	if (--relay->pending == 0) {
		errand_for_store(&relay->errand, relay->done);
	}
}

static void
on_opened(struct link *link)
{
	const struct relay *relay = ((struct answer *)link->owner)->relay;

	link->deadline_ns = envoy_now_ns() + relay->timeout_ns;
	if (relay->request != NULL) {
		link_send(link, FRAME_CALL, relay->request, strlen(relay->request));
		return;
	}
	struct intro intro = {0};
	char *lines = entries_latest();
	struct stream push = {0};

	identity_describe(&intro);
	if (stream_append(&push, &intro.cluster, sizeof(intro.cluster)) &&
	    stream_append(&push, lines, strlen(lines) + 1)) {
		link_send(link, FRAME_PUSH, push.bytes, push.end);
	}
	free(push.bytes);
	free(lines);
}

static void
on_answered(struct link *link, const struct frame *frame)
{
	struct answer *answer = link->owner;

	answer->text = frame->type == FRAME_ANSWER ? strdup(frame->payload) : NULL;
	link_close(link, frame->type == FRAME_REFUSAL ? frame->payload : "memory is short");
}

static void
on_call_closed(struct link *link, const char *why, bool refused)
{
	struct answer *answer = link->owner;

	(void)refused;
	bb_error_set(&answer->why_not, "%s", why);
	end_one(answer->relay);
}

void
relay_begin(struct task *task)
{
	static const struct link_calls calls = {on_opened, on_answered, on_call_closed};
	struct relay *relay = BB_CONTAINER_OF(task, struct relay, errand.task);

	relay->pending = relay->count + 1;
	for (struct answer *answer = relay->answers; answer < relay->answers + relay->count; answer++) {
		const struct cluster_member *member = &peers_find(answer->shard)->member;

		answer->relay = relay;
		link_dial(member, &calls, answer,
			  bb_min(relay->timeout_ns, member->up ? GREETING_TIMEOUT_NS : DOWN_TIMEOUT_NS));
	}
	end_one(relay);
}

/* ---- The callee. While the two links of a call are open, each is the other's owner. ---- */

static void
reply(struct link *link, enum frame_type type, const char *text)
{
	link_send(link, type, text, strlen(text));
	link_linger(link);
}

static struct link *
let_go(struct link *link)
{
	struct link *other = link->owner;

	if (other != NULL) {
		other->owner = link->owner = NULL;
	}
	return other;
}

static void
on_own_answer(struct link *link, const struct frame *frame)
{
	struct link *caller = let_go(link);

	if (caller != NULL) {
		reply(caller, FRAME_ANSWER, frame->payload);
	}
}

static void
on_own_closed(struct link *link, const char *why, bool refused)
{
	struct link *caller = let_go(link);
	struct bb_error error;

	(void)refused;
	if (caller != NULL) {
		bb_error_set(&error, "its RPC socket failed: %s", why);
		reply(caller, FRAME_REFUSAL, error.text);
	}
}

/*
 * Under --auth none with no key, whoever reaches the port is a peer. They may then steer the scheduler, but
 * not have SPDK open files as the target's user.
 */
static bool
is_allowed(const char *method)
{
	return key_is_secret() || after_prefix(method, "bbtarget_") != NULL ||
	       after_prefix(method, "fairshare_") != NULL || strstr(method, "_get_") != NULL;
}

static void
serve_call(struct link *link, const char *text)
{
	static const struct link_calls calls = {.received = on_own_answer, .closed = on_own_closed};
	json_object *request = json_tokener_parse(text);
	json_object *method = NULL;

	if (!json_object_object_get_ex(request, "method", &method) ||
	    !json_object_is_type(method, json_type_string)) {
		reply(link, FRAME_REFUSAL, "the call is malformed");
	} else if (!is_allowed(json_object_get_string(method))) {
		reply(link, FRAME_REFUSAL,
		      "without --cluster-key, only bbtarget's own methods and those that read are passed on");
	} else if (g_briefing.rpc_socket == NULL) {
		reply(link, FRAME_REFUSAL, "it has no RPC socket");
	} else {
		/* Written anew, so that SPDK reads the one method that was checked. */
		link->owner = link_ask(g_briefing.rpc_socket,
				       json_object_to_json_string_ext(request, JSON_C_TO_STRING_PLAIN),
				       &calls, link, SERVING_TIMEOUT_NS);
	}
	json_object_put(request);
}

struct receipt {
	struct errand errand;
	uint64_t link_serial;
	int status;
};

static void
send_receipt(struct task *task)
{
	struct receipt *receipt = BB_CONTAINER_OF(task, struct receipt, errand.task);
	struct link *link = link_find(receipt->link_serial);
	struct bb_error error;

	if (link != NULL && receipt->status == 0) {
		reply(link, FRAME_ANSWER, "{\"result\":true}");
	} else if (link != NULL) {
		bb_error_set(&error, "its store cannot keep settings: %s", spdk_strerror(-receipt->status));
		reply(link, FRAME_REFUSAL, error.text);
	}
	free(receipt);
}

/* On the store's reactor, behind all that the push has brought. */
static int
confirm(struct errand *errand)
{
	struct receipt *receipt = BB_CONTAINER_OF(errand, struct receipt, errand);

	if (errand->sync_status > 0) {
		return -EAGAIN;
	}
	receipt->status = errand->sync_status ?: record_status();
	if (!errand_for_envoy(&errand->task, send_receipt)) {
		free(receipt);
	}
	return 0;
}

static void
serve_push(struct link *link, const struct frame *frame)
{
	struct intro own = {0};
	uint64_t cluster = *(const uint64_t *)frame->payload;

	identity_describe(&own);
	if (cluster != own.cluster && cluster != 0 && own.cluster != 0) {
		reply(link, FRAME_REFUSAL, "its device belongs to another cluster");
		return;
	}
	struct receipt *receipt = must_alloc(sizeof(*receipt));

	entries_take((char *)frame->payload + sizeof(cluster), link);
	envoy_flush();
	receipt->link_serial = link->serial;
	errand_for_store(&receipt->errand, confirm);
}

static void
on_asked(struct link *link, const struct frame *frame)
{
	link->deadline_ns = envoy_now_ns() + SERVING_TIMEOUT_NS;
	if (frame->type == FRAME_CALL && link->owner == NULL) {
		serve_call(link, frame->payload);
	} else if (frame->type == FRAME_PUSH && frame->size >= sizeof(uint64_t)) {
		serve_push(link, frame);
	} else {
		link_close(link, "");
	}
}

static void
on_caller_closed(struct link *link, const char *why, bool refused)
{
	struct link *own = let_go(link);

	(void)refused;
	if (own != NULL) {
		link_close(own, why);
	}
}

void
relay_adopt(struct link *link)
{
	static const struct link_calls calls = {.received = on_asked, .closed = on_caller_closed};

	link->calls = &calls;
}
