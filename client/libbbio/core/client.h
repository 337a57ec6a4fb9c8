/*
 * The inside of a client. Each folder calls only those below it:
 *
 *     calls/      the calls of bbio.h, each put as a `struct call` or a `struct bbio_io`
 *     send/       which target a call is for, and whether it takes the fabric or the control socket
 *     queue/      the fabric
 *     stripes/    turns a transfer on a striped file into parts, each for one target
 *     request/    splits an operation into pieces, and decides how long to wait for a target that is away
 *     session/    the control socket, the session that lasts as long, and the cluster's map
 *     settings/   makes the options
 *
 * Below them all are hooks.h and sys.h. process.h, lock_wait.h and raw.h offer the project's own programs
 * more than bbio.h.
 */
#pragma once

#include <stdatomic.h>

#include "core/lock.h"
#include "core/process.h"
#include "core/session/members.h"
#include "proto/proto.h"
#include "util/address.h"
#include "util/error.h"

#define SHARED_QUEUES_MAX 128
#define HELD_FILES_MAX 65536
#define STRIPED_FILES_MAX 251 /* a prime, which spreads any pattern of numbers */

/*
 * The process's own user or group. In a user namespace the process has one number for it, such as 0, and the
 * target another.
 */
struct own_id {
	uint32_t here;
	uint32_t at_target;
};

/* The client's side of a session. */
struct session {
	int fd;
	uint32_t identity_hash; /* of what the greeting said */
	uint64_t challenge;	/* that its credential answered, or 0 */
	struct own_id user;
	struct own_id group;
	uint32_t incarnation; /* the last in which the target was shown the files and the locks */
	union bb_address address;
	struct bb_welcome welcome;
};

/* What a client has of one target. It lasts as long as the client. */
struct target {
	struct bbio *client;
	_Atomic uint32_t shard; /* 0 if it is alone, or has yet to say */

	struct lock lock; /* guards these, and the buffers */
	struct session session;
	bool inherited; /* so it may hold files that the client has not noted */
	uint32_t next_tag;
	uint64_t probed_ns;
	bool answered; /* that probe */
	struct bb_error message;

	_Atomic uint32_t generation; /* changes whenever the session does */
	_Atomic bool identity_doubtful;
	_Atomic bool silent;		    /* the lock's holder has long been waiting for a word */
	_Atomic bool keeps_files;	    /* a file has been opened on it */
	_Atomic uint64_t hopeless_until_ns; /* after one call has timed out, others do not wait again */
	_Atomic uint64_t vouched_until_ns;  /* on CLOCK_BOOTTIME; 0 unless it has said BB_EUNSURE */
	_Atomic unsigned channel_count;

	union {
		struct bb_request header;
		char bytes[BB_REQUEST_MAX];
	} request;
	union {
		struct bb_reply header;
		char bytes[BB_REPLY_MAX];
	} reply;
};

/* How a target tells that this process lives while it has no session: see session/listener.c. */
struct listener {
	struct lock lock;
	int fd;			  /* -1 until the first greeting, and if none can be made */
	union bb_address address; /* where it is bound; of family 0 if there is none */
	_Atomic bool is_in_use;	  /* a session's greeting has named it, so it can no longer be replaced */
};

struct held_file {
	_Atomic uint64_t ino;
	_Atomic uint64_t handle; /* 0 if the slot is free */
	_Atomic uint64_t ticket;
	_Atomic uint64_t locks; /* a bit for each kind; above 32, the process that took the last */
	_Atomic uint32_t shard;
};

struct bbio {
	struct bbio_options options;
	uint64_t key; /* by which targets know the process, in all its sessions */
	struct listener listener;
	_Atomic uint64_t next_request_id;
	_Atomic uint32_t control_calls;
	_Atomic bool lacks_fabric;	/* libfabric does not offer the targets' provider here */
	struct target *_Atomic speaker; /* whose message is the latest */
	_Atomic unsigned channel_count;
	_Atomic uint32_t held_end;
	_Atomic struct own_id user; /* these two are from the latest session; (uid_t)-1 before the first */
	_Atomic struct own_id group;
	_Atomic uint64_t striped_inos[STRIPED_FILES_MAX]; /* files whose homes have turned an append away */

	/* For synchronous calls, which borrow one each. */
	struct {
		_Atomic bool taken;
		struct bbio_queue *queue;
	} __attribute__((aligned(64))) shared[SHARED_QUEUES_MAX];

	struct target first; /* whichever of the servers in the options answers */
	struct members members;
	struct held_file held[HELD_FILES_MAX];
};

/* Random, and never 0. */
uint64_t client_draw_number(void);

static inline uint64_t
client_next_request_id(struct bbio *client)
{
	return atomic_fetch_add_explicit(&client->next_request_id, 1, memory_order_relaxed);
}
