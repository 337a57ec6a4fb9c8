/*
 * Who is up. Every 100 ms each follower sends its aggregator a heartbeat, and the aggregator sends each
 * follower its view of the members. The same frames renew the lease of fence.h. On the membership thread.
 */
#pragma once

#include "cluster/membership/state.h"

/* A member that has been silent for this long is down. */
#define SILENCE_NS (2 * BB_NS_PER_SEC)

/* The payload of FRAME_HEARTBEAT. */
struct heartbeat_frame {
	struct clocks clocks;
	struct target_stats stats;
};

void heartbeat_tick(struct membership *membership);

/* This target has been admitted, so the others are to hear at once that it is up. */
void heartbeat_announce(struct membership *membership);

/* Sends a follower who has come or gone since it was last told. */
void heartbeat_send_news(struct peering *follower);

/* For FRAME_HEARTBEAT and FRAME_VIEW. */
void heartbeat_take(struct peering *peering, const struct frame *frame);
void heartbeat_take_view(struct peering *peering, const struct frame *frame);
