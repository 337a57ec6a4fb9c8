/*
 * A channel carries frames between two members over the fabric, cut into messages. It takes one frame at a
 * time, and never calls back from inside a call of its owner's. On the membership thread.
 */
#pragma once

#include "cluster/transport/frames.h"
#include "env/env.h"
#include "fabric/fabric.h"
#include "proto/proto.h"

struct channel;

/* A fabric domain, which is open while it has a channel. */
struct channel_domain {
	struct poller poller;
	struct env *env;
	struct fabric_domain *fabric;
	unsigned channel_count;
};

/*
 * Set the first three, and zero the rest. An aggregator accepts on one domain, and a follower connects from
 * the other. The env must poll at least every 250 ms.
 */
struct channels {
	struct env *env;
	struct fabric_listener *listener;
	const char *fabric; /* as in struct server_config */

	struct channel_domain accepting;
	struct channel_domain connecting;
	unsigned unconnected;
	uint64_t hurry_until_ns;
	struct timer hurry;
};

typedef void (*channel_fn)(void *owner, const struct frame *frame);

/* These set `*slot`, unless they fail. It is cleared when the channel closes. */
void channel_connect(struct channels *channels, struct channel **slot, const struct fabric_address *address,
		     const struct bb_connect *greeting, channel_fn received, void *owner);
void channel_accept(struct channels *channels, struct channel **slot, struct fabric_knock *knock,
		    channel_fn received, void *owner);

/* Harmless for NULL. */
void channel_close(struct channel *channel);

/* False if it is NULL, not yet connected, or still has an earlier frame. */
bool channel_send(struct channel *channel, enum frame_type type, const void *payload, size_t size);

/* On a fiber, once each channel has been told to close: waits until the domains have. */
void channels_stop(struct channels *channels);
