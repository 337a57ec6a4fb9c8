/*
 * Who follows whom. Every target follows one aggregator, which is the first by shard that it can reach, and
 * is its own aggregator until it has found a better. An aggregator also dials the members that do not follow
 * it, which is how a new target, or the other half of a split, is found. Whenever two meet, they even out
 * their ledgers. On the membership thread.
 */
#pragma once

#include "cluster/membership/state.h"

void gossip_start(struct membership *membership);
void gossip_tick(struct membership *membership);

/* Takes over a socket whose greeting had this nonce. */
void gossip_accept(struct membership *membership, int fd, uint64_t nonce);
