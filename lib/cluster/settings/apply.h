/* Settings and quotas on their way out of the ledger, to take effect on the store's reactor. */
#pragma once

#include "bbfs/bbfs.h"
#include "cluster/context.h"
#include "cluster/entries/keys.h"
#include "cluster/ledger.h"
#include "store/commit.h"

/* A key and its value, on the way between the store's reactor and the ledger's thread. */
struct change {
	struct inbox_message message;
	struct cluster *cluster;
	LIST_ENTRY(change) link; /* in one of the cluster's two lists of them */

	/* Only for one that was made here. */
	bool overtook; /* another target's change to the same key has given way to it: see give_way() */
	struct commit commit;
	int status;
	void (*done)(void *context, int status);
	void *context;

	char key[KEY_BYTES_MAX];
	char value[];
};

/* Any thread. */
struct change *change_make(struct cluster *cluster, const char *key, const char *value);

/* On the ledger's thread. Has the entry take effect, if it is a setting or a quota. */
void apply_entry(struct cluster *cluster, const struct ledger_entry *entry);

/* ---- On the store's reactor ---- */

/* Tries again the quotas that the store had no room for. */
void apply_retry(struct cluster *cluster);

/* Forgets such a quota, which has been set anew; or all of them, for NULL. */
void apply_forget(struct cluster *cluster, const char *key);

/*
 * Whether the inode is a top-level directory here, as only on the root and on that directory's home. Its name
 * then starts at path[1].
 */
bool find_top_directory(struct cluster *cluster, uint64_t ino, char path[BBFS_PATH_MAX]);
