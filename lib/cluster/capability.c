#include "cluster/capability.h"

#include <errno.h>
#include <sodium.h>

#include "cluster/context.h"
#include "rpc/server.h"

/*
 * A capability is a struct bb_file:
 *
 *     ino      the top half of the object's origin (16 bits), and its file's inode (48)
 *     handle   the bottom half of the origin (16), the epoch (40), and enum bb_handle_bit (8)
 *     capability   the signature
 */
#define LOW_BITS ((UINT64_C(1) << 48) - 1)

static uint64_t
sign(struct cluster *cluster, const struct bb_file *file, uint32_t shard, uint32_t incarnation, uint32_t uid)
{
	const uint64_t words[] = {file->ino, file->handle,
				  cluster->server->config.binds_to_user ? uid : UINT64_MAX,
				  (uint64_t)shard << 32 | incarnation};
	uint64_t signature;

	crypto_shorthash((unsigned char *)&signature, (const unsigned char *)words, sizeof(words),
			 cluster_secret(cluster));
	return signature;
}

struct bb_stripe
capability_grant(struct cluster *cluster, struct bb_object object, uint32_t shard, uint32_t incarnation,
		 uint32_t uid, uint64_t handle)
{
	struct bb_stripe stripe = {
		.file.ino = (uint64_t)(object.origin >> 16) << 48 | object.ino,
		.file.handle = (uint64_t)object.origin << 48 | (object.epoch << 8 & LOW_BITS) |
			       BB_HANDLE_STRIPE | BB_HANDLE_OPEN |
			       (handle & (BB_HANDLE_READ | BB_HANDLE_WRITE)),
		.shard = cluster_current(cluster, shard),
	};

	stripe.file.capability = sign(cluster, &stripe.file, shard, incarnation, uid);
	return stripe;
}

int
capability_check(struct cluster *cluster, const struct bb_file *file, uint32_t uid, struct bb_object *object)
{
	if (file->capability !=
	    sign(cluster, file, cluster_self(cluster), cluster_incarnation(cluster), uid)) {
		return -EIO;
	}
	*object = (struct bb_object){
		.ino = file->ino & LOW_BITS,
		.epoch = (file->handle & LOW_BITS) >> 8,
		.origin = (uint32_t)(file->ino >> 48 << 16 | file->handle >> 48),
	};
	return 0;
}
