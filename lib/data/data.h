/* The data service: reads and writes, of a file's own inode or of an object. On the store's reactor. */
#pragma once

#include "rpc/call.h"

struct data {
	struct env *env;
	struct store *store;
	struct server *server;
	struct cluster *cluster;
};

typedef int data_handler(struct data *data, struct call *call);

data_handler op_read, op_write, op_append, op_seek, op_drop, op_truncate_object;

/*
 * Checks a request for a stripe, and sets call->ino to its object: 0 if there is none, and it is not a write.
 */
int objects_admit(struct data *data, struct call *call, uint32_t needed_bits);

/* For bbfs_recall_write(). */
uint32_t write_fingerprint(const struct bb_request *wire);
