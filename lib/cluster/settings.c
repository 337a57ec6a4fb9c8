#include "cluster/settings.h"

#include "spdk/string.h"
#include "spdk/thread.h"

#include "bbfs/shard.h"
#include "bdev/fairshare/replica.h"
#include "bdev/fairshare/service.h"
#include "cluster/fields.h"
#include "cluster/membership/membership.h"
#include "cluster/start_values.h"
#include "devices/devices.h"
#include "fairshare/cluster.h"
#include "fairshare/control.h"
#include "legacy.h"
#include "methods/cluster.h"
#include "store/store.h"
#include "util/units.h"

#define RETRY_PERIOD_US 1000000

/* On its way into the ledger, or out of it. */
struct change {
	struct errand errand;
	struct bbfs_waiter waiter;
	char key[KEY_BYTES_MAX];
	void (*done)(void *context, int status); /* once it is durable */
	void *context;
	int status;
	bool overtook; /* another target's change to the same key, which was therefore not applied */
	LIST_ENTRY(change) link;
	char value[];
};

static struct {
	LIST_HEAD(, change) outgoing;
	LIST_HEAD(, change) unapplied; /* other targets' quotas, for which the store had no room */
	bool has_config_file;
	bool configured;
	struct spdk_poller *retrier;
	struct errand step;
	step_done_fn step_done;
} settings;

static struct change *
make_change(const char *key, const char *value)
{
	struct change *change = must_alloc(sizeof(*change) + strlen(value) + 1);

	snprintf(change->key, sizeof(change->key), "%s", key);
	memcpy(change->value, value, strlen(value) + 1);
	return change;
}

static bool
post_to_ledger(struct task *task, void (*run)(struct task *task))
{
	if (g_options.cluster != NULL) {
		return errand_for_envoy(task, run);
	}
	run(task);
	return true;
}

static void
drop_unapplied(const char *key)
{
	for (struct change *change = LIST_FIRST(&settings.unapplied), *next; change != NULL; change = next) {
		next = LIST_NEXT(change, link);
		if (strcmp(change->key, key) == 0) {
			LIST_REMOVE(change, link);
			free(change);
		}
	}
}

/* ---- Into the ledger ---- */

static void
end_change(void *context)
{
	struct change *change = context;

	if (change->done != NULL) {
		change->done(change->context, change->status);
	}
	free(change);
}

static void
on_synced(struct bbfs_waiter *waiter, int status)
{
	struct change *change = BB_CONTAINER_OF(waiter, struct change, waiter);

	change->status = status ?: change->status;
	end_change(change);
}

static void
apply_again(struct task *task)
{
	struct change *change = BB_CONTAINER_OF(task, struct change, errand.task);

	entries_apply(change->key);
	free(change);
}

/*
 * Its page has been offered to the store. A refused page fails a setting or a quota, but not a member's
 * state: a target whose store is full must still be able to start a drain.
 */
static int
finish(struct errand *errand)
{
	struct change *change = BB_CONTAINER_OF(errand, struct change, errand);

	LIST_REMOVE(change, link);
	if (change->overtook) {
		struct change *again = make_change(change->key, "");

		if (!post_to_ledger(&again->errand.task, apply_again)) {
			free(again);
		}
	}
	if (after_prefix(change->key, KEY_SETTING) != NULL || after_prefix(change->key, KEY_QUOTA) != NULL) {
		change->status = record_page_status(pages_choose(change->key));
	}
	change->waiter.done = on_synced;
	bbfs_sync(g_target.store->fs, &change->waiter);
	return 0;
}

static void
enter(struct task *task)
{
	struct change *change = BB_CONTAINER_OF(task, struct change, errand.task);

	if (after_prefix(change->key, KEY_SETTING) != NULL) {
		entries_put_fields(change->key, change->value);
	} else {
		entries_put(change->key, change->value);
	}
	envoy_flush();
	errand_for_store(&change->errand, finish);
}

static void
refuse(struct change *change, int status)
{
	change->status = status;
	spdk_thread_send_msg(spdk_get_thread(), end_change, change);
}

static void
share(struct change *change, void (*done)(void *context, int status), void *context)
{
	change->done = done;
	change->context = context;
	drop_unapplied(change->key);
	LIST_INSERT_HEAD(&settings.outgoing, change, link);
	if (!post_to_ledger(&change->errand.task, enter)) {
		LIST_REMOVE(change, link);
		refuse(change, -ESHUTDOWN);
	}
}

/* One full or failed store must not keep Slurm from registering jobs through its target. */
static void
answer(void *request, int status)
{
	struct bb_error error;

	if (status != 0 && g_options.cluster != NULL) {
		cluster_rpc_keep_elsewhere(request);
		return;
	}
	bb_error_set(&error, "the change is in force, but the store cannot keep it: %s; %s",
		     spdk_strerror(-status),
		     status == -ENOSPC ? "it is kept as soon as some files are removed"
				       : "a restart will lose it");
	rpc_reply(request, status, &error);
}

