#include "cluster/settings.h"

#include "spdk/string.h"

#include "bdev/fairshare/replica.h"
#include "bdev/fairshare/service.h"
#include "cluster/envoy/envoy.h"
#include "fairshare/cluster.h"
#include "log.h"
#include "storage/store.h"

/* How long the ledger remembers that a job or a limit is gone, and a quota that a directory itself keeps. */
#define GONE_DAYS 1
#define DIRECTORY_QUOTA_DAYS 7

#define KEY_BYTES_MAX 192

/* On its way into the ledger, or out of it. */
struct change {
	struct errand errand;
	char key[KEY_BYTES_MAX];
	unsigned days;
	void (*done)(void *context, int status); /* once it is durable */
	void *context;
	int refusal;
	LIST_ENTRY(change) link;
	char value[];
};

static LIST_HEAD(, change) outgoing;
static bool sharing;

static struct change *
make_change(const char *key, const char *value)
{
	struct change *change = must_alloc(sizeof(*change) + strlen(value) + 1);

	snprintf(change->key, sizeof(change->key), "%s", key);
	memcpy(change->value, value, strlen(value) + 1);
	return change;
}

/* ---- Into the ledger ---- */

static int
finish(struct errand *errand)
{
	struct change *change = BB_CONTAINER_OF(errand, struct change, errand);

	if (change->done != NULL && errand->sync_status > 0) {
		return -EAGAIN;
	}
	if (change->done != NULL) {
		change->done(change->context, errand->sync_status);
	}
	LIST_REMOVE(change, link);
	free(change);
	return 0;
}

static void
enter(struct task *task)
{
	struct change *change = BB_CONTAINER_OF(task, struct change, errand.task);

	entries_put(change->key, change->value, change->days);
	envoy_flush();
	errand_for_store(&change->errand, finish);
}

static void
refuse(void *context)
{
	struct change *change = context;

	if (change->done != NULL) {
		change->done(change->context, change->refusal);
	}
	free(change);
}

static void
share(struct change *change, unsigned days)
{
	change->days = days;
	if (errand_for_envoy(&change->errand.task, enter)) {
		LIST_INSERT_HEAD(&outgoing, change, link);
	} else {
		change->refusal = -ESHUTDOWN;
		spdk_thread_send_msg(spdk_get_thread(), refuse, change);
	}
}

static void
share_setting(const char *name, const char *calls, bool gone)
{
	char key[KEY_BYTES_MAX];

	snprintf(key, sizeof(key), KEY_SETTING "%s", name);
	share(make_change(key, calls), gone ? GONE_DAYS : 0);
}

void
settings_start(void)
{
	sharing = true;
	fairshare_rpc_observe(share_setting);
}

void
settings_stop(void)
{
	sharing = false;
	fairshare_rpc_observe(NULL);
}

/* A directory goes by its inode, so that its quota follows a rename and is not a namesake's. */
void
settings_share_quota(const char *directory, uint32_t uid, uint64_t limit_bytes)
{
	static struct bbfs_place place;
	char key[KEY_BYTES_MAX];
	char value[24];

	if (!sharing || (directory != NULL && bbfs_resolve(store_fs(), &(struct bbfs_caller){0}, BBFS_ROOT,
							   directory, BBFS_NOFOLLOW, &place) != 0)) {
		return;
	}
	snprintf(key, sizeof(key), "%s%" PRIu64, directory != NULL ? KEY_DIRECTORY_QUOTA : KEY_USER_QUOTA,
		 directory != NULL ? place.ino : uid);
	snprintf(value, sizeof(value), "%" PRIu64, limit_bytes);
	share(make_change(key, value), directory != NULL ? DIRECTORY_QUOTA_DAYS : 0);
}

void
cluster_set_state(uint32_t shard, enum cluster_state state, uint32_t heir,
		  void (*done)(void *context, int status), void *context)
{
	const struct cluster_member *member = cluster_find(shard);
	bool retires = state == CLUSTER_RETIRED;
	char key[KEY_BYTES_MAX];
	char value[CLUSTER_NAME_MAX + 3];

	snprintf(key, sizeof(key), "%s%s", retires ? KEY_HEIR : KEY_STATE,
		 member != NULL ? member->name : "");
	snprintf(value, sizeof(value), "\"%s\"",
		 !retires		      ? cluster_state_names[state]
		 : cluster_find(heir) != NULL ? cluster_find(heir)->name
					      : "");

	struct change *change = make_change(key, value);

	change->done = done;
	change->context = context;
	if (member == NULL || (retires && (cluster_find(heir) == NULL || cluster_holder(heir) == shard))) {
		change->refusal = -EINVAL;
		spdk_thread_send_msg(spdk_get_thread(), refuse, change);
	} else {
		share(change, 0);
	}
}

/* ---- Out of it ---- */

static int
set_directory_quota(uint64_t ino, uint64_t limit_bytes)
{
	char path[BBFS_PATH_MAX];

	/* Only the root and the directory's home have it. */
	return bbfs_path_of(store_fs(), ino, path) >= 0 && strchr(path + 1, '/') == NULL && ino != BBFS_ROOT
		       ? bbfs_set_directory_quota(store_fs(), path + 1, limit_bytes)
		       : 0;
}

static int
take_effect(const struct change *change, struct bb_error *error)
{
	const char *setting = after_prefix(change->key, KEY_SETTING);
	const char *user = after_prefix(change->key, KEY_USER_QUOTA);
	const char *directory = after_prefix(change->key, KEY_DIRECTORY_QUOTA);
	uint64_t limit_bytes = strtoull(change->value, NULL, 10);
	int rc = 0;

	if (setting != NULL) {
		fairshare_trust_floors(fairshare_service(), true);
		rc = fairshare_rpc_replay(setting, change->value, error);
		fairshare_trust_floors(fairshare_service(), false);
		return rc;
	}
	if (user != NULL) {
		rc = bbfs_set_user_quota(store_fs(), strtoul(user, NULL, 10), limit_bytes);
	} else if (directory != NULL) {
		rc = set_directory_quota(strtoull(directory, NULL, 10), limit_bytes);
	}
	return bb_fail(error, rc, "%s", spdk_strerror(-rc));
}

/* A change that has been made here, and that the ledger has yet to see, will win there. */
static bool
is_overtaken(const struct change *change)
{
	const struct change *own;

	LIST_FOREACH(own, &outgoing, link) {
		if (strcmp(own->key, change->key) == 0) {
			return true;
		}
	}
	return false;
}

static int
apply(struct errand *errand)
{
	struct change *change = BB_CONTAINER_OF(errand, struct change, errand);
	struct bb_error error;
	int rc = is_overtaken(change) ? 0 : take_effect(change, &error);

	if (rc == -EAGAIN && errand->sync_status >= 0) {
		return rc;
	}
	if (rc != 0) {
		log_line("cannot apply the cluster's %s: %s", change->key, error.text);
	}
	free(change);
	return 0;
}

void
settings_apply(const struct ledger_entry *entry)
{
	if (after_prefix(entry->key, KEY_SETTING) != NULL || after_prefix(entry->key, KEY_QUOTA) != NULL) {
		errand_for_store(&make_change(entry->key, entry->value)->errand, apply);
	}
}
