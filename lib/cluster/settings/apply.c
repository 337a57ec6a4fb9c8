#include "cluster/settings/apply.h"

#include <stdio.h>

#include "bbfs/shard.h"
#include "cluster/settings/start_values.h"
#include "fairshare/cluster.h"
#include "store/store.h"
#include "util/units.h"

struct change *
change_make(struct cluster *cluster, const char *key, const char *value)
{
	struct change *change = env_must_alloc(cluster->env, sizeof(*change) + strlen(value) + 1);

	change->cluster = cluster;
	snprintf(change->key, sizeof(change->key), "%s", key);
	memcpy(change->value, value, strlen(value) + 1);
	return change;
}

bool
find_top_directory(struct cluster *cluster, uint64_t ino, char path[BBFS_PATH_MAX])
{
	return ino != BBFS_ROOT && bbfs_path_of(cluster->store->fs, ino, path) == 0 &&
	       strchr(path + 1, '/') == NULL;
}

static int
set_quota(const struct change *change, struct bb_error *error)
{
	struct bbfs *fs = change->cluster->store->fs;
	const char *user = after_prefix(change->key, KEY_USER_QUOTA);
	const char *owner = user ?: after_prefix(change->key, KEY_DIRECTORY_QUOTA);
	char path[BBFS_PATH_MAX];
	uint64_t id, limit_bytes;
	int rc = 0;

	if (owner == NULL ||
	    bb_parse_count(owner, 0, user != NULL ? UINT32_MAX : UINT64_MAX, &id, NULL) != 0 ||
	    bb_parse_count(change->value, 0, INT64_MAX, &limit_bytes, NULL) != 0) {
		return bb_fail(error, -EINVAL, UNREADABLE_ENTRY);
	}
	if (user != NULL) {
		rc = bbfs_set_user_quota(fs, (uint32_t)id, limit_bytes);
	} else if (find_top_directory(change->cluster, id, path)) {
		rc = bbfs_set_directory_quota(fs, path + 1, limit_bytes);
	}
	return bb_fail(error, rc, "%s", strerror(-rc));
}

static int
take_effect(const struct change *change, struct bb_error *error)
{
	const struct cluster *cluster = change->cluster;
	const char *name = after_prefix(change->key, KEY_SETTING);
	const char *fields = change->value[0] != '\0' ? change->value : NULL;

	if (name == NULL) {
		return set_quota(change, error);
	}
	if (cluster->config.apply_setting == NULL) {
		return 0;
	}
	fairshare_trust_floors(cluster->server->fairshare, true);

	int rc = cluster->config.apply_setting(cluster->config.context, name, fields, error);

	fairshare_trust_floors(cluster->server->fairshare, false);
	return rc;
}

/*
 * Suppose that an operator sets a job's cap here, while another target's entry for that job is in the inbox.
 * The entry lacks the cap, and applying it would undo the cap. So it gives way, and share.c applies the
 * merged entry once the cap has reached the ledger.
 */
static bool
give_way(const struct change *change)
{
	struct change *own;

	LIST_FOREACH(own, &change->cluster->settings.outgoing, link) {
		if (strcmp(own->key, change->key) == 0) {
			own->overtook = true;
			return true;
		}
	}
	return false;
}

static void
apply(struct cluster *cluster, struct inbox_message *message)
{
	struct change *change = BB_CONTAINER_OF(message, struct change, message);
	struct bb_error error;
	int rc = STORE_APPLY(cluster->store, give_way(change) ? 0 : take_effect(change, &error));

	apply_forget(cluster, change->key);
	if (rc != 0) {
		env_log(cluster->env, "cannot apply %s: %s", change->key, error.text);
	}
	if (rc == -ENOSPC && after_prefix(change->key, KEY_QUOTA) != NULL) {
		LIST_INSERT_HEAD(&cluster->settings.unapplied, change, link);
	} else {
		free(change);
	}
}

void
apply_entry(struct cluster *cluster, const struct ledger_entry *entry)
{
	const struct start_values *start_values = cluster->config.start_values;
	bool is_setting = after_prefix(entry->key, KEY_SETTING) != NULL;

	if (is_setting && fields_are_in(entry->value)) {
		char *object = start_values_beneath(start_values, entry);
		struct change *change = change_make(cluster, entry->key, object != NULL ? object : "");

		start_values_tell_overruled(start_values, cluster->env, entry);
		inbox_post(&cluster->inbox, &change->message, apply);
		free(object);
	} else if (is_setting) {
		env_log(cluster->env, "cannot apply %s: " UNREADABLE_ENTRY, entry->key);
	} else if (after_prefix(entry->key, KEY_QUOTA) != NULL) {
		inbox_post(&cluster->inbox, &change_make(cluster, entry->key, entry->value)->message, apply);
	}
}

void
apply_retry(struct cluster *cluster)
{
	for (struct change *change = LIST_FIRST(&cluster->settings.unapplied), *next;
	     change != NULL && take_effect(change, NULL) == 0; change = next) {
		next = LIST_NEXT(change, link);
		LIST_REMOVE(change, link);
		free(change);
	}
}

void
apply_forget(struct cluster *cluster, const char *key)
{
	for (struct change *change = LIST_FIRST(&cluster->settings.unapplied), *next; change != NULL;
	     change = next) {
		next = LIST_NEXT(change, link);
		if (key == NULL || strcmp(change->key, key) == 0) {
			LIST_REMOVE(change, link);
			free(change);
		}
	}
}