static void
take_setting(const char *name, const char *members, struct spdk_jsonrpc_request *request)
{
	const char *words = members != NULL ? members : FIELDS_DELETED;
	char key[KEY_BYTES_MAX];

	snprintf(key, sizeof(key), KEY_SETTING "%s", name);
	if (settings.configured) {
		share(make_change(key, words), request != NULL ? answer : NULL, request);
	} else {
		start_values_note(key, words);
		rpc_reply(request, 0, NULL);
	}
}

static void
wake(void *waiter, int status)
{
	((struct bbfs_waiter *)waiter)->done(waiter, status);
}

/* `waiter` may be NULL. */
static void
share_quota(const char *prefix, uint64_t id, uint64_t limit_bytes, struct bbfs_waiter *waiter)
{
	char key[KEY_BYTES_MAX];
	char value[24];

	snprintf(key, sizeof(key), "%s%" PRIu64, prefix, id);
	snprintf(value, sizeof(value), "%" PRIu64, limit_bytes);
	share(make_change(key, value), waiter != NULL ? wake : NULL, waiter);
}

/* A directory goes by its inode, so that its quota follows a rename and is not a namesake's. */
void
settings_share_quota(struct cluster *context_, const char *directory, uint32_t uid, uint64_t limit_bytes,
		     struct bbfs_waiter *waiter)
{
	static struct bbfs_place place;

	if (g_options.cluster == NULL) {
		bbfs_sync(g_target.store->fs, waiter);
	} else if (directory == NULL) {
		share_quota(KEY_USER_QUOTA, uid, limit_bytes, waiter);
	} else {
		share_quota(KEY_DIRECTORY_QUOTA,
			    bbfs_look_up(g_target.store->fs, BBFS_ROOT, directory, &place), limit_bytes,
			    waiter);
	}
}

void
cluster_set_state(struct cluster *context_, uint32_t shard, enum cluster_state state, uint32_t successor,
		  void (*done)(void *context, int status), void *context)
{
	const struct cluster_member *member = cluster_find(g_target.cluster, shard);
	bool retires = state == CLUSTER_RETIRED;
	char key[KEY_BYTES_MAX];
	char value[CLUSTER_NAME_MAX + 3];

	snprintf(key, sizeof(key), "%s%s", retires ? KEY_HEIR : KEY_STATE,
		 member != NULL ? member->name : "");
	snprintf(value, sizeof(value), "\"%s\"",
		 !retires ? cluster_state_names[state]
		 : cluster_find(g_target.cluster, successor) != NULL
			 ? cluster_find(g_target.cluster, successor)->name
			 : "");

	struct change *change = make_change(key, value);

	if (member == NULL || (retires && (cluster_find(g_target.cluster, successor) == NULL ||
					   cluster_current(g_target.cluster, successor) == shard))) {
		change->done = done;
		change->context = context;
		refuse(change, -EINVAL);
	} else {
		share(change, done, context);
	}
}

/* ---- Out of it ---- */

/* Only the root and the directory's home have it. Its name then starts at path[1]. */
static bool
find_top_directory(uint64_t ino, char path[BBFS_PATH_MAX])
{
	return ino != BBFS_ROOT && bbfs_path_of(g_target.store->fs, ino, path) == 0 &&
	       strchr(path + 1, '/') == NULL;
}

static int
set_quota(const struct change *change, struct bb_error *error)
{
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
		rc = bbfs_set_user_quota(g_target.store->fs, (uint32_t)id, limit_bytes);
	} else if (find_top_directory(id, path)) {
		rc = bbfs_set_directory_quota(g_target.store->fs, path + 1, limit_bytes);
	}
	return bb_fail(error, rc, "%s", spdk_strerror(-rc));
}

static int
take_effect(const struct change *change, struct bb_error *error)
{
	const char *setting = after_prefix(change->key, KEY_SETTING);

	if (setting == NULL) {
		return set_quota(change, error);
	}
	fairshare_trust_floors(fairshare_service(), true);

	int rc = fairshare_rpc_replay(setting, change->value[0] != '\0' ? change->value : NULL, error);

	fairshare_trust_floors(fairshare_service(), false);
	return rc;
}

/*
 * The entry lacks a change that has been made here and is still on its way to the ledger, and would undo it.
 * The latest such change has the key applied again when it gets there.
 */
