/* Getting a session from the target, and passing it through fork and exec. */
#include <signal.h>

#include "core/client.h"
#include "core/options.h"
#include "core/sys.h"
#include "util/crc32c.h"

_Static_assert(sizeof(struct lease) <= sizeof(((struct bbio_lease *)NULL)->words), "a lease must fit");

#define CHALLENGED 1

static uint32_t
hash_servers(const struct bbio *client)
{
	return bb_crc32c(0, client->options.servers, strlen(client->options.servers));
}

static int
resolve_servers(struct bbio *client)
{
	const char *rest = client->options.servers;
	struct bb_host_port server;
	int rc = -EINVAL;

	while (client->server_count < SERVERS_MAX &&
	       options_next_server(&rest, &server, &client->message) > 0) {
		rc = bb_address_resolve(&server, &client->servers[client->server_count], &client->message);
		client->server_count += rc == 0;
	}
	return client->server_count > 0 ? 0 : rc;
}

/* Builds the greeting in the request buffer, and returns the hash of the identity in it. */
static uint32_t
write_hello(struct bbio *client)
{
	struct bb_request *request = control_request_buffer(client);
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
		.bandwidth_bytes_per_sec = client->options.bandwidth_bytes_per_sec,
		.uid = (uint32_t)SYS(geteuid, 0),
		.gid = (uint32_t)SYS(getegid, 0),
		.job_size = client->options.job_size,
	};
	memccpy(hello->job_id, client->options.job_id, '\0', sizeof(hello->job_id) - 1);
	memccpy(hello->account, client->options.account, '\0', sizeof(hello->account) - 1);
	return bb_crc32c(0, hello, size);
}

static int
read_welcome(struct bbio *client, const struct bb_reply *reply, const char *server, struct lease *lease)
{
	const char *payload = (const char *)(reply + 1);
	int size = (int)(reply->length - sizeof(*reply));

	if (reply->status == -BB_ECHALLENGE) {
		lease->challenge = reply->value;
		return bb_fail(&client->message, CHALLENGED, "the target at %s keeps changing its challenge",
			       server);
	}
	if (reply->status != 0) {
		return bb_fail(&client->message, reply->status == -EAGAIN ? -EAGAIN : -EIO,
			       "the target at %s refused this client: %.*s", server, size, payload);
	}
	memcpy(&lease->welcome, payload, sizeof(lease->welcome));
	size -= (int)sizeof(lease->welcome);
	if (size < 0 || lease->welcome.reactor_count == 0 ||
	    lease->welcome.piece_bytes < BB_INLINE_READ_MAX) {
		return bb_fail(&client->message, -EIO, "what listens at %s is not a bbtarget", server);
	}
	lease->welcome.fabric.provider[sizeof(lease->welcome.fabric.provider) - 1] = '\0';
	bb_error_set(&client->message, "%.*s", size, payload + sizeof(lease->welcome));
	return 0;
}

/* Puts a credential in the place of the greeting's groups. */
static int
add_credential(struct bbio *client, uint64_t challenge)
{
	struct bb_request *request = control_request_buffer(client);
	struct bb_hello *hello = (struct bb_hello *)(request + 1);
	int size = munge_credential(client, challenge, (char *)(hello + 1));

	if (size < 0) {
		return size;
	}
	hello->flags |= BB_HELLO_MUNGE;
	request->length = sizeof(*request) + sizeof(*hello) + size;
	return 0;
}

static int
greet_once(struct bbio *client, const union bb_address *address, uint32_t flags, uint64_t patience_ns,
	   struct lease *lease)
{
	struct bb_hello *hello = (struct bb_hello *)(control_request_buffer(client) + 1);
	const struct bb_reply *reply = NULL;

	lease->servers_hash = hash_servers(client);
	lease->identity_hash = write_hello(client);
	hello->flags = flags;
	if (client->lease.fd >= 0) {
		hello->parent = client->lease.welcome.session;
	}
	int rc = lease->challenge != 0 ? add_credential(client, lease->challenge) : 0;

	if (rc != 0) {
		return rc;
	}
	lease->fd = control_connect(client, address, patience_ns);
	rc = lease->fd < 0 ? lease->fd : control_exchange(client, lease->fd, patience_ns, &reply);
	struct bb_address_text server = bb_address_format(address);

	if (rc == 0) {
		rc = read_welcome(client, reply, server.text, lease);
	} else if (rc == -EPROTO) {
		rc = bb_fail(&client->message, -EIO, "what listens at %s is not a bbtarget", server.text);
	} else {
		rc = bb_fail(&client->message, rc == -EMFILE || rc == -ENFILE ? rc : -EAGAIN,
			     "cannot reach a target at %s: %s; start bbtarget there, or set BBIO_SERVERS",
			     server.text, sys_describe(rc));
	}
	if (rc != 0 && lease->fd >= 0) {
		SYS(close, lease->fd);
	}
	return rc;
}

/* Opens a session at one address, with the open files of the client's own session if it has one. */
static int
greet(struct bbio *client, const union bb_address *address, uint32_t flags, uint64_t patience_ns,
      struct lease *lease)
{
	lease->challenge = client->lease.fd >= 0 ? client->lease.challenge : 0;

	int rc = greet_once(client, address, flags, patience_ns, lease);

	rc = rc == CHALLENGED ? greet_once(client, address, flags, patience_ns, lease) : rc;
	return rc == CHALLENGED ? -EAGAIN : rc;
}

