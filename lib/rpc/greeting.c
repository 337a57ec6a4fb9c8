#include "rpc/greeting.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

int
greeting_read(struct server *server, const struct bb_request *record, struct greeting *greeting,
	      struct bb_payload *payload, struct bb_error *why)
{
	struct bb_hello *hello = &greeting->hello;

	if (bb_request_decode(record, record + 1, payload) != 0) {
		return bb_fail(why, -EINVAL, "the greeting is malformed");
	}
	greeting->server = server;
	greeting->tag = record->tag;
	*hello = *(const struct bb_hello *)payload->arguments;
	hello->job_id[BB_LABEL_MAX - 1] = hello->account[BB_LABEL_MAX - 1] = '\0';
	snprintf(greeting->user, sizeof(greeting->user), "%u", hello->uid);
	snprintf(greeting->group, sizeof(greeting->group), "%u", hello->gid);
	greeting->group_count = hello->flags & BB_HELLO_MUNGE
					? 0
					: bb_min(payload->data_bytes / sizeof(uint32_t), BB_GROUPS_MAX);
	memcpy(greeting->groups, payload->data, greeting->group_count * sizeof(uint32_t));
	if (hello->flags & BB_HELLO_PEER) {
		return peer_key_verify(&server->key, record, server->shard, &greeting->peer_answer, why);
	}
	return 0;
}

size_t
refusal_encode(struct refusal *refusal, uint32_t tag, int status, uint64_t value, const char *why)
{
	*refusal = (struct refusal){.reply = {.tag = tag, .status = (int16_t)status, .value = value}};
	refusal->reply.length =
		sizeof(refusal->reply) + snprintf(refusal->text, sizeof(refusal->text), "%s", why);
	return bb_record_span(refusal->reply.length);
}
