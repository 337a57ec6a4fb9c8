/* The key that the members share, and the proofs by which they know each other. Any thread. */
#pragma once

#include "proto/proto.h"
#include "util/error.h"

/* Before SPDK starts. */
int key_load(struct bb_error *error);

/* False for a cluster under --auth none with no --cluster-key, which takes anyone for a member. */
bool key_is_secret(void);

/* The two proofs of a link between envoys, to the target of this shard. */
struct link_proofs {
	uint8_t of_caller[16];
	uint8_t of_callee[16];
};

struct link_proofs key_prove_link(const uint64_t nonces[2], uint32_t shard);
