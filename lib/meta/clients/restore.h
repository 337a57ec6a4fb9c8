/* Clients that outlast this target's process, or move to another target. On the store's reactor. */
#pragma once

#include "meta/clients/client.h"

/* Before any session is let in: brings back the clients of the last run. An I/O node has none. */
int clients_start(struct clients *clients, struct bb_error *error);

/* On a fiber, after the sessions have ended. What the clients hold stays in the store, for the next run. */
void clients_stop(struct clients *clients);

/*
 * Returns the records of all that clients hold here, in an order for clients_restore(). Free them. NULL if
 * memory is short.
 */
struct record *clients_export(struct clients *clients, size_t *count);

/* Takes up what another target has exported. Doing so twice is harmless. */
void clients_restore(struct clients *clients, const struct record *records, size_t count);

/* After the last of those: probes the clients that have no session here. */
void clients_review(struct clients *clients);
