/* The JSON-RPC methods that show the cluster and reach its other members. */
#include "methods/cluster.h"

#include <json-c/json.h>

#include "spdk/rpc.h"
#include "spdk/string.h"

#include "bdev/fairshare/rpc_params.h"
#include "cluster/join.h"
#include "cluster/membership/membership.h"
#include "legacy.h"

#define CALL_TIMEOUT_MS 20000
#define PUSH_TIMEOUT_MS 5000

int
cluster_rpc_check_member(struct bb_error *error)
{
	int rc = lifecycle_check_store(error);

	if (rc == 0 && cluster_self(g_target.cluster) == 0) {
		return bb_fail(error, -EINVAL, "this target is alone, so its files have nowhere to go");
	}
	return rc;
}

static void
write_shard_name(struct spdk_json_write_ctx *json, const char *key, uint32_t shard)
{
	if (shard != 0 && cluster_find(g_target.cluster, shard) != NULL) {
		spdk_json_write_named_string(json, key, cluster_find(g_target.cluster, shard)->name);
	}
}

static void
write_member(struct spdk_json_write_ctx *json, const struct cluster_member *member)
{
	const struct target_stats *stats = &member->stats;

	spdk_json_write_object_begin(json);
	spdk_json_write_named_string(json, "name", member->name);
	spdk_json_write_named_uint32(json, "shard", member->shard);
	spdk_json_write_named_string(
		json, "address",
		member->address.any.sa_family != 0 ? bb_address_format(&member->address).text : "");
	spdk_json_write_named_bool(json, "up", member->up);
	spdk_json_write_named_string(json, "state", cluster_state_names[member->state]);
	spdk_json_write_named_string(json, "health", health_names[stats->health]);
	write_shard_name(json, "heir", member->successor);
	spdk_json_write_named_uint32(json, "incarnation", stats->incarnation);
	spdk_json_write_named_uint64(json, "total_bytes", stats->total_bytes);
	spdk_json_write_named_uint64(json, "free_bytes", stats->free_bytes);
	spdk_json_write_named_uint64(json, "files", stats->inodes);
	spdk_json_write_named_uint64(json, "write_bytes_per_sec", stats->write_bytes_per_sec);
	spdk_json_write_named_uint64(json, "read_bytes_per_sec", stats->read_bytes_per_sec);
	spdk_json_write_named_uint64(json, "taking_bytes_per_sec", stats->taking_bytes_per_sec);
	spdk_json_write_named_uint32(json, "busy_permille", stats->busy_permille);
	spdk_json_write_named_uint32(json, "queue_delay_us", stats->queue_delay_us);
	spdk_json_write_object_end(json);
}

/* A target that is alone has no members. */
static void
rpc_bbtarget_get_cluster(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	if (!rpc_params_read(request, params, NULL, 0, NULL, NULL)) {
		return;
	}
	struct spdk_json_write_ctx *json = spdk_jsonrpc_begin_result(request);

	spdk_json_write_object_begin(json);
	write_shard_name(json, "name", cluster_self(g_target.cluster));
	write_shard_name(json, "root", cluster_root(g_target.cluster));
	write_shard_name(json, "hub", g_rounds.hub);
	if (g_briefing.etcd != NULL) {
		spdk_json_write_named_bool(json, "etcd_connected", registry_is_connected());
	}
	spdk_json_write_named_uint64(json, "rounds", g_rounds.rounds);
	spdk_json_write_named_uint64(json, "fabric_messages", g_rounds.fabric_messages);
	spdk_json_write_named_uint64(json, "control_messages", g_rounds.control_messages);
	spdk_json_write_named_array_begin(json, "members");
	for (unsigned i = 0;
	     cluster_self(g_target.cluster) != 0 && i < cluster_member_count(g_target.cluster); i++) {
		write_member(json, cluster_member_at(g_target.cluster, i));
	}
	spdk_json_write_array_end(json);
	spdk_json_write_object_end(json);
	spdk_jsonrpc_end_result(request, json);
}
SPDK_RPC_REGISTER("bbtarget_get_cluster", rpc_bbtarget_get_cluster, SPDK_RPC_RUNTIME)

/* ---- Relays ---- */

static void
free_relay(struct relay *relay)
{
	for (unsigned i = 0; i < relay->count; i++) {
		free(relay->answers[i].text);
	}
	free(relay->request);
	free(relay);
}

/* For each target, its JSON-RPC response as it came, or why there is none. */
static int
report_each(struct errand *errand)
{
	struct relay *relay = BB_CONTAINER_OF(errand, struct relay, errand);
	struct spdk_json_write_ctx *json = spdk_jsonrpc_begin_result(relay->context);

	spdk_json_write_object_begin(json);
	for (struct answer *answer = relay->answers; answer < relay->answers + relay->count; answer++) {
		spdk_json_write_name(json, cluster_find(g_target.cluster, answer->shard)->name);
		if (answer->text != NULL) {
			spdk_json_write_val_raw(json, answer->text, strlen(answer->text));
		} else {
			rpc_mend_utf8(answer->why_not.text);
			spdk_json_write_object_begin(json);
			spdk_json_write_named_string(json, "missed", answer->why_not.text);
			spdk_json_write_object_end(json);
		}
	}
	spdk_json_write_object_end(json);
	spdk_jsonrpc_end_result(relay->context, json);
	free_relay(relay);
	return 0;
}

