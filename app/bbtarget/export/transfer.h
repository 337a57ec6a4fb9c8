/* The I/O of a bbfs bdev, from the moment at which it is picked. For bdev_bbfs.c. */
#pragma once

#include "bdev/fairshare/tenant.h"
#include "rpc/reactor.h"

struct exported_file {
	struct tenant tenant;
	uint64_t ino;
};

/* Its SPDK thread and its reactor's are on one core, and so never run at the same time. */
struct export_channel {
	struct tenant_channel tenant;
	struct reactor *reactor;
	struct spdk_thread *thread;
	struct bb_pool transfers;
	TAILQ_HEAD(, tenant_io) ended;
};

struct export_io {
	struct tenant_io tenant;
	struct transfer *transfer; /* or NULL */
	int status;
};

int transfers_open_channel(void *file, void *channel);
void transfers_close_channel(void *file, void *channel);
void transfer_start(struct tenant_io *io);
