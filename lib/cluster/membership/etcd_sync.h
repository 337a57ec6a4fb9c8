/*
 * A member's use of etcd, on a thread of its own, since etcd's calls block. etcd decides who founds the
 * cluster, holds each running target's name under a lease, and has a copy of the ledger that outlasts all the
 * targets. Whenever it comes back, the two copies are evened out, so nothing else has to care whether it is
 * there.
 *
 * The functions and the callback are on the membership thread.
 */
#pragma once

#include "cluster/membership/state.h"

struct etcd_news {
	enum {
		ETCD_CONNECTED, /* `lines` are all that it has, of the cluster that the next two name */
		ETCD_CHANGED,	/* `lines` have been written since */
		ETCD_FAILED, /* it does not answer; or if there is a `refusal`, another target has the name */
	} kind;
	uint64_t cluster;
	uint32_t founder;
	struct bb_text lines;
	struct bb_error refusal;
};

typedef void (*etcd_news_fn)(struct membership *membership, struct etcd_news *news);

/* Sets `membership->etcd`. */
int etcd_sync_start(struct membership *membership, etcd_news_fn heard, struct bb_error *error);

/* These three do nothing for NULL. */

/*
 * On a fiber. It gives etcd the last entries and gives up the name, if that takes only a moment. Frees it.
 */
void etcd_sync_stop(struct etcd_sync *sync);

void etcd_sync_store(struct etcd_sync *sync, const struct ledger_entry *entry);

/* The cluster to offer etcd if that has lost its data. */
void etcd_sync_set_identity(struct etcd_sync *sync, const struct identity *identity);
