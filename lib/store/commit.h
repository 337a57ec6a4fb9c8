/* The one way to wait for the store's log. On the store's reactor. */
#pragma once

#include <errno.h>

#include "bbfs/bbfs.h"

struct store;

struct commit {
	/*
	 * Makes the change, or is NULL if that has been made. It runs again for as long as it gives -EAGAIN.
	 */
	int (*apply)(struct commit *commit);
	/*
	 * Gets a failure of `apply`, perhaps from inside store_commit(), or of the log. Otherwise it gets
	 * what `apply` returned, once all changes so far are durable.
	 */
	void (*done)(struct commit *commit, int result);

	/* The rest is commit.c's own. */
	struct store *store;
	struct bbfs_waiter waiter;
	int result;
};

void store_commit(struct store *store, struct commit *commit);

/* ---- On a fiber ---- */

/* Returns once all changes so far are durable, or with the log's failure. */
int store_sync(struct store *store);

/*
 * Evaluates `change` again for as long as it finds the log busy, and gives its result. Other work runs
 * between the tries, so `change` must check for itself whatever it depends on.
 */
#define STORE_APPLY(store, change) \
	({ \
		int applied_; \
		while ((applied_ = (change)) == -EAGAIN && (applied_ = store_sync(store)) == 0) { \
		} \
		applied_; \
	})

/* The same, and unless that fails, waits until it is durable. */
#define STORE_COMMIT(store, change) \
	({ \
		int committed_ = STORE_APPLY(store, change); \
		committed_ < 0 ? committed_ : store_sync(store) ?: committed_; \
	})
