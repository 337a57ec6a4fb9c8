/*
 * Changes on their way into the ledger. Each goes to the ledger's thread, comes back through the inbox behind
 * the page that holds it, and then waits for the log.
 */
#include <inttypes.h>
#include <stdio.h>

#include "bbfs/shard.h"
#include "cluster/entries/entries.h"
#include "cluster/fields.h"
#include "cluster/settings.h"
#include "cluster/settings/apply.h"
#include "cluster/settings/edits.h"
#include "fairshare/control.h"
#include "store/store.h"

#define RETRY_PERIOD_NS BB_NS_PER_SEC

/* ---- A change's steps, last first ---- */

static void
end_change(struct commit *commit, int status)
{
	struct change *change = BB_CONTAINER_OF(commit, struct change, commit);

	if (change->done != NULL) {
		change->done(change->context, status ?: change->status);
	}
	free(change);
}

/* On the ledger's thread. */
static void
apply_again(struct task *task)
{
	struct change *change = BB_CONTAINER_OF(task, struct change, message.task);
	const struct ledger_entry *entry =
		ledger_find(&change->cluster->membership->entries.ledger, change->key);

	if (entry != NULL) {
		apply_entry(change->cluster, entry);
	}
	free(change);
}

/*
 * If the store has refused the page, a setting or a quota fails. A member's state does not, because a target
 * whose store is full must still be able to start a drain.
 */
static void
commit_change(struct cluster *cluster, struct inbox_message *message)
{
	struct change *change = BB_CONTAINER_OF(message, struct change, message);
	unsigned page = pages_choose(change->key);

	LIST_REMOVE(change, link);
	if (change->overtook && cluster->ledger_env != NULL) {
		env_post(cluster->ledger_env, &change_make(cluster, change->key, "")->message.task,
			 apply_again);
	}
	if (after_prefix(change->key, KEY_SETTING) != NULL || after_prefix(change->key, KEY_QUOTA) != NULL) {
		change->status = record_status(&cluster->record, page, page + 1);
	}
	store_commit(cluster->store, &change->commit);
}

/* On the ledger's thread. */
static void
enter(struct task *task)
{
	struct change *change = BB_CONTAINER_OF(task, struct change, message.task);
	struct membership *membership = change->cluster->membership;

	if (after_prefix(change->key, KEY_SETTING) != NULL) {
		entries_put_fields(membership, change->key, change->value);
	} else {
		entries_put(membership, change->key, change->value);
	}
	entries_flush(membership);
	inbox_post(&change->cluster->inbox, &change->message, commit_change);
}

static void
share(struct cluster *cluster, const char *key, const char *value, void (*done)(void *context, int status),
      void *context)
{
	struct change *change = change_make(cluster, key, value);

	ASSERT_ON(cluster->env);
	change->commit.done = end_change;
	change->done = done;
	change->context = context;
	if (cluster->ledger_env == NULL) {
		end_change(&change->commit, -ESHUTDOWN);
		return;
	}
	apply_forget(cluster, key);
	LIST_INSERT_HEAD(&cluster->settings.outgoing, change, link);
	env_hand_over(cluster->env, cluster->ledger_env, &change->message.task, enter);
}

static void
finish_wait(void *completion, int status)
{
	completion_finish(completion, status);
}

static int
share_and_wait(struct cluster *cluster, const char *key, const char *value)
{
	struct completion shared = {.env = cluster->env};

	share(cluster, key, value, finish_wait, &shared);
	return completion_wait(&shared);
}

/* ---- The kinds of change ---- */

void
settings_share(struct cluster *cluster, const char *name, const char *words,
	       void (*done)(void *context, int status), void *context)
{
	char key[KEY_BYTES_MAX];

	snprintf(key, sizeof(key), KEY_SETTING "%s", name);
	share(cluster, key, words != NULL ? words : FIELDS_DELETED, done, context);
}

struct quota_entry {
	char key[KEY_BYTES_MAX];
	char value[24];
};

static struct quota_entry
spell_quota(const char *prefix, uint64_t id, uint64_t limit_bytes)
{
	struct quota_entry entry;

	snprintf(entry.key, sizeof(entry.key), "%s%" PRIu64, prefix, id);
	snprintf(entry.value, sizeof(entry.value), "%" PRIu64, limit_bytes);
	return entry;
}

