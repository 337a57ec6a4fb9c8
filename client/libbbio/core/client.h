/*
 * The inside of a client.
 *
 *     calls.c     the namespace and data calls of bbio.h, as `struct call` and `struct bbio_io`
 *     client.c    chooses a way for each, and tries again while the target is away
 *     queue.c     the fabric way: cuts operations into pieces and gathers their replies
 *     lane.c      a queue's connections
 *     piece.c     what a piece is on the wire, for both ways
 *     control.c   the other way, and the lease's socket
 *     lease.c     getting a lease, and passing it on
 *     munge.c     the credential for it
 *     held.c      the open files that a new lease must take up again
 */
#pragma once

#include <stdatomic.h>
#include <sys/uio.h>

#include "core/process.h"
#include "proto/proto.h"
#include "util/address.h"
#include "util/error.h"

#define SHARED_QUEUES_MAX 128
#define HELD_FILES_MAX 65536
#define SERVERS_MAX 8

/* Any request but a transfer. `parts` are its payload. */
struct call {
	struct bb_request request;
	struct iovec parts[4];
	unsigned part_count;
	struct iovec result; /* receives the payload of a success */
	char *escapes[2];
	struct bb_reply reply;
};

/* The client's side of a session. */
struct lease {
	int fd;
	uint32_t servers_hash;
	uint32_t identity_hash; /* of what the greeting said */
	uint64_t challenge;	/* that its credential answered, or 0 */
	struct bb_welcome welcome;
};

struct held_file {
	_Atomic uint64_t ino;
	_Atomic uint64_t handle; /* 0 if the slot is free */
	_Atomic uint64_t ticket;
};

struct bbio {
	struct bbio_options options;
	_Atomic uint64_t next_token;

	/* Guarded by control_lock(). */
	_Atomic uint32_t lock;
	uint64_t unlocked_signal_mask;
	struct lease lease;
	uint32_t next_tag;
	union bb_address servers[SERVERS_MAX];
	unsigned server_count;
	struct bb_error message;

	_Atomic uint32_t generation; /* changes whenever the lease does */
	_Atomic bool identity_doubtful;
	_Atomic uint64_t hopeless_until_ns; /* after one call has timed out, others do not wait again */
	_Atomic uint32_t control_calls;
	_Atomic bool lacks_fabric; /* libfabric does not offer the target's provider here */

	/* For synchronous calls, which borrow one each. */
	struct {
		_Atomic bool taken;
		struct bbio_queue *queue;
	} __attribute__((aligned(64))) shared[SHARED_QUEUES_MAX];

	_Atomic uint32_t held_end;
	struct held_file held[HELD_FILES_MAX];
};

extern const struct bbio_hooks *bbio_hooks;

/* ---- client.c ---- */

/* One call's wait for a target that cannot be reached. Starts zeroed. */
struct outage {
	uint64_t since_ns;
	uint64_t retry_ns;
	bool told;
};

/* An attempt has failed with `status`. Returns 0 with `retry_ns` set, or what the call must fail with. */
int outage_note(struct bbio *client, struct outage *outage, int status, uint64_t began_ns);

/* How long the next attempt may wait in silence. */
uint64_t outage_patience_ns(const struct bbio *client, const struct outage *outage);

void outage_end(struct bbio *client, struct outage *outage);

/* Records why the target cannot be used, and returns `status`. */
int client_complain(struct bbio *client, int status, const struct bb_error *why);

void client_seed_tokens(struct bbio *client);

static inline uint64_t
client_token(struct bbio *client)
{
	return atomic_fetch_add_explicit(&client->next_token, 1, memory_order_relaxed);
}

/* Runs an operation to its end, on whichever way is open. */
void client_run(struct bbio *client, struct bbio_io *io);

/* ---- piece.c ---- */

/* Operations beyond enum bbio_op. */
#define OP_APPEND ((enum bbio_op)100) /* at most one piece; sets `offset` */
#define OP_CALL ((enum bbio_op)101)   /* `user` is a struct call */

/* What bbio_io.private_ holds. */
struct progress {
	struct bbio_io *next;
	uint64_t token;
	uint64_t issued; /* bytes that have been cut into pieces */
	uint64_t good;	 /* bytes before the first short or failed piece */
	uint32_t in_flight;
	uint8_t mismatches;
	bool started;
	bool resent;
	bool mismatched;
	bool inline_only;
	bool waiting; /* it is on its queue's list of what has pieces to send */
	struct fabric_region *region;
	uint64_t remote_address;
	uint64_t remote_key;
} __attribute__((may_alias));

static inline struct progress *
progress_of(struct bbio_io *io)
{
	return (struct progress *)io->private_;
}

/* A part of an operation that one request carries. */
struct piece {
	struct bbio_io *io;
	uint64_t start; /* within the operation */
	uint32_t size;
	uint32_t payload_bytes;
	bool rma;
};

void piece_begin(struct bbio *client, struct bbio_io *io);

/* Goes back to the first piece, because the replies to those that were sent will not come. */
void piece_rewind(struct bbio_io *io);

/* The next piece, which is not yet taken. False if there is none. */
bool piece_next(struct bbio_io *io, uint32_t piece_bytes, struct piece *piece);

/* Takes the piece, and writes its request and payload at `record`. Returns their span. */
size_t piece_encode(const struct piece *piece, uint32_t tag, struct bb_request *record);

void piece_answer(const struct piece *piece, const struct bb_reply *reply);

/* When no piece is in flight or left: sets the result, or returns false if the operation must go again. */
bool piece_conclude(struct bbio_io *io);

void piece_fail(struct bbio_io *io, int status);

/* ---- control.c ---- */

/* Blocks signals, so that a handler never finds the lock held by its own thread. */
void control_lock(struct bbio *client);
void control_unlock(struct bbio *client);

/* These need the lock. They return a negative errno if the socket is no longer of use. */
int control_connect(struct bbio *client, const union bb_address *address, uint64_t patience_ns);
struct bb_request *control_request_buffer(struct bbio *client);
int control_exchange(struct bbio *client, int fd, uint64_t patience_ns, const struct bb_reply **reply);

extern const size_t control_buffer_bytes; /* they follow struct bbio in memory */

/* ---- lease.c ---- */

/*
 * Needs the lock. Makes one attempt to have a current lease. -EAGAIN means that the target may yet come;
 * any other failure is final. Either leaves its reason in `message`.
 */
int lease_ensure(struct bbio *client, uint64_t patience_ns);

/* Needs the lock. `status` says what happened to its socket. Returns -EAGAIN. */
int lease_lose(struct bbio *client, int status);

void lease_close(struct bbio *client);

/* ---- held.c ---- */

void held_add(struct bbio *client, const struct bbio_file *file);
void held_remove(struct bbio *client, const struct bbio_file *file);

/* Needs the lock. Fails as control_exchange() does. */
int held_present(struct bbio *client, int fd, uint64_t patience_ns);

/* Takes the lock. Makes the key of the client's session into one that admits a fabric connection. */
int lease_admit_link(struct bbio *client, uint64_t patience_ns, struct bb_session_key *key);

/* ---- munge.c ---- */

/* Needs the lock. Returns the credential's size, or fails as lease_ensure() does. */
int munge_credential(struct bbio *client, uint64_t challenge, char credential[BB_CREDENTIAL_MAX]);

/* ---- queue.c ---- */

/* Runs one operation on a queue that has no other. */
void queue_run(struct bbio_queue *queue, struct bbio_io *io);
