/*
 * A request's way through the target:
 *
 *     its reactor:  queued -> picked, takes a buffer -> pulls and checks a write's data
 *     the store's:  the back end carries it out -> waits until its change is durable
 *     its reactor:  checks and pushes a read's data -> replies -> finishes
 *
 * Only the header and a small payload wait in the queue. One thread at a time owns a request. request.c has
 * these steps, and request/ what they call on:
 *
 *     data.c     pulling, pushing and checking file data
 *     slow.c     clients that keep a request waiting
 *     resends.c  a change that is resent while it is under way
 *     pools.c    their memory
 */
#pragma once

#include "rpc/conn.h"
#include "rpc/server.h"
#include "rpc/wait_queue.h"
#include "store/commit.h"

#define PIECE_BYTES_MIN (128 * 1024)
#define PIECE_BYTES_MAX (512 * 1024)

/* A piece that starts inside a block covers one block more. */
#define BUFFER_BYTES (PIECE_BYTES_MAX + BBFS_BLOCK_SIZE)

/* What a request needs only once it has been picked. */
struct buffer {
	SLIST_ENTRY(buffer) link;
	struct request *request;
	char *bytes;
	struct zero_copy *zero_copy; /* if not NULL, a read's blocks are there and not in `bytes` */
	struct fabric_transfer transfer;
	TAILQ_ENTRY(buffer) change_link; /* while the store has it as a change */
	struct commit commit;
	struct bbfs_io io;
	uint32_t crcs[BUFFER_BYTES / BBFS_BLOCK_SIZE];
};

struct request {
	struct fairshare_request scheduled;
	struct task task;
	struct conn *conn;
	struct buffer *buffer;
	bool at_once; /* the scheduler never sees it */
	bool is_change;

	enum {
		REQUEST_NEW,
		REQUEST_QUEUED,
		REQUEST_PARKED,
		REQUEST_WORKING,
		REQUEST_AWAITING,
		REQUEST_LATE
	} state;
	TAILQ_ENTRY(request) link; /* in the list that its state names */
	STAILQ_ENTRY(request) reply_link;
	uint64_t awaiting_since_ns;
	/*
	 * The unanswered pieces of the same read or write, which has no use for one reply without the others.
	 */
	struct request *piece_before;
	struct request *piece_after;

	struct bb_request wire;
	void *payload_copy;
	struct bb_payload payload;

	struct bb_reply reply;
	const void *reply_payload;
	uint32_t reply_payload_bytes;
	uint32_t moved_bytes; /* of file data */

	struct request_wait wait;
	struct cache_io *cache_io;
};

static inline struct server *
request_server(const struct request *request)
{
	return request->conn->reactor->server;
}

/* ---- On the request's reactor ---- */

int requests_init(struct reactor *reactor, uint32_t core, struct bb_error *error);
void requests_fini(struct reactor *reactor);

/* There must be a free one. */
static inline struct buffer *
buffer_take(struct reactor *reactor)
{
	struct buffer *buffer = SLIST_FIRST(&reactor->free_buffers);

	SLIST_REMOVE_HEAD(&reactor->free_buffers, link);
	return buffer;
}

/*
 * One that a hung device may yet write to is never used again. A spare takes its place, while there is one.
 */
void buffer_give_back(struct reactor *reactor, struct buffer *buffer);

/* Takes a framed record from a connection. Returns 0, or why the connection must close. */
int request_receive(struct conn *conn, const struct bb_request *record);

/* Starts what the scheduler picks. Returns how many. */
int requests_start(struct reactor *reactor);

/* Takes the requests of slow clients off the budget, and evicts clients that hold buffers too long. */
int requests_mind_clients(struct reactor *reactor);

/* Drops the requests of a closing connection that have not been picked. */
void requests_cancel(struct conn *conn);

/* Queues a request that has been woken from a wait queue, or answers it if `status` is not 0. */
void request_resume(struct request *request, int status);

/* Releases everything, once the reply is sent or cannot be. */
void request_finish(struct request *request);

/* ---- On the store's reactor ---- */

/* Sends the request back to its own reactor with its outcome. */
void request_return(struct request *request, int status);

/* The reply's payload is the first `size` bytes of the buffer. */
static inline void
request_set_result(struct request *request, size_t size)
{
	request->reply_payload = request->buffer->bytes;
	request->reply_payload_bytes = (uint32_t)size;
}
