#include "rpc/key.h"

#include <errno.h>
#include <sodium.h>

struct signature {
	struct bb_file proof;
	uint64_t answer;
};

/* It names the shard, so that whoever takes one target's port can pass nothing on to another target. */
static struct signature
sign(const struct peer_key *key, const struct bb_request *greeting, uint32_t shard)
{
	const uint64_t words[] = {greeting->op, greeting->request_id, greeting->rma.key, shard};
	crypto_generichash_state state;
	struct signature signature;

	crypto_generichash_init(&state, key->bytes, sizeof(key->bytes), sizeof(signature));
	crypto_generichash_update(&state, (const uint8_t *)words, sizeof(words));
	crypto_generichash_update(&state, (const uint8_t *)(greeting + 1),
				  greeting->length - sizeof(*greeting));
	crypto_generichash_final(&state, (uint8_t *)&signature, sizeof(signature));
	return signature;
}

uint64_t
peer_key_sign(const struct peer_key *key, struct env *env, struct bb_request *greeting, uint32_t shard,
	      uint64_t challenge)
{
	greeting->request_id = env_random64(env);
	greeting->rma.key = challenge;

	struct signature signature = sign(key, greeting, shard);

	greeting->file = signature.proof;
	return signature.answer;
}

int
peer_key_verify(const struct peer_key *key, const struct bb_request *greeting, uint32_t shard,
		uint64_t *answer, struct bb_error *why)
{
	if (greeting->rma.key != key->challenge) {
		return bb_fail(why, -BB_ECHALLENGE, "it asks for proof of the cluster's key");
	}
	struct signature signature = sign(key, greeting, shard);

	if (sodium_memcmp(&signature.proof, &greeting->file, sizeof(signature.proof)) != 0) {
		return bb_fail(why, -EACCES, PEER_WRONG_KEY);
	}
	*answer = signature.answer;
	return 0;
}
