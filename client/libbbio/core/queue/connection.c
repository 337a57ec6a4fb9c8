/* A channel's fabric domain and its connections to the target's reactors. */
#include <sys/resource.h>

#include "core/queue/channel.h"
#include "core/sys.h"

#define CHANNEL_DESCRIPTORS 12	 /* at most, with the tcp provider */
#define PROGRAM_DESCRIPTORS 2048 /* the most that are kept free for it */
#define COUNTING_BATCH 256
#define COUNTING_ROUNDS 16

_Static_assert(sizeof(struct fabric_address) == sizeof(struct bb_fabric_address), "addresses are the same");

/* Counts from the limit down, without taking any: poll marks the numbers that are not open. */
static bool
has_free_descriptors(unsigned wanted)
{
	struct rlimit limit = {0};
	struct pollfd batch[COUNTING_BATCH];
	unsigned found = 0;

	SYS(getrlimit, RLIMIT_NOFILE, &limit);

	int next = (int)bb_min(limit.rlim_cur, INT32_MAX);

	for (unsigned round = 0; round < COUNTING_ROUNDS && next > 0 && found < wanted; round++) {
		unsigned count = bb_min(next, COUNTING_BATCH);

		for (unsigned i = 0; i < count; i++) {
			batch[i] = (struct pollfd){.fd = --next};
		}
		SYS(poll, batch, count, 0);
		for (unsigned i = 0; i < count; i++) {
			found += batch[i].revents == POLLNVAL;
		}
	}
	return found >= wanted;
}

bool
connections_can_open(unsigned other_channels)
{
	return has_free_descriptors(
		bb_min((other_channels + 1) * 2 * CHANNEL_DESCRIPTORS, PROGRAM_DESCRIPTORS));
}

/* libfabric does not say when that is why it failed. */
static bool
descriptors_are_short(void)
{
	return !has_free_descriptors(2 * CHANNEL_DESCRIPTORS);
}

/* A greeting holds up the queue's other channels, so in a cluster it is given more time only by degrees. */
static uint64_t
greeting_patience_ns(const struct channel *channel)
{
	uint64_t patience_ns = outage_patience_ns(channel->target, &channel->outage);
	uint64_t spent_ns = channel->outage.since_ns != 0 ? sys_now_ns() - channel->outage.since_ns : 0;

	return channel->target->shard == 0 ? patience_ns
					   : bb_min(patience_ns, PROBE_PATIENCE_NS + spent_ns / 4);
}

int
connections_open(struct channel *channel)
{
	struct target *target = channel->target;
	struct fabric_address address;
	struct bb_error error;

	control_lock(target);

	int rc = session_ensure(target, greeting_patience_ns(channel));

	channel->welcome = target->session.welcome;
	channel->generation = target->generation;
	control_unlock(target);
	if (rc != 0) {
		return rc;
	}
	channel->connection_count = bb_min(bb_min(target->client->options.reactors ?: 1, CONNECTIONS_MAX),
					   channel->welcome.reactor_count);
	memcpy(&address, &channel->welcome.fabric, sizeof(address));
	rc = sys_load_fabric(channel->welcome.fabric.provider, &channel->fabric, &error)
		     ?: channel->fabric->domain_open(&address, target->client->options.fabric,
						     &channel->domain, &error);
	target->client->lacks_fabric = rc == -EPROTONOSUPPORT;
	return rc == 0 ? 0 : outage_complain(target, descriptors_are_short() ? -EMFILE : -EIO, &error);
}

static void
on_connected(void *owner)
{
	((struct connection *)owner)->connected = true;
}

/* The channel tries to send after every poll that did something, so it needs no word of a free buffer. */
static void
on_sendable(void *owner)
{
	(void)owner;
}

static void
on_closed(void *owner, int status)
{
	struct connection *connection = owner;

	connection->channel->failure = connection->channel->failure ?: status;
	*connection = (struct connection){.channel = connection->channel};
}

int
connection_start(struct connection *connection,
		 void (*received)(void *connection, const void *message, size_t size))
{
	struct channel *channel = connection->channel;
	const struct fabric_conn_options options = {
		.send_bytes = BB_REQUEST_MAX,
		.receive_bytes = BB_REPLY_MAX,
		.owner = connection,
		.connected = on_connected,
		.received = received,
		.sendable = on_sendable,
		.closed = on_closed,
	};
	struct bb_connect greeting = {
		.magic = BB_PROTO_MAGIC,
		.session = channel->welcome.session,
		.reactor = (channel->welcome.first_reactor + (uint32_t)(connection - channel->connections)) %
			   channel->welcome.reactor_count,
	};

	return session_get_pass(channel->target, outage_patience_ns(channel->target, &channel->outage),
				&greeting.session)
		       ?: channel->fabric->connect(channel->domain, &options, &greeting, sizeof(greeting),
						   &connection->conn);
}

static void
flush(struct connection *connection)
{
	if (connection->message_bytes > 0) {
		connection->channel->fabric->send(connection->conn, connection->message_bytes);
		connection->message = NULL;
		connection->message_bytes = 0;
	}
}

struct bb_request *
connection_reserve(struct connection *connection, size_t span)
{
	if (connection->message_bytes + span > BB_REQUEST_MAX) {
		flush(connection);
	}
	if (connection->message == NULL && connection->connected) {
		connection->message = connection->channel->fabric->send_buffer(connection->conn);
	}
	return connection->message != NULL
		       ? (struct bb_request *)(connection->message + connection->message_bytes)
		       : NULL;
}

void
connections_flush(struct channel *channel)
{
	for (unsigned i = 0; i < channel->connection_count; i++) {
		flush(&channel->connections[i]);
	}
}

void
connections_disconnect(struct channel *channel)
{
	for (unsigned i = 0; i < channel->connection_count; i++) {
		if (channel->connections[i].conn != NULL) {
			channel->fabric->disconnect(channel->connections[i].conn, -ECANCELED);
		}
	}
	if (channel->domain != NULL) {
		channel->fabric->poll(channel->domain);
	}
}

void
connections_close(struct channel *channel)
{
	if (channel->domain != NULL) {
		channel->fabric->domain_close(channel->domain);
		channel->domain = NULL;
	}
	channel->connection_count = 0;
}

int
connections_diagnose(struct channel *channel)
{
	struct target *target = channel->target;

	/*
	 * The target may have ended the session during an outage, unheard. It then refuses every fabric
	 * connection, and the control socket looks sound until a PING has been sent on it.
	 */
	bool is_lost = !session_may_live(target, channel->generation) || channel->failure == -ETIMEDOUT;
	int status = -EAGAIN;

	control_lock(target);
	if (channel->generation == target->generation && is_lost) {
		session_lose(target, channel->failure);
	} else {
		bb_error_set(&target->message, "cannot reach the target at %s over the fabric %s: %s",
			     bb_address_format(&target->session.address).text,
			     channel->welcome.fabric.provider, sys_describe(channel->failure));
		status = descriptors_are_short() ? -EMFILE : -EAGAIN;
	}
	control_unlock(target);
	return status;
}
