/*
 * The callee's side. A call may take minutes, and its answer may be megabytes. So a fiber carries it out and
 * keeps the answer, while the caller's request waits in a queue, where it holds no buffer.
 */
#include <json-c/json.h>
#include <stdio.h>
#include <sys/un.h>

#include "cluster/entries/entries.h"
#include "cluster/relay.h"
#include "cluster/relay/wire.h"
#include "env/socket.h"
#include "rpc/call.h"
#include "rpc/wait_queue.h"
#include "store/commit.h"

/* How soon a call is given up after its caller has hung up. */
#define LOOK_EVERY_NS BB_NS_PER_SEC

#define READ_BYTES (64 * BB_KIB)

struct served_call {
	struct cluster *cluster;
	LIST_ENTRY(served_call) link;
	uint64_t session_id; /* 0 once the caller has had the whole answer */
	enum relay_kind kind;
	uint64_t cluster_id;
	struct request_list waiting;
	struct condition changed;
	struct env_socket socket;

	bool is_done;
	struct stream answer;
	struct bb_error refusal; /* empty unless it has failed */

	char text[];
};

static bool
is_wanted(const struct served_call *served)
{
	return served->session_id != 0 && !served->cluster->relays.is_stopping &&
	       session_is_live(served->cluster->server, served->session_id);
}

/* Returns whether it is still wanted. */
static bool
wait_for_change(struct served_call *served)
{
	if (is_wanted(served)) {
		condition_wait(served->cluster->env, &served->changed, LOOK_EVERY_NS);
	}
	return is_wanted(served);
}

/* ---- A JSON-RPC call, which goes to this target's own RPC socket ---- */

static void
on_ready(struct env_socket *socket, uint32_t events)
{
	(void)events;
	condition_signal(&BB_CONTAINER_OF(socket, struct served_call, socket)->changed);
}

/* Passes on the result of a send or a receive. For -EAGAIN it waits for the socket, and gives 0. */
static ssize_t
wait_if_blocked(struct served_call *served, ssize_t result, uint32_t events)
{
	if (result != -EAGAIN) {
		return result;
	}
	int rc = socket_watch(served->cluster->env, &served->socket, events);

	return rc != 0 || wait_for_change(served) ? rc : -ECANCELED;
}

/* The answer is one line. */
static int
ask_rpc_socket(struct served_call *served, const char *request)
{
	struct env *env = served->cluster->env;
	struct stream *answer = &served->answer;
	struct sockaddr_un address = {.sun_family = AF_UNIX};

	snprintf(address.sun_path, sizeof(address.sun_path), "%s", served->cluster->config.rpc_socket);

	ssize_t moved =
		socket_connect(env, &served->socket, (struct sockaddr *)&address, sizeof(address), false);

	while (moved >= 0 && *(request += moved) != '\0') {
		moved = wait_if_blocked(served, socket_send(env, &served->socket, request, strlen(request)),
					POLLOUT);
	}
	while (moved >= 0 && (answer->end == 0 || answer->bytes[answer->end - 1] != '\n')) {
		char *room = stream_reserve(answer, READ_BYTES);

		moved = room != NULL ? socket_receive(env, &served->socket, room, READ_BYTES) : -ENOMEM;
		if (moved == 0) {
			return bb_fail(&served->refusal, -EPIPE,
				       "its RPC socket failed: it closed the connection");
		}
		moved = wait_if_blocked(served, moved, POLLIN);
		answer->end += (size_t)bb_max(moved, 0);
	}
	if (moved < 0) {
		return bb_fail(&served->refusal, (int)moved, "its RPC socket failed: %s",
			       strerror((int)-moved));
	}
	answer->end--;
	return 0;
}

/*
 * Under --auth none with no key, whoever reaches the port is a peer. They may then steer the scheduler, but
 * not have SPDK open files as the target's user.
 */
static bool
is_allowed(const struct cluster_config *config, const char *method)
{
	return config->key_is_secret || after_prefix(method, "bbtarget_") != NULL ||
	       after_prefix(method, "fairshare_") != NULL || strstr(method, "_get_") != NULL;
}

static void
pass_on_call(struct served_call *served)
{
	const struct cluster_config *config = &served->cluster->config;
	json_object *request = json_tokener_parse(served->text);
	json_object *method = NULL;

	if (!json_object_object_get_ex(request, "method", &method) ||
	    !json_object_is_type(method, json_type_string)) {
		bb_error_set(&served->refusal, "the call is malformed");
	} else if (!is_allowed(config, json_object_get_string(method))) {
		bb_error_set(&served->refusal,
			     "without --cluster-key, only bbtarget's own methods and those that "
			     "read are passed on");
	} else if (config->rpc_socket == NULL) {
		bb_error_set(&served->refusal, "it has no RPC socket");
	} else {
		/* Written anew, so that SPDK reads the one method that was checked. */
		ask_rpc_socket(served, json_object_to_json_string_ext(request, JSON_C_TO_STRING_PLAIN));
		socket_close(served->cluster->env, &served->socket, false);
	}
	json_object_put(request);
}

