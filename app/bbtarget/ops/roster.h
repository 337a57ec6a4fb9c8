/*
 * The roster: which files are open, kept in the store so that a restarted target knows before their holders
 * call. It holds each for a grace period, so that removing it meanwhile does not free it.
 *
 * A file is entered once it has been open for a second, or at a clean stop, and no call waits for that. On
 * the store's reactor.
 */
#pragma once

#include <sys/queue.h>

#include "lifecycle.h"
#include "proto/proto.h"

/* Part of an open file. */
struct roster_entry {
	const struct bb_file *file;
	uint64_t opened_ns;
	uint32_t slot;
	TAILQ_ENTRY(roster_entry) link;
};

void roster_start(step_done_fn done);

/* Before the sessions end, whose files then stay on it. */
void roster_stop(step_done_fn done);

/* The caller holds the inode from before the first until after the second. */
void roster_add(struct roster_entry *entry, const struct bb_file *file);
void roster_remove(struct roster_entry *entry);
