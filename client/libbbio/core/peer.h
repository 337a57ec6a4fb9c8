/* How a target is a client of its cluster. It proves the cluster's key in place of a user's identity. */
#pragma once

#include "proto/proto.h"
#include "util/address.h"

struct bbio_peer {
	/*
	 * Makes `greeting` into a peer's, for the target at `address`. `challenge` is 0 until that has given
	 * one. Returns the session secret by which the target will show that it has the key too.
	 */
	uint64_t (*sign)(const struct bbio_peer *peer, const union bb_address *address, uint64_t challenge,
			 struct bb_request *greeting);
};
