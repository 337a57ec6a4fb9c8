/*
 * Which parts of a file are dirty, and which may be evicted. A slice is a MiB of a file that has data in the
 * store. It is dirty, being written back, or clean. A removed file has none: it is neither written back nor
 * evicted.
 */
#pragma once

#include "cache/state/node.h"

#define SLICE_BYTES BB_MIB /* what is fetched, and evicted, as one */
#define BATCH_SLICES_MAX 64

struct slice {
	struct slice_key {
		struct node *node;
		uint64_t index;
	} key;
	UT_hash_handle hh;
	LIST_ENTRY(slice) node_link;
	TAILQ_ENTRY(slice) link; /* among its node's dirty ones, or its cache's clean ones */
	uint32_t dirty_start, dirty_end;
	uint32_t writing_bytes;
	bool awaited; /* it was fetched for a reader who has yet to read it */
	uint64_t used_ns;
};

void slices_note_written(struct node *node, uint64_t start, uint64_t end);
void slices_note_present(struct node *node, uint64_t start, uint64_t end, bool awaited);
void slices_note_read(struct node *node, uint64_t start, uint64_t end);

/* All that the file has in the store is dirty, or is present. */
void slices_note_stored(struct node *node, bool is_dirty);

void slice_forget(struct slice *slice);
void slices_forget(struct node *node);

/* From its first dirty byte to its last; empty if it has none. False if that is over `bytes_max`. */
bool slices_find_dirty(const struct node *node, uint64_t bytes_max, struct range *range);

/* Dirty ranges that are written back and synced together. */
struct dirty_batch {
	struct range ranges[BATCH_SLICES_MAX];
	unsigned count;
	bool is_last; /* it has left no dirty slice behind */
};

/* Takes the oldest dirty ranges. They are clean once they are synced, and dirty again if they cannot be. */
void slices_begin_write_back(struct node *node, struct dirty_batch *batch);
void slices_end_write_back(struct node *node, const struct dirty_batch *batch, bool is_synced);
