/* How a target proves, in the greeting of a session, that it is a member of the cluster. Any thread. */
#pragma once

#include "env/env.h"
#include "proto/proto.h"

#define PEER_KEY_BYTES 32

/* Why a target that is there cannot be talked to. */
#define PEER_WRONG_KEY \
	"it has another name, or another key; give every target the same --cluster and --cluster-key"

struct peer_key {
	uint8_t bytes[PEER_KEY_BYTES]; /* the same on every member */
	/*
	 * What a greeting to this target must answer. It is new at each start, so greetings that somebody
	 * gathered on the port while the target was away are void.
	 */
	uint64_t challenge;
};

/*
 * Signs a complete greeting for one shard, in its `request_id` and `file`. Returns the session secret with
 * which that shard will answer, if it has the key too.
 */
uint64_t peer_key_sign(const struct peer_key *key, struct env *env, struct bb_request *greeting,
		       uint32_t shard, uint64_t challenge);

/*
 * At the target of `shard`. Returns 0 with that secret, -BB_ECHALLENGE if it answers another challenge, or
 * -EACCES.
 */
int peer_key_verify(const struct peer_key *key, const struct bb_request *greeting, uint32_t shard,
		    uint64_t *answer, struct bb_error *why);
