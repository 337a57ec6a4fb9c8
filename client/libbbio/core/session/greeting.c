/* Opening a session at one address: the HELLO, its credential, and the welcome that answers it. */
#include "core/session/session.h"
#include "core/sys.h"
#include "util/crc32c.h"

#define CHALLENGED 1

_Static_assert(BBIO_RUNS_MAX == BB_RUNS_MAX, "they are passed through");

/* Builds the greeting in the request buffer, and returns the hash of the identity in it. */
static uint32_t
write_hello(struct target *target)
{
	struct bb_request *request = control_request_buffer(target);
	struct bb_hello *hello = (struct bb_hello *)(request + 1);
	long group_count = SYS(getgroups, BB_GROUPS_MAX, hello + 1);
	size_t size = sizeof(*hello) + (group_count > 0 ? group_count : 0) * sizeof(uint32_t);

	*request = (struct bb_request){
		.length = sizeof(*request) + size,
		.op = BB_OP_HELLO,
		.offset = BB_PROTO_MAGIC,
		.size = BB_PROTO_VERSION,
	};
	*hello = (struct bb_hello){
		.bandwidth_bytes_per_sec = target->client->options.bandwidth_bytes_per_sec,
		.uid = (uint32_t)SYS(geteuid, 0),
		.gid = (uint32_t)SYS(getegid, 0),
		.job_size = target->client->options.job_size,
		.real_uid = (uint32_t)SYS(getuid, 0),
		.real_gid = (uint32_t)SYS(getgid, 0),
	};
	memccpy(hello->job_id, target->client->options.job_id, '\0', sizeof(hello->job_id) - 1);
	memccpy(hello->account, target->client->options.account, '\0', sizeof(hello->account) - 1);
	memcpy(hello->runs, target->client->options.runs, sizeof(hello->runs));
	return bb_crc32c(0, hello, size);
}

static int
read_welcome(struct target *target, const struct bb_reply *reply, const char *server, struct session *session)
{
	const char *payload = (const char *)(reply + 1);
	int size = (int)(reply->length - sizeof(*reply));

	if (reply->status == -BB_ECHALLENGE) {
		session->challenge = reply->value;
		return bb_fail(&target->message, CHALLENGED, "the target at %s keeps changing its challenge",
			       server);
	}
	if (reply->status != 0) {
		return bb_fail(&target->message, reply->status == -EAGAIN ? -EAGAIN : -EIO,
			       "the target at %s refused this client: %.*s", server, size, payload);
	}
	memcpy(&session->welcome, payload, sizeof(session->welcome));
	size -= (int)sizeof(session->welcome);
	if (size < 0 || session->welcome.reactor_count == 0 ||
	    session->welcome.piece_bytes < BB_INLINE_READ_MAX) {
		return bb_fail(&target->message, -EIO, "what listens at %s is not a bbtarget", server);
	}
	/* Root whom MUNGE has squashed is not to take nobody's files for its own. */
	if (session->challenge == 0) {
		session->user.at_target = (uint32_t)reply->value;
		session->group.at_target = (uint32_t)(reply->value >> 32);
	}
	session->welcome.fabric.provider[sizeof(session->welcome.fabric.provider) - 1] = '\0';
	bb_error_set(&target->message, "%.*s", size, payload + sizeof(session->welcome));
	return 0;
}

/* Puts a credential in the place of the greeting's groups. */
static int
add_credential(struct target *target, uint64_t challenge)
{
	struct bb_request *request = control_request_buffer(target);
	struct bb_hello *hello = (struct bb_hello *)(request + 1);
	int size = munge_credential(target, challenge, (char *)(hello + 1));

	if (size < 0) {
		return size;
	}
	hello->flags |= BB_HELLO_MUNGE;
	request->length = sizeof(*request) + sizeof(*hello) + size;
	return 0;
}

/*
 * Sends the greeting to the target's port, and leaves the socket that answered in `*fd`. Under --auth local
 * the port only names a Unix socket, which takes its place. If nothing listens there, either the target has
 * just stopped or it is on another node. Asking the port again tells which: only in the second case does it
 * name the same socket, and that answer is then the refusal.
 */
static int
exchange_greeting(struct target *target, const union bb_address *address, const struct greeting *greeting,
		  uint64_t patience_ns, int *fd, const struct bb_reply **reply)
{
	struct bb_hello *hello = (struct bb_hello *)(control_request_buffer(target) + 1);
	uint64_t absent = 0;

	for (bool asked = false;; asked = true) {
		*fd = control_connect(target, address, patience_ns);
		if (*fd >= 0 && greeting->key != 0) {
			listener_describe(greeting, *fd, &hello->listener);
		}
		int rc = *fd < 0 ? *fd : control_exchange(target, *fd, patience_ns, reply);

		if (rc != 0 || (*reply)->status != -BB_ELOCAL || (asked && (*reply)->value == absent)) {
			return rc;
		}
		SYS(close, *fd);
		*fd = control_connect_local((*reply)->value);
		if (*fd != -ECONNREFUSED || asked) {
			return *fd < 0 ? *fd : control_exchange(target, *fd, patience_ns, reply);
		}
		absent = (*reply)->value;
	}
}

static int
greet_once(struct target *target, const union bb_address *address, const struct greeting *greeting,
	   uint64_t patience_ns, struct session *session)
{
	struct bb_hello *hello = (struct bb_hello *)(control_request_buffer(target) + 1);
	const struct bb_reply *reply = NULL;

	session->address = *address;
	session->identity_hash = write_hello(target);
	session->user = (struct own_id){hello->uid, hello->uid};
	session->group = (struct own_id){hello->gid, hello->gid};
	hello->key = greeting->key;
	hello->parent_key = greeting->parent_key;
	hello->previous_session = greeting->previous_session;
	hello->listener.timeout_sec =
		bb_min(target->client->options.timeout_ns / BB_NS_PER_SEC + 1, UINT32_MAX);

	int rc = session->challenge != 0 ? add_credential(target, session->challenge) : 0;

	if (rc != 0) {
		return rc;
	}
	rc = exchange_greeting(target, address, greeting, patience_ns, &session->fd, &reply);

	struct bb_address_text server = bb_address_format(address);

	if (rc == 0) {
		rc = read_welcome(target, reply, server.text, session);
	} else if (rc == -EPROTO) {
		rc = bb_fail(&target->message, -EIO, "what listens at %s is not a bbtarget", server.text);
	} else {
		rc = bb_fail(&target->message, rc == -EMFILE || rc == -ENFILE ? rc : -EAGAIN,
			     "cannot reach a target at %s: %s; start bbtarget there%s", server.text,
			     sys_describe(rc), target->shard == 0 ? ", or set BBIO_SERVERS" : "");
	}
	if (rc != 0 && session->fd >= 0) {
		control_abort(session->fd);
	}
	return rc;
}

int
greeting_send(struct target *target, const union bb_address *address, const struct greeting *greeting,
	      uint64_t patience_ns, struct session *session)
{
	struct bbio *client = target->client;
	struct greeting own;

	if (greeting->is_own) {
		own = (struct greeting){.key = client->key,
					.previous_session = target->session.welcome.session.id,
					.listener = listener_ensure(client, address)};
		greeting = &own;
	}
	session->challenge = target->session.fd >= 0 ? target->session.challenge : 0;

	int rc = greet_once(target, address, greeting, patience_ns, session);

	rc = rc == CHALLENGED ? greet_once(target, address, greeting, patience_ns, session) : rc;
	return rc == CHALLENGED ? -EAGAIN : rc;
}

uint32_t
greeting_identity_hash(struct target *target)
{
	return write_hello(target);
}
