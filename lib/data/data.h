/*
 * The data service: reads and writes, of a file's own inode or of an object. It knows nothing of paths, open
 * files or layouts. On the store's reactor.
 */
#pragma once

#include "rpc/call.h"

struct cluster;

struct data {
	struct store *store;
	struct cluster *cluster;

	/* What garbage collection should look at. This library sets them, and lib/repair clears them. */
	bool has_new_objects; /* a write that arrives after its file's removal makes an object anew */
	bool wants_sweep;     /* a home has dropped objects, and does not know which targets have them */
};

/* NULL if memory is short. */
struct data *data_create(struct store *store, struct cluster *cluster);
void data_destroy(struct data *data);

typedef int data_handler(struct data *data, struct call *call);

data_handler op_read, op_write, op_append, op_seek, op_drop, op_truncate_object;

/*
 * Checks a request for a stripe, and sets call->ino to its object: 0 if there is none, and it is not a write.
 */
int objects_admit(struct data *data, struct call *call, uint32_t needed_bits);

/* For bbfs_recall_write(). */
uint32_t write_fingerprint(const struct bb_request *wire);
