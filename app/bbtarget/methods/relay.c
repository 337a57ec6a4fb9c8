/* The JSON-RPC methods that reach the other members. */
#include "methods/relay.h"

#include <json-c/json.h>

#include "spdk/rpc.h"

#include "bdev/fairshare/rpc_params.h"
#include "cluster/relay.h"
#include "lifecycle.h"
#include "methods/method.h"

#define CALL_TIMEOUT_MS 20000
#define PUSH_TIMEOUT_MS (RELAY_PUSH_TIMEOUT_NS / BB_NS_PER_MS)

struct relay_params {
	uint64_t timeout_ms;
	char method[128]; /* empty to push the latest settings */
	char params[16 * BB_KIB];
	char targets[16 * BB_KIB];
	void (*report)(struct spdk_jsonrpc_request *request, struct relay_answers *answers);
};

/* ---- Three ways to answer ---- */

/* For each target, its JSON-RPC response as it came, or why there is none. */
static void
report_each(struct spdk_jsonrpc_request *request, struct relay_answers *answers)
{
	struct spdk_json_write_ctx *json = spdk_jsonrpc_begin_result(request);

	spdk_json_write_object_begin(json);
	for (struct relay_answer *answer = answers->at; answer < answers->at + answers->count; answer++) {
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
	spdk_jsonrpc_end_result(request, json);
}

/* With the one target's result or error. */
static void
report_as_own(struct spdk_jsonrpc_request *request, struct relay_answers *answers)
{
	const struct relay_answer *answer = &answers->at[0];
	json_object *response = json_tokener_parse(answer->text != NULL ? answer->text : "");
	json_object *result, *message, *code;
	struct bb_error error;

	if (json_object_object_get_ex(response, "result", &result)) {
		struct spdk_json_write_ctx *json = spdk_jsonrpc_begin_result(request);
		const char *text = json_object_to_json_string_ext(result, JSON_C_TO_STRING_PLAIN);

		spdk_json_write_val_raw(json, text, strlen(text));
		spdk_jsonrpc_end_result(request, json);
	} else if (json_pointer_get(response, "/error/message", &message) == 0 &&
		   json_pointer_get(response, "/error/code", &code) == 0) {
		spdk_jsonrpc_send_error_response(request, json_object_get_int(code),
						 json_object_get_string(message));
	} else {
		bb_error_set(&error, "this needs the target %s, which was missed: %s",
			     cluster_find(g_target.cluster, answer->shard)->name, answer->why_not.text);
		rpc_reply(request, -EIO, &error);
	}
	json_object_put(response);
}

/* With success if any target has kept the change. */
static void
report_if_kept(struct spdk_jsonrpc_request *request, struct relay_answers *answers)
{
	struct bb_error error = {""};
	int rc = -EIO;

	for (const struct relay_answer *answer = answers->at; answer < answers->at + answers->count;
	     answer++) {
		if (answer->text != NULL) {
			rc = 0;
		} else if (answer->shard == cluster_self(g_target.cluster)) {
			bb_error_set(&error, "the change is in force, but no target has kept it; %s says: %s",
				     cluster_find(g_target.cluster, answer->shard)->name,
				     answer->why_not.text);
		}
	}
	rpc_reply(request, rc, &error);
}

/* ---- Asking ---- */

/* `names` are separated by commas. With none, it is every member that has not been removed. */
static int
choose_members(struct relay_answers *answers, const char *names, struct bb_error *error)
{
	if (names[0] == '\0') {
		relay_answers_add_all(answers, g_target.cluster);
	}
	while (names[0] != '\0') {
		size_t length = strcspn(names, ",");
		const struct cluster_member *member = cluster_find_name(g_target.cluster, names, length);

		if (member == NULL) {
			return bb_fail(error, -EINVAL,
				       "there is no target \"%.*s\"; bbctl cluster lists them", (int)length,
				       names);
		}
		relay_answers_add(answers, member->shard);
		names += length + (names[length] == ',');
	}
	return 0;
}

/* `params` is the text of an object, or empty. The caller frees `*text`. */
static int
write_call(const char *method, const char *params, char **text, struct bb_error *error)
{
	json_object *parsed = json_tokener_parse(params);
	json_object *call = json_object_new_object();
	bool is_good = params[0] == '\0' || json_object_is_type(parsed, json_type_object);

	json_object_object_add(call, "jsonrpc", json_object_new_string("2.0"));
	json_object_object_add(call, "id", json_object_new_int(1));
	json_object_object_add(call, "method", json_object_new_string(method));
	/* SPDK's methods that take no parameters refuse even an empty object. */
	if (is_good && parsed != NULL && json_object_object_length(parsed) > 0) {
		json_object_object_add(call, "params", json_object_get(parsed));
	}
	*text = strdup(json_object_to_json_string_ext(call, JSON_C_TO_STRING_NOSLASHESCAPE));
	json_object_put(parsed);
	json_object_put(call);
	if (!is_good) {
		return bb_fail(error, -EINVAL, "parameter 'params' must be the text of a JSON object");
	}
	return *text != NULL ? 0 : bb_fail(error, -ENOMEM, "the target is short of memory");
}

static int
ask(struct relay_params *given, struct relay_answers *answers, struct bb_error *error)
{
	uint64_t timeout_ns = given->timeout_ms * BB_NS_PER_MS;
	char *call = NULL;
	int rc = choose_members(answers, given->targets, error);

	if (given->method[0] == '\0') {
		return rc ?: cluster_push_settings(g_target.cluster, timeout_ns, answers, error);
	}
	rc = rc ?: write_call(given->method, given->params, &call, error);
	rc = rc ?: cluster_relay(g_target.cluster, call, timeout_ns, answers, error);
	free(call);
	return rc;
}

static int
relay(struct spdk_jsonrpc_request *request, void *arguments, struct bb_error *error)
{
	struct relay_params *given = arguments;
	struct relay_answers *answers = relay_answers_create(g_target.cluster);
	int rc = ask(given, answers, error);

	if (rc == 0) {
		given->report(request, answers);
	}
	relay_answers_destroy(answers);
	return rc ?: METHOD_ANSWERED;
}

/* ---- The methods ---- */

static const struct rpc_param relay_params[] = {
	{RPC_COUNT(struct relay_params, timeout_ms, 1, 86400 * 1000)},
	{RPC_TEXT(struct relay_params, method, 1), .required = true},
	{RPC_TEXT(struct relay_params, params, 0)},
	{RPC_TEXT(struct relay_params, targets, 1)},
};

static void
rpc_bbtarget_relay(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	struct relay_params given = {.timeout_ms = CALL_TIMEOUT_MS, .report = report_each};

	if (rpc_params_read(request, params, relay_params, BB_COUNT_OF(relay_params), &given, NULL)) {
		method_start(request, relay, &given, sizeof(given));
	}
}
SPDK_RPC_REGISTER("bbtarget_relay", rpc_bbtarget_relay, SPDK_RPC_RUNTIME)

static void
rpc_bbtarget_push_settings(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	struct relay_params given = {.timeout_ms = PUSH_TIMEOUT_MS, .report = report_each};

	if (!rpc_params_read(request, params, relay_params, 1, &given, NULL)) {
		return;
	}
	if (cluster_self(g_target.cluster) == 0) {
		report_each(request, &(struct relay_answers){0});
	} else {
		method_start(request, relay, &given, sizeof(given));
	}
}
SPDK_RPC_REGISTER("bbtarget_push_settings", rpc_bbtarget_push_settings, SPDK_RPC_RUNTIME)

void
cluster_rpc_keep_elsewhere(struct spdk_jsonrpc_request *request)
{
	struct relay_params given = {.timeout_ms = PUSH_TIMEOUT_MS, .report = report_if_kept};

	method_start(request, relay, &given, sizeof(given));
}

int
cluster_rpc_forward(struct spdk_jsonrpc_request *request, uint32_t shard, const char *method,
		    const char *params, struct bb_error *error)
{
	const struct cluster_member *member = cluster_find(g_target.cluster, shard);
	struct relay_params given = {.timeout_ms = CALL_TIMEOUT_MS, .report = report_as_own};

	if (member == NULL) {
		return bb_fail(error, -EBUSY, "the root is not known yet");
	}
	snprintf(given.method, sizeof(given.method), "%s", method);
	snprintf(given.params, sizeof(given.params), "%s", params);
	snprintf(given.targets, sizeof(given.targets), "%s", member->name);
	return relay(request, &given, error);
}
