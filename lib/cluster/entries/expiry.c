#include "cluster/entries/expiry.h"

#include "cluster/entries/entries.h"
#include "cluster/settings/apply.h"

#define PERIOD_NS (60 * BB_NS_PER_SEC)

/*
 * A root on a new store lacks each top-level directory until that directory's home is back and tells it. The
 * directory's quota survives such a wait if it is shorter than this.
 */
#define GONE_DIRECTORY_DAYS 7

static void
let_expire(struct task *task)
{
	struct change *change = BB_CONTAINER_OF(task, struct change, message.task);

	entries_let_expire(change->cluster->membership, change->key, GONE_DIRECTORY_DAYS);
	free(change);
}

/* On the store's reactor. Only the root knows every top-level directory. */
static void
look_for_directory(struct cluster *cluster, struct inbox_message *message)
{
	struct change *change = BB_CONTAINER_OF(message, struct change, message);
	uint64_t ino = strtoull(after_prefix(change->key, KEY_DIRECTORY_QUOTA), NULL, 10);
	char path[BBFS_PATH_MAX];
	bool is_gone =
		cluster_root(cluster) == cluster_self(cluster) && !find_top_directory(cluster, ino, path);

	if (is_gone && cluster->ledger_env != NULL) {
		env_post(cluster->ledger_env, &message->task, let_expire);
	} else {
		free(change);
	}
}

void
expiry_tick(struct membership *membership)
{
	struct cluster *cluster = membership->cluster;
	struct entries *entries = &membership->entries;

	if (membership->env->now_ns < entries->expiry_due_ns) {
		return;
	}
	entries->expiry_due_ns = membership->env->now_ns + PERIOD_NS;
	ledger_expire(&entries->ledger, env_clock_ns(membership->env, CLOCK_REALTIME));
	LEDGER_EACH(entry, &entries->ledger) {
		if (entry->days == 0 && after_prefix(entry->key, KEY_DIRECTORY_QUOTA) != NULL) {
			inbox_post(&cluster->inbox, &change_make(cluster, entry->key, "")->message,
				   look_for_directory);
		}
	}
}
