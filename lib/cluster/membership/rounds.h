/*
 * Fairness across targets. Every λ each target counts its service and sends that to the aggregator, which
 * answers with the target's parts. The answer also says when the next round is, so that all count over the
 * same interval. These two go over a channel, and over the link only while there is none. On the membership
 * thread.
 */
#pragma once

#include "cluster/membership/state.h"

void rounds_start(struct membership *membership);

/* After all the peerings have ended. */
void rounds_stop(struct membership *membership);

void rounds_set_lambda(struct membership *membership, uint64_t lambda_ns);

/* Connects a channel to the aggregator, if there is none. */
void rounds_tick(struct membership *membership);

/* Accepts a follower's channel, if `key` has its shard and its pass. Uses up the knock. */
void rounds_accept(struct membership *membership, struct fabric_knock *knock, struct bb_session_key key);

/* For FRAME_COUNTS and FRAME_PARTS. */
void rounds_take(struct peering *peering, const struct frame *frame);

void rounds_end_peering(struct peering *peering);
