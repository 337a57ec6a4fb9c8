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

int
bbio_call(struct bbio *client, uint32_t shard, struct bbio_raw *raw)
{
	struct call call = {.request = raw->request, .result = raw->result};

	call_add_part(&call, raw->arguments.iov_base, raw->arguments.iov_len);
	call_add_part(&call, raw->data.iov_base, raw->data.iov_len);

	int rc = call_payload_bytes(&call) > BB_REQUEST_MAX - sizeof(call.request)
			 ? -E2BIG
			 : send_call(client, shard, &call);

	raw->reply = call.reply;
	return rc;
}

int
bbio_members(struct bbio *client, struct bb_member *members, size_t max)
{
	int rc = route_discover(client);
	size_t listed = 0, count;
	struct call call;

	if (rc != 0 || client->members.alone) {
		return rc;
	}
	do {
		call = (struct call){.request = {.op = BB_OP_MAP, .offset = listed},
				     .result = {members + listed, (max - listed) * sizeof(*members)}};
		rc = call_run(client, &call);
		count = rc == 0 ? (call.reply.length - sizeof(call.reply)) / sizeof(*members) : 0;
		listed += count;
	} while (count > 0 && listed < bb_min(call.reply.value, max));
	return rc ?: (int)call.reply.value;
}