static int
greet_any(struct bbio *client, uint32_t flags, uint64_t patience_ns, struct lease *lease)
{
	int rc = client->server_count > 0 ? 0 : resolve_servers(client);

	if (rc != 0) {
		return rc == -EAGAIN ? rc : -EIO;
	}
	for (unsigned i = 0; i < client->server_count; i++) {
		rc = greet(client, &client->servers[i], flags, patience_ns / client->server_count, lease);
		if (rc != -EAGAIN) {
			break;
		}
	}
	return rc;
}

void
lease_close(struct bbio *client)
{
	if (client->lease.fd < 0) {
		return;
	}
	if (bbio_hooks->forget_descriptor != NULL) {
		bbio_hooks->forget_descriptor(client->lease.fd);
	}
	SYS(close, client->lease.fd);
	client->lease.fd = -1;
	client->generation++;
}

int
lease_lose(struct bbio *client, int status)
{
	lease_close(client);
	return bb_fail(&client->message, -EAGAIN, "lost the target at %s: %s", client->options.servers,
		       sys_describe(status));
}

int
lease_ensure(struct bbio *client, uint64_t patience_ns)
{
	struct lease lease = {.fd = -1};

	if (client->lease.fd >= 0 && client->lease.servers_hash != hash_servers(client)) {
		lease_close(client);
	}
	if (client->lease.fd >= 0 && !client->identity_doubtful) {
		return 0;
	}
	client->identity_doubtful = false;
	if (client->lease.fd >= 0 && write_hello(client) == client->lease.identity_hash) {
		return 0;
	}
	/* A session's identity is fixed, so a new identity takes a new session, which inherits from the old.
	 */
	int rc = greet_any(client, BB_HELLO_REPLACE, patience_ns, &lease);

	if (rc != 0) {
		client->identity_doubtful = true;
		return rc;
	}
	lease_close(client);
	if (bbio_hooks->place_descriptor != NULL) {
		lease.fd = bbio_hooks->place_descriptor(lease.fd);
	}
	client->lease = lease;
	client->generation++;
	if (client->message.text[0] != '\0' && bbio_hooks->tell != NULL) {
		bbio_hooks->tell(client->message.text);
	}
	rc = held_present(client, client->lease.fd, patience_ns);
	return rc == 0 ? 0 : lease_lose(client, rc);
}

int
lease_admit_link(struct bbio *client, uint64_t patience_ns, struct bb_session_key *key)
{
	const struct bb_reply *reply;
	int rc = 0;

	control_lock(client);
	if (client->lease.fd >= 0 && client->lease.challenge != 0) {
		*control_request_buffer(client) = (struct bb_request){
			.length = sizeof(struct bb_request), .op = BB_OP_PING, .arg.flags = BB_PING_PASS};
		rc = control_exchange(client, client->lease.fd, patience_ns, &reply);
		if (rc == 0) {
			key->secret = reply->value;
		} else {
			lease_lose(client, rc);
		}
	}
	control_unlock(client);
	return rc;
}

static void
pack(const struct lease *lease, struct bbio_lease *packed)
{
	packed->fd = lease->fd;
	memcpy(packed->words, lease, sizeof(*lease));
}

/* If the client's own session has gone, as in a restart, the new one has inherited nothing from it. */
static int
greet_for_child(struct bbio *client, uint64_t patience_ns, struct lease *lease)
{
	struct pollfd own = {.fd = client->lease.fd, .events = POLLRDHUP};
	int rc = greet_any(client, 0, patience_ns, lease);

	if (rc == 0 && sys_poll(&own, 1, 0, NULL) > 0 && held_present(client, lease->fd, patience_ns) != 0) {
		SYS(close, lease->fd);
		return -EAGAIN;
	}
	return rc;
}

int
bbio_lease_clone(struct bbio *client, struct bbio_lease *packed)
{
	struct lease lease = {.fd = -1};
	int rc = 0;

	control_lock(client);
	if (client->lease.fd >= 0) {
		rc = greet_for_child(client, outage_patience_ns(client, &(struct outage){0}), &lease);
	}
	control_unlock(client);
	lease.fd = rc == 0 ? lease.fd : -1;
	pack(&lease, packed);
	return rc == -EAGAIN ? -EIO : rc;
}

void
bbio_lease_suspend(struct bbio *client, struct bbio_lease *packed)
{
	control_lock(client);
	pack(&client->lease, packed);
	/* The new program inherits the signal mask. */
	SYS(rt_sigprocmask, SIG_SETMASK, &client->unlocked_signal_mask, NULL, sizeof(uint64_t));
}

void
bbio_lease_resume(struct bbio *client)
{
	control_unlock(client);
}

void
bbio_lease_adopt(struct bbio *client, const struct bbio_lease *packed)
{
	memcpy(&client->lease, packed->words, sizeof(client->lease));
	client->lease.fd = packed->fd;
	client->lock = 0;
	client->generation++;
	client->identity_doubtful = true;
	client->control_calls = 0;
	memset(client->shared, 0, sizeof(client->shared));
	client_seed_tokens(client);
}

void
bbio_lease_note_file(struct bbio *client, const struct bbio_file *file)
{
	held_add(client, file);
}

void
bbio_lease_move(struct bbio *client, int fd)
{
	control_lock(client);
	client->lease.fd = fd;
	control_unlock(client);
}

void
bbio_identity_changed(struct bbio *client)
{
	client->identity_doubtful = true;
}
