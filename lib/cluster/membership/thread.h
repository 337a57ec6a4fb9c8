/* The membership thread's start, tick and stop. */
#pragma once

#include "cluster/membership/state.h"

/* On the store's reactor. Sets `membership->env`. The thread is idle until it begins. */
int membership_start_thread(struct membership *membership, struct bb_error *error);

/* For entries_call(): it begins to look for the others, and to tick. */
int membership_begin(struct membership *membership, void *unused);

/* On a fiber of the store's reactor, which must post the thread nothing more. */
void membership_stop_thread(struct membership *membership);