/* ---- A push, which is answered when its settings are in force and durable ---- */

/* On the membership thread. */
static int
merge_push(struct membership *membership, void *argument)
{
	struct served_call *served = argument;
	uint64_t own = membership->identity.id;

	if (served->cluster_id != own && served->cluster_id != 0 && own != 0) {
		return bb_fail(&served->refusal, -EXDEV, "its device belongs to another cluster");
	}
	entries_take(membership, served->text, NULL);
	return 0;
}

static void
take_push(struct served_call *served)
{
	static const char kept[] = "{\"result\":true}";
	struct cluster *cluster = served->cluster;

	if (entries_call(cluster, merge_push, served) != 0) {
		return;
	}
	/* Asked first, because a page that the store takes only during the wait may not be durable after it.
	 */
	int refusal = record_status(&cluster->record, 0, RECORD_PAGES);
	int rc = store_sync(cluster->store) ?: refusal;

	if (rc != 0) {
		bb_error_set(&served->refusal, "its store cannot keep settings: %s", strerror(-rc));
	} else if (!stream_append(&served->answer, kept, strlen(kept))) {
		bb_error_set(&served->refusal, "memory is short");
	}
}

/* ---- Either ---- */

static void
serve(void *argument)
{
	struct served_call *served = argument;
	struct cluster *cluster = served->cluster;

	if (served->kind == RELAY_PUSH) {
		take_push(served);
	} else {
		pass_on_call(served);
	}
	served->is_done = true;
	wait_queue_wake_all(&served->waiting, 0);
	while (wait_for_change(served)) {
	}
	LIST_REMOVE(served, link);
	free(served->answer.bytes);
	free(served);
	condition_signal(&cluster->relays.one_ended);
}

void
served_calls_interrupt(struct cluster *cluster)
{
	struct served_call *served;

	LIST_FOREACH(served, &cluster->relays.served, link) {
		condition_signal(&served->changed);
	}
}

static struct served_call *
find(const struct cluster *cluster, uint64_t session_id)
{
	struct served_call *served = LIST_FIRST(&cluster->relays.served);

	while (served != NULL && served->session_id != session_id) {
		served = LIST_NEXT(served, link);
	}
	return served;
}

static int
begin(struct cluster *cluster, struct call *call)
{
	const struct bb_payload *payload = &call->request->payload;
	struct served_call *served = calloc(1, sizeof(*served) + payload->data_bytes + 1);

	if (served == NULL || fiber_start(cluster->env, serve, served) != 0) {
		free(served);
		return -ENOMEM;
	}
	served->cluster = cluster;
	served->session_id = call->session->key.id;
	served->kind = call->wire->arg.mode;
	served->cluster_id = call->wire->size;
	served->socket = (struct env_socket){.fd = -1, .ready = on_ready};
	if (payload->data_bytes > 0) {
		memcpy(served->text, payload->data, payload->data_bytes);
	}
	TAILQ_INIT(&served->waiting);
	LIST_INSERT_HEAD(&cluster->relays.served, served, link);
	return wait_queue_add(&served->waiting, call->request, 0);
}

static int
refuse(struct call *call, const char *why)
{
	request_set_result(call->request, (size_t)(stpcpy(call->result, why) - (char *)call->result));
	return -EREMOTEIO;
}

static int
answer(struct served_call *served, struct call *call)
{
	size_t total = served->answer.end;
	size_t offset = bb_min(call->wire->offset, total);
	size_t size = bb_min(total - offset, BB_INLINE_READ_MAX);
	bool is_refused = served->refusal.text[0] != '\0';

	if (is_refused || offset + size == total) {
		served->session_id = 0;
		condition_signal(&served->changed);
	}
	if (is_refused) {
		return refuse(call, served->refusal.text);
	}
	memcpy(call->result, served->answer.bytes + offset, size);
	request_set_result(call->request, size);
	call->request->reply.value = total;
	return 0;
}

int
op_relay(struct cluster *cluster, struct call *call)
{
	struct served_call *served = find(cluster, call->session->key.id);

	if (!session_is_operator(call->session) || cluster_is_alone(cluster)) {
		return -EPERM;
	}
	if (call->wire->arg.mode == RELAY_PING) {
		return 0;
	}
	if (cluster->relays.is_stopping || call->session->ended) {
		return refuse(call, "it is stopping");
	}
	if (served == NULL) {
		return call->wire->offset == 0 ? begin(cluster, call) : -EINVAL;
	}
	return served->is_done ? answer(served, call) : wait_queue_add(&served->waiting, call->request, 0);
}