static int
report_as_own(struct errand *errand)
{
	struct relay *relay = BB_CONTAINER_OF(errand, struct relay, errand);
	const struct answer *answer = &relay->answers[0];
	json_object *response = json_tokener_parse(answer->text != NULL ? answer->text : "");
	json_object *result, *message, *code;
	struct bb_error error;

	if (json_object_object_get_ex(response, "result", &result)) {
		struct spdk_json_write_ctx *json = spdk_jsonrpc_begin_result(relay->context);
		const char *text = json_object_to_json_string_ext(result, JSON_C_TO_STRING_PLAIN);

		spdk_json_write_val_raw(json, text, strlen(text));
		spdk_jsonrpc_end_result(relay->context, json);
	} else if (json_pointer_get(response, "/error/message", &message) == 0 &&
		   json_pointer_get(response, "/error/code", &code) == 0) {
		spdk_jsonrpc_send_error_response(relay->context, json_object_get_int(code),
						 json_object_get_string(message));
	} else {
		rpc_reply(relay->context,
			  bb_fail(&error, -EIO, "this needs the target %s, which was missed: %s",
				  cluster_find(g_target.cluster, answer->shard)->name, answer->why_not.text),
			  &error);
	}
	json_object_put(response);
	free_relay(relay);
	return 0;
}

static struct relay *
make_relay(void *context, uint64_t timeout_ms)
{
	struct relay *relay = must_alloc(sizeof(*relay) +
					 cluster_member_count(g_target.cluster) * sizeof(relay->answers[0]));

	relay->timeout_ns = timeout_ms * BB_NS_PER_MS;
	relay->done = report_each;
	relay->context = context;
	return relay;
}

/* `names` are separated by commas. With none, it is every member that has not been removed. */
static int
choose_members(struct relay *relay, const char *names, struct bb_error *error)
{
	for (unsigned i = 0; names[0] == '\0' && i < cluster_member_count(g_target.cluster); i++) {
		if (cluster_member_at(g_target.cluster, i)->state != CLUSTER_RETIRED) {
			relay->answers[relay->count++].shard = cluster_member_at(g_target.cluster, i)->shard;
		}
	}
	for (size_t length; names[0] != '\0'; names += length + (names[length] == ',')) {
		const struct cluster_member *member =
			cluster_find_name(g_target.cluster, names, length = strcspn(names, ","));
		unsigned at = 0;

		if (member == NULL) {
			return bb_fail(error, -EINVAL,
				       "there is no target \"%.*s\"; bbctl cluster lists them", (int)length,
				       names);
		}
		while (at < relay->count && relay->answers[at].shard != member->shard) {
			at++;
		}
		relay->answers[at].shard = member->shard;
		relay->count += at == relay->count;
	}
	return 0;
}

static int
begin_relay(struct relay *relay, struct bb_error *error)
{
	if (!cluster_has_joined(g_target.cluster) || !errand_for_envoy(&relay->errand.task, relay_begin)) {
		return bb_fail(error, -EBUSY,
			       cluster_self(g_target.cluster) == 0 ? "this target is in no cluster"
								   : "this target is starting or stopping");
	}
	return 0;
}

static void
send_relay(struct relay *relay, int rc, struct bb_error *error)
{
	rc = rc ?: begin_relay(relay, error);
	if (rc != 0) {
		rpc_reply(relay->context, rc, error);
		free_relay(relay);
	}
}

/* `params` is the text of an object, or empty. */
static int
write_request(struct relay *relay, const char *method, const char *params, struct bb_error *error)
{
	json_object *parsed = json_tokener_parse(params);
	json_object *request = json_object_new_object();
	bool good = params[0] == '\0' || json_object_is_type(parsed, json_type_object);

	json_object_object_add(request, "jsonrpc", json_object_new_string("2.0"));
	json_object_object_add(request, "id", json_object_new_int(1));
	json_object_object_add(request, "method", json_object_new_string(method));
	/* SPDK's methods that take no parameters refuse even an empty object. */
	if (good && parsed != NULL && json_object_object_length(parsed) > 0) {
		json_object_object_add(request, "params", json_object_get(parsed));
	}
	relay->request = strdup(json_object_to_json_string_ext(request, JSON_C_TO_STRING_PLAIN));
	json_object_put(parsed);
	json_object_put(request);
	if (!good) {
		return bb_fail(error, -EINVAL, "parameter 'params' must be the text of a JSON object");
	}
	return relay->request != NULL ? 0 : bb_fail(error, -ENOMEM, "the target is short of memory");
}

struct relay_params {
	uint64_t timeout_ms;
	char method[128];
	char params[16 * BB_KIB];
	char targets[16 * BB_KIB];
};

