/*
 * Which store is a member's true one. A member that came back on a blank device by mistake would have the
 * others free all that its files have on them. So only --format lets a new store take the place of one that
 * lasts. Each such store has an entry in the ledger: when it first joined, or that it has been replaced.
 */
#pragma once

#include "cluster/membership/state.h"

/*
 * On the membership thread. Fails if the cluster knows this target by another store. Once the target is
 * admitted, it also enters this store in the ledger.
 */
int stores_check_own(struct membership *membership, struct bb_error *error);
