#include "cluster/join.h"

#include <sodium.h>
#include <stdio.h>

#include "cluster/entries/entries.h"
#include "cluster/etcd.h"
#include "cluster/membership/thread.h"
#include "cluster/settings/apply.h"
#include "cluster/settings/start_values.h"
#include "store/private.h"

struct cluster *
cluster_create(struct server *server, const struct cluster_config *config)
{
	static const struct start_values no_start_values;
	static const char purpose[] = "tickets";
	struct cluster *cluster = env_must_alloc(server->env, sizeof(*cluster));

	cluster->config = *config;
	cluster->config.start_values = config->start_values ?: &no_start_values;
	cluster->env = server->env;
	cluster->store = server->store;
	cluster->server = server;
	cluster->has_joined = cluster_is_alone(cluster);
	cluster->membership = env_must_alloc(server->env, sizeof(*cluster->membership));
	cluster->membership->cluster = cluster;
	cluster->membership->config = &cluster->config;
	if (cluster_is_alone(cluster)) {
		env_random(cluster->env, cluster->config.key, PEER_KEY_BYTES);
	}
	crypto_generichash(cluster->secret, sizeof(cluster->secret), (const uint8_t *)purpose,
			   sizeof(purpose), cluster->config.key, PEER_KEY_BYTES);
	members_init(cluster);
	server->shard = cluster_self(cluster);
	memcpy(server->key.bytes, cluster->config.key, PEER_KEY_BYTES);
	return cluster;
}

void
cluster_destroy(struct cluster *cluster)
{
	if (cluster == NULL) {
		return;
	}
	entries_destroy(&cluster->membership->entries);
	view_destroy(&cluster->membership->view);
	free(cluster->membership);
	apply_forget(cluster, NULL);
	record_destroy(&cluster->record);
	free(cluster);
}

void
cluster_set_own_address(struct cluster *cluster, const union bb_address *address)
{
	assert(cluster->ledger_env == NULL);
	cluster->members.at[0].address = *address;
}

/* ---- Starting and stopping ---- */

static int
check_recorded(const struct cluster *cluster, const struct identity *recorded, const struct identity *wanted,
	       struct bb_error *error)
{
	const char *device = store_name(cluster->store);

	if (cluster_is_alone(cluster)) {
		return bb_fail(error, -EINVAL,
			       "%s belongs to the target \"%s\" of a cluster; pass --cluster and --name, or "
			       "--format to erase it",
			       device, recorded->name);
	}
	if (strcmp(recorded->name, wanted->name) != 0) {
		return bb_fail(error, -EINVAL,
			       "%s belongs to the target \"%s\", of this or another cluster, and not to "
			       "\"%s\"; pass that --name, or --format to erase it",
			       device, recorded->name, wanted->name);
	}
	if (wanted->etcd_name[0] != '\0' && recorded->etcd_name[0] != '\0' &&
	    strcmp(recorded->etcd_name, wanted->etcd_name) != 0) {
		return bb_fail(error, -EINVAL,
			       "%s belongs to another cluster, \"%s\", and not to \"%s\"; pass --format to "
			       "erase it",
			       device, recorded->etcd_name, wanted->etcd_name);
	}
	return 0;
}

/*
 * A founder that the store has recorded overrules the first of the seeds, so reordering the file moves
 * nothing.
 */
static int
find_identity(struct cluster *cluster, struct identity *identity, struct bb_error *error)
{
	const struct cluster_config *config = &cluster->config;
	struct identity recorded;
	int rc = record_read_identity(cluster, &recorded);

	if (rc == -EIO) {
		return private_refuse_store(cluster->store, error);
	}
	snprintf(identity->name, sizeof(identity->name), "%s", cluster_member_at(cluster, 0)->name);
	if (config->etcd != NULL) {
		snprintf(identity->etcd_name, sizeof(identity->etcd_name), "%s",
			 etcd_cluster_name(config->etcd));
	}
	if (config->seed_count > 0) {
		identity->founder = bb_shard_of_name(config->seeds[0].name, strlen(config->seeds[0].name));
	}
	cluster->was_member = rc == 0;
	if (!cluster->was_member) {
		return 0;
	}
	if (recorded.id != 0) {
		identity->id = recorded.id;
		identity->founder = recorded.founder;
	}
	return check_recorded(cluster, &recorded, identity, error);
}

struct loading {
	char *lines;
	struct bb_error *error;
};

static int
load_entries(struct membership *membership, void *argument)
{
	struct loading *loading = argument;

	return entries_load(membership, loading->lines, loading->error);
}

int
cluster_start(struct cluster *cluster, struct bb_error *error)
{
	struct membership *membership = cluster->membership;
	int rc = find_identity(cluster, &membership->identity, error);

	rc = rc ?: inbox_start(&cluster->inbox, cluster, cluster->env, error);
	if (rc != 0) {
		return rc;
	}
	cluster->members.at[0].stats = stats_measure(cluster);
	membership->env = cluster->env;
	if (!cluster_is_alone(cluster)) {
		members_set_founder(cluster, membership->identity.founder);
		stats_tell_scheduler(cluster);
		membership->admission.holds_files = bbfs_next_inode(cluster->store->fs, BBFS_ROOT) != 0;
		rc = membership_start_thread(membership, error);
	}
	if (rc != 0) {
		return rc;
	}
	view_init(&membership->view, cluster, membership->env);
	cluster->ledger_env = membership->env;

	struct loading loading = {record_read_ledger(cluster), error};

	rc = entries_call(cluster, load_entries, &loading);
	free(loading.lines);
	return rc;
}

void
cluster_stop(struct cluster *cluster)
{
	bool has_thread = cluster->ledger_env != NULL && !cluster_is_alone(cluster);

	cluster->ledger_env = NULL;
	if (has_thread) {
		membership_stop_thread(cluster->membership);
	}
	inbox_stop(&cluster->inbox);
}

/* ---- Joining ---- */

int
cluster_join(struct cluster *cluster, struct bb_error *error)
{
	if (cluster_is_alone(cluster) || cluster->join.is_over) {
		return 0;
	}
	entries_call(cluster, membership_begin, NULL);
	while (!cluster->join.is_over) {
		condition_wait(cluster->env, &cluster->join.ended, UINT64_MAX);
	}
	if (cluster->join.status != 0) {
		return bb_fail(error, cluster->join.status, "%s", cluster->join.error.text);
	}
	return 0;
}

void
cluster_give_up(struct cluster *cluster)
{
	cluster->join.is_over = true;
	condition_signal(&cluster->join.ended);
}

bool
cluster_has_joined(const struct cluster *cluster)
{
	return cluster->has_joined;
}

bool
cluster_knows_store(const struct cluster *cluster)
{
	return cluster->knows_store;
}

const uint8_t *
cluster_secret(const struct cluster *cluster)
{
	return cluster_is_alone(cluster) ? cluster->store->secret : cluster->secret;
}
