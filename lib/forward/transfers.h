/* An I/O node's reads and writes, from the order to io_uring. On the store's reactor. */
#pragma once

#include "forward/forward.h"

struct transfers {
	struct order order;
	struct bb_pool pool;
	struct forward_counters counters; /* but for `waiting`, which the order knows */

	/* ---- Any reactor, for forward_is_alone() ---- */
	const struct fairshare_job *_Atomic latest_job;
	_Atomic uint64_t shared_until_ns;
};

void transfers_init(struct transfers *transfers);
void transfers_fini(struct transfers *transfers);

/* Starts what may start. Returns how many. */
int transfers_poll(struct forward *forward);
