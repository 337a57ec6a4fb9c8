/* The target as a client of its own cluster. */
#define target client_target
#include "core/client.h"
#undef target
#include "bbio.h"
#include "cluster/cluster.h"
#include "core/peer.h"
#include "gate/gate.h"
#include "legacy.h"

struct peer {
	struct bbio_peer base;
	uint32_t uid;
	uint32_t gid;
	uint32_t group_count;
	uint32_t groups[];
};

static uint32_t
members_shard_at(const union bb_address *address)
{
	for (unsigned i = 0; i < cluster_member_count(g_target.cluster); i++) {
		const struct cluster_member *member = cluster_member_at(g_target.cluster, i);

		if (member->state != CLUSTER_RETIRED && bb_address_equals(&member->address, address)) {
			return member->shard;
		}
	}
	return 0;
}

static uint64_t
sign_greeting(const struct bbio_peer *base, const union bb_address *address, uint64_t challenge,
	      struct bb_request *greeting)
{
	const struct peer *peer = BB_CONTAINER_OF(base, struct peer, base);
	struct bb_hello *hello = (struct bb_hello *)(greeting + 1);

	hello->flags |= BB_HELLO_PEER;
	hello->uid = hello->real_uid = peer->uid;
	hello->gid = hello->real_gid = peer->gid;
	memcpy(hello + 1, peer->groups, peer->group_count * sizeof(uint32_t));
	greeting->length = sizeof(*greeting) + sizeof(*hello) + peer->group_count * sizeof(uint32_t);
	return peer_key_sign(&g_target.server->key, g_target.env, greeting,
			     members_shard_at(address) ?: cluster_self(g_target.cluster), challenge);
}

struct bbio *
cluster_client(const struct cluster_identity *who)
{
	uint32_t group_count = bb_min(who->group_count, BB_GROUPS_MAX);
	struct peer *peer = malloc(sizeof(*peer) + group_count * sizeof(uint32_t));
	struct bbio_options options;

	if (peer == NULL) {
		return NULL;
	}
	*peer = (struct peer){{sign_greeting}, who->uid, who->gid, group_count};
	for (uint32_t i = 0; i < group_count; i++) {
		peer->groups[i] = who->groups[i];
	}
	/* The target may itself run as a batch job, whose variables say nothing of this client. */
	bbio_options_init(&options, &(struct bbio_message){""});
	snprintf(options.servers, sizeof(options.servers), "%s", gate_address());
	snprintf(options.fabric, sizeof(options.fabric), "%s",
		 g_options.fabric != NULL ? g_options.fabric : "");
	snprintf(options.job_id, sizeof(options.job_id), "%s", who->job_id != NULL ? who->job_id : "");
	snprintf(options.account, sizeof(options.account), "%s", who->account != NULL ? who->account : "");
	snprintf(options.targets, sizeof(options.targets), "%s", who->targets != NULL ? who->targets : "");
	options.stripe_count = who->stripe_count;
	options.stripe_bytes = who->stripe_bytes;
	options.job_size = who->job_size;
	options.bandwidth_bytes_per_sec = 0;
	options.timeout_ns = who->timeout_ns ?: options.timeout_ns;
	options.spin_ns = 0; /* its core may be a reactor's */
	options.peer = &peer->base;

	struct bbio *client = bbio_create(&options);

	if (client == NULL) {
		free(peer);
	}
	return client;
}

void
cluster_client_destroy(struct bbio *client)
{
	if (client != NULL) {
		struct peer *peer = BB_CONTAINER_OF(client->options.peer, struct peer, base);

		bbio_destroy(client);
		free(peer);
	}
}