static bool
give_way(const struct change *change)
{
	struct change *own;

	LIST_FOREACH(own, &settings.outgoing, link) {
		if (strcmp(own->key, change->key) == 0) {
			own->overtook = true;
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
	int rc = give_way(change) ? 0 : take_effect(change, &error);

	if (rc == -EAGAIN && errand->sync_status >= 0) {
		return rc;
	}
	drop_unapplied(change->key);
	if (rc != 0) {
		log_line("cannot apply %s: %s", change->key, error.text);
	}
	if (rc == -ENOSPC && after_prefix(change->key, KEY_QUOTA) != NULL) {
		LIST_INSERT_HEAD(&settings.unapplied, change, link);
	} else {
		free(change);
	}
	return 0;
}

void
settings_apply(const struct ledger_entry *entry)
{
	bool is_setting = after_prefix(entry->key, KEY_SETTING) != NULL;

	if (is_setting && fields_are_in(entry->value)) {
		char *object = start_values_beneath(entry);

		start_values_tell_overruled(entry);
		errand_for_store(&make_change(entry->key, object != NULL ? object : "")->errand, apply);
		free(object);
	} else if (is_setting) {
		log_line("cannot apply %s: " UNREADABLE_ENTRY, entry->key);
	} else if (after_prefix(entry->key, KEY_QUOTA) != NULL) {
		errand_for_store(&make_change(entry->key, entry->value)->errand, apply);
	}
}

static void
let_expire(struct task *task)
{
	struct change *change = BB_CONTAINER_OF(task, struct change, errand.task);

	entries_let_expire(change->key);
	free(change);
}

static int
look_for_directory(struct errand *errand)
{
	struct change *change = BB_CONTAINER_OF(errand, struct change, errand);
	uint64_t ino = strtoull(after_prefix(change->key, KEY_DIRECTORY_QUOTA), NULL, 10);
	char path[BBFS_PATH_MAX];
	bool is_gone = cluster_root(g_target.cluster) == cluster_self(g_target.cluster) &&
		       !find_top_directory(ino, path);

	if (!is_gone || !post_to_ledger(&errand->task, let_expire)) {
		free(change);
	}
	return 0;
}

void
settings_review_directory_quota(const char *key)
{
	errand_for_store(&make_change(key, "")->errand, look_for_directory);
}

static int
retry(void *unused)
{
	struct bb_error error;

	(void)unused;
	record_retry();
	for (struct change *change;
	     (change = LIST_FIRST(&settings.unapplied)) != NULL && take_effect(change, &error) == 0;) {
		LIST_REMOVE(change, link);
		free(change);
	}
	return SPDK_POLLER_IDLE;
}

/* ---- The start and the stop ---- */

void
settings_prepare(bool has_config_file)
{
	settings.has_config_file = has_config_file;
	if (g_options.device_count > 0) {
		fairshare_rpc_observe(take_setting);
	}
}

void
settings_end_config(void)
{
	struct bb_text policy = {0};

	/*
	 * --policy overrules --json. It is set again here because a file that makes a bbfs bdev has the
	 * target's first steps run in its midst, and may set a policy after them.
	 */
	if (g_options.policy != NULL &&
	    fairshare_set_policy(fairshare_service(), g_options.policy, NULL) == 0) {
		bb_text_add(&policy, "\"policy\":\"%s\"", g_options.policy);
		start_values_note(KEY_SETTING "policy", policy.bytes);
		free(policy.bytes);
	}
	settings.configured = true;
	fairshare_rpc_hold(g_options.device_count > 0);
}

/* Behind all the errands that the step has made. */
static int
end_step(struct errand *errand)
{
	(void)errand;
	settings.step_done(0, NULL);
	return 0;
}

static void
apply_all(struct task *task)
{
	(void)task;
	entries_apply_all(settings.has_config_file);
	errand_for_store(&settings.step, end_step);
}

void
settings_start(step_done_fn done)
{
	if (g_options.cluster == NULL) {
		char *lines = record_read_ledger();

		entries_load_alone(lines);
		free(lines);
	}
	/*
	 * A kept cap on the store's own device would hold up the start, and with it the call that lifts it.
	 */
	devices_waive_caps(true);
	settings.retrier = SPDK_POLLER_REGISTER(retry, NULL, RETRY_PERIOD_US);
	settings.step_done = done;
	post_to_ledger(&settings.step.task, apply_all);
}

static void
share_former_quota(void *unused, const struct bbfs_quota *quota)
{
	(void)unused;
	if (quota->directory == NULL && quota->limit_bytes != 0) {
		share_quota(KEY_USER_QUOTA, quota->uid, quota->limit_bytes, NULL);
	}
}

void
settings_open(step_done_fn done)
{
	struct bb_error error;

	/* Not fatal: a target must come back with its settings, also on a device that has slowed. */
	if (fairshare_check_floors(fairshare_service(), &error) != 0) {
		log_line("%s", error.text);
	}
	/* A lone target has become the founder, and its users' quotas now hold for the others too. */
	if (g_options.cluster != NULL && !g_briefing.recorded &&
	    cluster_root(g_target.cluster) == cluster_self(g_target.cluster)) {
		bbfs_each_quota(g_target.store->fs, share_former_quota, NULL);
	}
	fairshare_rpc_hold(false);
	devices_waive_caps(false);
	done(0, NULL);
}

void
settings_stop(step_done_fn done)
{
	fairshare_rpc_hold(true);
	spdk_poller_unregister(&settings.retrier);
	record_retry();
	settings.step_done = done;
	errand_for_store(&settings.step, end_step);
}
