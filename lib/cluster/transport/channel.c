#include "cluster/transport/channel.h"

#include <stdlib.h>
#include <string.h>

#include "env/fiber.h"
#include "util/util.h"

#define MESSAGE_BYTES (8 * BB_KIB)
#define FRAME_BYTES_MAX (16 * BB_MIB)

/*
 * The fabric's events and timers do not wake the thread, so it polls this often while it connects or closes.
 */
#define HURRIED_POLL_NS BB_NS_PER_MS
#define CONNECTING_TIMEOUT_NS (2 * BB_NS_PER_SEC)

struct channel {
	struct channel **slot; /* NULL once its owner has let go */
	channel_fn received;
	void *owner;
	struct channels *channels;
	struct channel_domain *domain;
	struct fabric_conn *conn;
	bool connected;
	struct stream in;
	struct stream out;
};

/* ---- Domains ---- */

static int
poll_domain(struct poller *poller)
{
	struct channel_domain *domain = BB_CONTAINER_OF(poller, struct channel_domain, poller);
	int count = fabric_poll(domain->fabric);

	if (domain->channel_count == 0) {
		poller_remove(domain->env, poller);
		fabric_domain_close(domain->fabric);
		domain->fabric = NULL;
	}
	return count;
}

static int
prepare_wait(struct poller *poller)
{
	return fabric_prepare_wait(BB_CONTAINER_OF(poller, struct channel_domain, poller)->fabric);
}

static void
begin_polling(struct env *env, struct channel_domain *domain)
{
	domain->env = env;
	domain->poller = (struct poller){.poll = poll_domain, .prepare_wait = prepare_wait};
	poller_add(env, &domain->poller);
}

static void
hurry(struct timer *timer)
{
	struct channels *channels = BB_CONTAINER_OF(timer, struct channels, hurry);
	struct env *env = channels->env;

	if (channels->unconnected > 0 && env->now_ns < channels->hurry_until_ns) {
		timer_set(env, timer, env->now_ns + HURRIED_POLL_NS, hurry);
	}
}

void
channels_stop(struct channels *channels)
{
	timer_cancel(channels->env, &channels->hurry);
	while (channels->accepting.fabric != NULL || channels->connecting.fabric != NULL) {
		fiber_sleep(channels->env, HURRIED_POLL_NS);
	}
}

/* ---- Channels ---- */

static void
send_rest(void *context)
{
	struct channel *channel = context;
	struct stream *out = &channel->out;

	for (void *message; out->end > 0 && (message = fabric_send_buffer(channel->conn)) != NULL;) {
		size_t size = bb_min(out->end - out->start, MESSAGE_BYTES);

		memcpy(message, out->bytes + out->start, size);
		fabric_send(channel->conn, size);
		stream_consume(out, size);
	}
}

static void
on_connected(void *context)
{
	struct channel *channel = context;

	channel->channels->unconnected -= !channel->connected;
	channel->connected = true;
}

static void
on_received(void *context, const void *message, size_t size)
{
	struct channel *channel = context;
	struct frame frame;
	int rc = stream_append(&channel->in, message, size) ? 1 : -ENOMEM;

	while (rc > 0 && channel->slot != NULL &&
	       (rc = stream_peek_frame(&channel->in, FRAME_BYTES_MAX, &frame)) > 0) {
		channel->received(channel->owner, &frame);
		stream_consume(&channel->in, frame.span);
	}
	if (rc < 0) {
		channel_close(channel);
	}
}

static void
on_closed(void *context, int status)
{
	struct channel *channel = context;

	(void)status;
	if (channel->slot != NULL) {
		*channel->slot = NULL;
	}
	channel->channels->unconnected -= !channel->connected;
	channel->domain->channel_count--;
	free(channel->in.bytes);
	free(channel->out.bytes);
	free(channel);
}

static struct fabric_conn_options
make(struct channels *channels, struct channel_domain *domain, struct channel **slot, channel_fn received,
     void *owner)
{
	ASSERT_ON(channels->env);
	*slot = env_must_alloc(channels->env, sizeof(**slot));
	**slot = (struct channel){slot, received, owner, .channels = channels, .domain = domain};
	domain->channel_count++;
	channels->unconnected++;
	channels->hurry_until_ns = channels->env->now_ns + CONNECTING_TIMEOUT_NS;
	hurry(&channels->hurry);
	return (struct fabric_conn_options){
		.send_bytes = MESSAGE_BYTES,
		.receive_bytes = MESSAGE_BYTES,
		.owner = *slot,
		.connected = on_connected,
		.received = on_received,
		.sendable = send_rest,
		.closed = on_closed,
	};
}

/*
 * A domain is opened for one peer. So this fails while the channel to the previous aggregator is still
 * closing.
 */
void
channel_connect(struct channels *channels, struct channel **slot, const struct fabric_address *address,
		const struct bb_connect *greeting, channel_fn received, void *owner)
{
	struct channel_domain *domain = &channels->connecting;
	const char *choice = channels->fabric != NULL ? channels->fabric : "";

	if (domain->fabric != NULL || fabric_domain_open(address, choice, &domain->fabric, NULL) != 0) {
		return;
	}
	begin_polling(channels->env, domain);

	struct fabric_conn_options options = make(channels, domain, slot, received, owner);

	if (fabric_connect(domain->fabric, &options, greeting, sizeof(*greeting), &(*slot)->conn) != 0) {
		on_closed(*slot, -EIO);
	}
}

void
channel_accept(struct channels *channels, struct channel **slot, struct fabric_knock *knock,
	       channel_fn received, void *owner)
{
	struct channel_domain *domain = &channels->accepting;

	if (domain->fabric == NULL) {
		if (fabric_domain_open_beside(channels->listener, &domain->fabric, NULL) != 0) {
			fabric_reject(knock);
			return;
		}
		begin_polling(channels->env, domain);
	}
	struct fabric_conn_options options = make(channels, domain, slot, received, owner);

	if (fabric_accept(domain->fabric, &options, knock, &(*slot)->conn) != 0) {
		on_closed(*slot, -EIO);
	}
}

void
channel_close(struct channel *channel)
{
	if (channel != NULL && channel->slot != NULL) {
		*channel->slot = NULL;
		channel->slot = NULL;
		fabric_disconnect(channel->conn, -ECANCELED);
	}
}

bool
channel_send(struct channel *channel, enum frame_type type, const void *payload, size_t size)
{
	if (channel == NULL || !channel->connected || channel->out.end > 0 ||
	    !stream_append_frame(&channel->out, type, payload, size)) {
		return false;
	}
	send_rest(channel);
	return true;
}
