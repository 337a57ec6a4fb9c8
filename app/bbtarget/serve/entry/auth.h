/*
 * Who a client is. With --auth none, whoever it says; with --auth munge, whoever its credential says.
 * All of this blocks, on munged or on the user database, so no reactor calls it.
 */
#pragma once

#include "serve/entry/gate.h"

/* Before SPDK starts: checks that munged answers, if it will be needed. */
int auth_start(struct bb_error *error);

/* What a credential must answer, or 0 if none is wanted. */
uint64_t auth_challenge(void);

/*
 * On the gate's thread. Settles the user and groups of a greeting, whose data is `payload`'s. `arrival` has
 * room for BB_GROUPS_MAX groups. Returns 0, -BB_ECHALLENGE, or a refusal.
 */
int auth_identify(struct arrival *arrival, const struct bb_payload *payload, struct bb_error *why);