static const struct rpc_param relay_params[] = {
	{RPC_COUNT(struct relay_params, timeout_ms, 1, 86400 * 1000)},
	{RPC_TEXT(struct relay_params, method, 1), .required = true},
	{RPC_TEXT(struct relay_params, params, 0)},
	{RPC_TEXT(struct relay_params, targets, 1)},
};

static void
rpc_bbtarget_relay(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	struct relay_params given = {.timeout_ms = CALL_TIMEOUT_MS};
	struct bb_error error;

	if (rpc_params_read(request, params, relay_params, BB_COUNT_OF(relay_params), &given, NULL)) {
		struct relay *relay = make_relay(request, given.timeout_ms);

		send_relay(relay,
			   choose_members(relay, given.targets, &error)
				   ?: write_request(relay, given.method, given.params, &error),
			   &error);
	}
}
SPDK_RPC_REGISTER("bbtarget_relay", rpc_bbtarget_relay, SPDK_RPC_RUNTIME)

/* Settings spread by themselves. This tells where those that were last changed here are in force. */
static void
rpc_bbtarget_push_settings(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	struct relay_params given = {.timeout_ms = PUSH_TIMEOUT_MS};
	struct bb_error error;

	if (!rpc_params_read(request, params, relay_params, 1, &given, NULL)) {
		return;
	}
	struct relay *relay = make_relay(request, given.timeout_ms);

	if (cluster_self(g_target.cluster) == 0) {
		report_each(&relay->errand);
	} else {
		send_relay(relay, choose_members(relay, "", &error), &error);
	}
}
SPDK_RPC_REGISTER("bbtarget_push_settings", rpc_bbtarget_push_settings, SPDK_RPC_RUNTIME)

static int
report_if_kept(struct errand *errand)
{
	struct relay *relay = BB_CONTAINER_OF(errand, struct relay, errand);
	struct bb_error error = {""};
	int rc = -EIO;

	for (struct answer *answer = relay->answers; answer < relay->answers + relay->count; answer++) {
		if (answer->text != NULL) {
			rc = 0;
		} else if (answer->shard == cluster_self(g_target.cluster)) {
			bb_error_set(&error, "the change is in force, but no target has kept it; %s says: %s",
				     cluster_find(g_target.cluster, answer->shard)->name,
				     answer->why_not.text);
		}
	}
	rpc_reply(relay->context, rc, &error);
	free_relay(relay);
	return 0;
}

void
cluster_rpc_keep_elsewhere(struct spdk_jsonrpc_request *request)
{
	struct relay *relay = make_relay(request, PUSH_TIMEOUT_MS);
	struct bb_error error;

	relay->done = report_if_kept;
	send_relay(relay, choose_members(relay, "", &error), &error);
}

void
cluster_rpc_forward(struct spdk_jsonrpc_request *request, uint32_t shard, const char *method,
		    const char *params)
{
	struct relay *relay = make_relay(request, CALL_TIMEOUT_MS);
	struct bb_error error = {"the root is not known yet"};

	relay->done = report_as_own;
	relay->answers[relay->count++].shard = shard;
	send_relay(relay,
		   cluster_find(g_target.cluster, shard) == NULL
			   ? -EBUSY
			   : write_request(relay, method, params, &error),
		   &error);
}

/* ---- A census ---- */

struct census_call {
	struct cluster_census census;
	uint32_t suspect;
	cluster_census_fn done;
	void *context;
};

static int
report_census(struct errand *errand)
{
	struct relay *relay = BB_CONTAINER_OF(errand, struct relay, errand);
	struct census_call *call = relay->context;

	for (const struct answer *answer = relay->answers; answer < relay->answers + relay->count; answer++) {
		call->census.suspect_answered |= answer->shard == call->suspect && answer->text != NULL;
		call->census.silent += strcmp(answer->why_not.text, spdk_strerror(ECONNREFUSED)) != 0;
	}
	call->done(call->context, &call->census);
	free(call);
	free_relay(relay);
	return 0;
}

int
cluster_take_census(struct cluster *context_, uint32_t suspect, cluster_census_fn done, void *context,
		    struct bb_error *error)
{
	struct census_call *call = must_alloc(sizeof(*call));
	struct relay *relay = make_relay(call, PUSH_TIMEOUT_MS);

	*call = (struct census_call){.suspect = suspect, .done = done, .context = context};
	relay->done = report_census;
	for (unsigned i = 0; i < cluster_member_count(g_target.cluster); i++) {
		const struct cluster_member *member = cluster_member_at(g_target.cluster, i);

		call->census.members += member->state != CLUSTER_RETIRED;
		if (member->state != CLUSTER_RETIRED && !member->up) {
			relay->answers[relay->count++].shard = member->shard;
		}
	}
	int rc = write_request(relay, "bbtarget_get_status", "", error) ?: begin_relay(relay, error);

	if (rc != 0) {
		free(call);
		free_relay(relay);
	}
	return rc;
}