/* A directory goes by its inode, so that its quota follows a rename and is not a namesake's. */
int
cluster_share_quota(struct cluster *cluster, const char *directory, uint32_t uid, uint64_t limit_bytes)
{
	struct quota_entry entry = spell_quota(KEY_USER_QUOTA, uid, limit_bytes);
	struct bbfs_place place;

	if (cluster_is_alone(cluster)) {
		return store_sync(cluster->store);
	}
	if (directory != NULL) {
		uint64_t ino = bbfs_look_up(cluster->store->fs, BBFS_ROOT, directory, &place);

		entry = spell_quota(KEY_DIRECTORY_QUOTA, ino, limit_bytes);
	}
	return share_and_wait(cluster, entry.key, entry.value);
}

int
cluster_set_state(struct cluster *cluster, uint32_t shard, enum cluster_state state, uint32_t successor)
{
	const struct cluster_member *member = cluster_find(cluster, shard);
	const struct cluster_member *next = cluster_find(cluster, successor);
	bool retires = state == CLUSTER_RETIRED;
	char key[KEY_BYTES_MAX];
	char value[CLUSTER_NAME_MAX + 3];

	if (member == NULL || (retires && (next == NULL || cluster_current(cluster, successor) == shard))) {
		return -EINVAL;
	}
	snprintf(key, sizeof(key), "%s%s", retires ? KEY_SUCCESSOR : KEY_STATE, member->name);
	snprintf(value, sizeof(value), "\"%s\"", retires ? next->name : cluster_state_names[state]);
	return share_and_wait(cluster, key, value);
}

/* ---- The start and the stop ---- */

static void
retry(struct cluster *cluster, struct inbox_message *message)
{
	(void)message;
	record_retry(cluster);
	apply_retry(cluster);
	cluster->settings.is_retrying = false;
}

static void
post_retry(struct cluster *cluster)
{
	if (!cluster->settings.is_retrying) {
		cluster->settings.is_retrying = true;
		inbox_post(&cluster->inbox, &cluster->settings.retry, retry);
	}
}

static void
retry_periodically(struct timer *timer)
{
	struct cluster *cluster = BB_CONTAINER_OF(timer, struct cluster, settings.retry_timer);

	post_retry(cluster);
	timer_set(cluster->env, timer, cluster->env->now_ns + RETRY_PERIOD_NS, retry_periodically);
}

/* The store keeps quotas by itself, but may have been full when one came. So they are applied too. */
static int
apply_all(struct membership *membership, void *unused)
{
	(void)unused;
	if (cluster_is_alone(membership->cluster)) {
		edits_take(membership);
	}
	LEDGER_EACH(entry, &membership->entries.ledger) {
		apply_entry(membership->cluster, entry);
	}
	return 0;
}

int
settings_start(struct cluster *cluster)
{
	retry_periodically(&cluster->settings.retry_timer);
	return entries_call(cluster, apply_all, NULL);
}

static void
share_former_quota(void *cluster, const struct bbfs_quota *quota)
{
	if (quota->directory == NULL && quota->limit_bytes != 0) {
		struct quota_entry entry = spell_quota(KEY_USER_QUOTA, quota->uid, quota->limit_bytes);

		share(cluster, entry.key, entry.value, NULL, NULL);
	}
}

void
settings_open(struct cluster *cluster)
{
	struct bb_error error;

	/* Not fatal: a target must come back with its settings, also on a device that has slowed. */
	if (fairshare_check_floors(cluster->server->fairshare, &error) != 0) {
		env_log(cluster->env, "%s", error.text);
	}
	/* A lone target has become the founder, and its users' quotas now hold for the others too. */
	if (!cluster_is_alone(cluster) && !cluster->was_member &&
	    cluster_root(cluster) == cluster_self(cluster)) {
		bbfs_each_quota(cluster->store->fs, share_former_quota, cluster);
	}
}

void
settings_stop(struct cluster *cluster)
{
	timer_cancel(cluster->env, &cluster->settings.retry_timer);
	post_retry(cluster);
	inbox_drain(&cluster->inbox);
}
