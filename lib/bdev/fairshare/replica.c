#include "bdev/fairshare/replica.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bdev/fairshare/rpc_params.h"
#include "bdev/fairshare/service.h"
#include "fairshare/control.h"

static struct {
	fairshare_observer_fn observer;
	FILE *stream;
	char *text;
	size_t size;
} replica;

void
fairshare_rpc_observe(fairshare_observer_fn observer)
{
	replica.observer = observer;
}

static int
append(void *stream, const void *bytes, size_t size)
{
	return fwrite(bytes, 1, size, stream) == size ? 0 : -1;
}

struct spdk_json_write_ctx *
replica_begin(const struct spdk_jsonrpc_request *request)
{
	if (request == NULL || replica.observer == NULL ||
	    (replica.stream = open_memstream(&replica.text, &replica.size)) == NULL) {
		return NULL;
	}
	struct spdk_json_write_ctx *w = spdk_json_write_begin(append, replica.stream, 0);

	if (w == NULL) {
		fclose(replica.stream);
		free(replica.text);
		return NULL;
	}
	spdk_json_write_array_begin(w);
	return w;
}

void
replica_end(struct spdk_json_write_ctx *w, const char *kind, const char *name, bool gone)
{
	char whole[FAIRSHARE_NAME_MAX + 16];

	snprintf(whole, sizeof(whole), "%s%s%s", kind, name != NULL ? "/" : "", name != NULL ? name : "");
	spdk_json_write_array_end(w);

	int rc = spdk_json_write_end(w);

	if (fclose(replica.stream) == 0 && rc == 0) {
		replica.observer(whole, replica.text, gone);
	}
	free(replica.text);
}

static void
note_first_rule(void *command, const struct fairshare_rule *rule)
{
	if (*(char *)command == '\0' && rule->expression[0] != '\0') {
		sprintf(command, "stop %.50s", rule->name);
	}
}

static void
stop_rules(void)
{
	char command[64];

	do {
		command[0] = '\0';
		fairshare_each_rule(fairshare_service(), note_first_rule, command);
	} while (command[0] != '\0' && fairshare_set_rule(fairshare_service(), command, NULL) == 0);
}

static int
replay_call(struct spdk_json_val *call, struct bb_error *error)
{
	struct spdk_json_val *method, *params;
	spdk_rpc_method_handler setter = NULL;

	if (call->type == SPDK_JSON_VAL_OBJECT_BEGIN &&
	    spdk_json_find_string(call, "method", NULL, &method) == 0 &&
	    spdk_json_find(call, "params", NULL, &params, SPDK_JSON_VAL_OBJECT_BEGIN) == 0) {
		setter = replica_find_setter(method);
	}
	if (setter == NULL) {
		return bb_fail(error, -EINVAL, "it is not a call that this version knows");
	}
	setter(NULL, params);

	int rc = rpc_last_reply(error);

	return rc == -ENOENT ? 0 : rc; /* a job that was deleted before this instance knew of it */
}

int
fairshare_rpc_replay(const char *name, const char *calls, struct bb_error *error)
{
	char *text = strdup(calls);
	ssize_t count = text != NULL ? spdk_json_parse(text, strlen(text), NULL, 0, NULL, 0) : 0;
	struct spdk_json_val *values = count > 0 ? calloc((size_t)count, sizeof(*values)) : NULL;
	int rc = 0;

	if (values == NULL ||
	    spdk_json_parse(text, strlen(text), values, (size_t)count, NULL,
			    SPDK_JSON_PARSE_FLAG_DECODE_IN_PLACE) != count ||
	    values->type != SPDK_JSON_VAL_ARRAY_BEGIN) {
		rc = bb_fail(error, -EINVAL, "it is not a list of calls");
	} else if (strcmp(name, "rules") == 0) {
		stop_rules();
	}
	for (size_t at = 1; rc == 0 && at <= values->len; at += spdk_json_val_len(&values[at])) {
		rc = replay_call(&values[at], error);
	}
	free(values);
	free(text);
	return rc;
}
