/* The calls that are about no file, and those that their caller composes. */
#include "core/raw.h"

#include "core/calls/compose.h"
#include "core/session/session.h"

int
bbio_connect(struct bbio *client)
{
	return call_run(client, &(struct call){.request.op = BB_OP_PING});
}

int
bbio_heartbeat(struct bbio *client)
{
	struct target *target;

	for (unsigned i = 0; (target = members_next_target(client, &i)) != NULL;) {
		if (target->shard != 0 && target->session.fd >= 0) {
			session_probe(target);
		}
	}
	return bbio_connect(client);
}

static int
run_raw(struct bbio *client, uint32_t shard, const struct bbio_at *at, struct bbio_raw *raw)
{
	struct call call = {.request = raw->request, .result = raw->result, .wants_refusal = true};

	call_add_part(&call, raw->arguments.iov_base, raw->arguments.iov_len);
	if (at != NULL) {
		call_set_base(&call, 0, at->base);
	}
	if (at != NULL && at->path != NULL) {
		call_aim(&call, at);
	}
	for (size_t i = call.paths[0] != NULL; i < BB_COUNT_OF(raw->strings) && raw->strings[i] != NULL;
	     i++) {
		call_add_string(&call, raw->strings[i]);
	}
	call_add_part(&call, raw->data.iov_base, raw->data.iov_len);

	int rc = call_payload_bytes(&call) > BB_REQUEST_MAX - sizeof(call.request) ? -E2BIG
										   : call.reply.status;

	rc = rc ?: at != NULL ? route_call(client, &call) : send_call(client, shard, &call);
	raw->reply = call.reply;
	return rc;
}

int
bbio_call(struct bbio *client, uint32_t shard, struct bbio_raw *raw)
{
	return run_raw(client, shard, NULL, raw);
}

int
bbio_call_at(struct bbio *client, const struct bbio_at *at, struct bbio_raw *raw)
{
	return run_raw(client, 0, at, raw);
}

int
bbio_members(struct bbio *client, struct bb_member *members, size_t max)
{
	struct bbio_raw raw = {.request.op = BB_OP_MAP};
	int rc = route_discover(client);
	size_t count;

	if (rc != 0 || client->members.alone) {
		return rc;
	}
	do {
		raw.result = (struct iovec){members + raw.request.offset,
					    (max - raw.request.offset) * sizeof(*members)};
		rc = bbio_call_at(client, &(struct bbio_at){0}, &raw);
		count = rc == 0 ? (raw.reply.length - sizeof(raw.reply)) / sizeof(*members) : 0;
		raw.request.offset += count;
	} while (count > 0 && raw.request.offset < bb_min(raw.reply.value, max));
	return rc ?: (int)raw.reply.value;
}
