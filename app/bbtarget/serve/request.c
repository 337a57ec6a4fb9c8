#include "serve/request.h"

#include "spdk/env.h"

#include "bdev/fairshare/tenant.h"
#include "log.h"
#include "ops/ops.h"
#include "serve/conn.h"
#include "serve/session.h"
#include "storage/scrub.h"
#include "storage/store.h"
#include "util/crc32c.h"
#include "util/util.h"

#define BUFFERS_PER_REACTOR 192

/* One poll starts about this much, so that data is still in the core's cache for its next step. */
#define BATCH_BYTES (64 * BB_KIB)

/* A request that has waited this long on its client stops counting against the budget. */
#define LATE_NS (2 * BB_NS_PER_MS)
/* A connection with this many late requests gets no more buffers. */
#define LATE_MAX 8
/* It is closed after this long; sooner if others are short of buffers. Its client connects again, and
 * resends. */
#define EVICT_NS (30 * BB_NS_PER_SEC)
#define EVICT_WHEN_SHORT_NS (250 * BB_NS_PER_MS)

_Static_assert(BB_BLOCK_SIZE == BBFS_BLOCK_SIZE, "one checksum serves the wire and the store");

static const size_t payload_sizes[PAYLOAD_CLASSES] = {256, 4096, BB_INLINE_WRITE_MAX, BB_REQUEST_MAX};

int
requests_init(struct reactor *reactor, struct bb_error *error)
{
	size_t size = (size_t)BUFFERS_PER_REACTOR * BUFFER_BYTES;

	bb_pool_init(&reactor->requests, sizeof(struct request));
	for (size_t i = 0; i < PAYLOAD_CLASSES; i++) {
		bb_pool_init(&reactor->payloads[i], payload_sizes[i]);
	}
	reactor->buffers = calloc(BUFFERS_PER_REACTOR, sizeof(struct buffer));
	reactor->buffer_memory =
		spdk_dma_malloc_socket(size, BBFS_BLOCK_SIZE, NULL, spdk_env_get_numa_id(reactor->core));
	if (reactor->buffers == NULL || reactor->buffer_memory == NULL) {
		return bb_fail(error, -ENOMEM,
			       "no memory for the buffers of core %u; raise -s, or leave it out",
			       reactor->core);
	}
	if (fabric_register(reactor->domain, reactor->buffer_memory, size, FABRIC_LOCAL,
			    &reactor->buffer_region, NULL) != 0) {
		return bb_fail(error, -ENOMEM,
			       "cannot register buffers with the fabric; raise the limit on locked memory");
	}
	for (size_t i = 0; i < BUFFERS_PER_REACTOR; i++) {
		reactor->buffers[i].bytes = reactor->buffer_memory + i * BUFFER_BYTES;
		SLIST_INSERT_HEAD(&reactor->free_buffers, &reactor->buffers[i], link);
	}
	return 0;
}

void
requests_fini(struct reactor *reactor)
{
	fabric_deregister(reactor->buffer_region);
	spdk_dma_free(reactor->buffer_memory);
	free(reactor->buffers);
	bb_pool_destroy(&reactor->requests);
	for (size_t i = 0; i < PAYLOAD_CLASSES; i++) {
		bb_pool_destroy(&reactor->payloads[i]);
	}
}

static size_t
payload_bytes(const struct bb_request *wire)
{
	return wire->length - sizeof(*wire);
}

static struct bb_pool *
payload_pool(struct reactor *reactor, size_t size)
{
	size_t index = 0;

	while (payload_sizes[index] < size) {
		index++;
	}
	return &reactor->payloads[index];
}

static bool
uses_rma(const struct request *request)
{
	return request->wire.flags & BB_FLAG_RMA;
}

/* ---- Waiting on the client ---- */

static void
begin_awaiting(struct request *request)
{
	struct reactor *reactor = request->conn->reactor;

	if (request->state == REQUEST_WORKING) {
		request->state = REQUEST_AWAITING;
		request->awaiting_since_ns = reactor->now_ns;
		TAILQ_INSERT_TAIL(&reactor->awaiting, request, link);
	}
}

static void
end_awaiting(struct request *request)
{
	struct conn *conn = request->conn;

	if (request->state == REQUEST_AWAITING) {
		TAILQ_REMOVE(&conn->reactor->awaiting, request, link);
	} else if (request->state == REQUEST_LATE) {
		TAILQ_REMOVE(&conn->reactor->late, request, link);
		conn->late_requests--;
	}
	request->state = REQUEST_WORKING;
}

int
requests_mind_clients(struct reactor *reactor)
{
	uint64_t evict_ns = SLIST_EMPTY(&reactor->free_buffers) ? EVICT_WHEN_SHORT_NS : EVICT_NS;
	struct request *request;
	int count = 0;

	while ((request = TAILQ_FIRST(&reactor->awaiting)) != NULL &&
	       reactor->now_ns - request->awaiting_since_ns >= LATE_NS) {
		end_awaiting(request);
		request->state = REQUEST_LATE;
		TAILQ_INSERT_TAIL(&reactor->late, request, link);
		request->conn->late_requests++;
		fairshare_release(reactor->queue, &request->scheduled);
		count++;
	}
	request = TAILQ_FIRST(&reactor->late);
	if (request != NULL && reactor->now_ns - request->awaiting_since_ns >= evict_ns) {
		conn_close(request->conn);
	}
	return count;
}

/* ---- The steps, last first ---- */

static int
enqueue(struct request *request)
{
	struct reactor *reactor = request->conn->reactor;
	int rc = fairshare_enqueue(reactor->queue, &request->scheduled, reactor->now_ns);

	if (rc == 0) {
		request->state = REQUEST_QUEUED;
		TAILQ_INSERT_TAIL(&request->conn->queued, request, link);
	}
	return rc;
}

static void
unpark(struct conn *conn)
{
	for (struct request *request; (request = TAILQ_FIRST(&conn->parked)) != NULL;) {
		TAILQ_REMOVE(&conn->parked, request, link);
		if (enqueue(request) != 0) {
			TAILQ_INSERT_HEAD(&conn->parked, request, link);
			conn_close(conn);
			return;
		}
	}
}

static void
release_buffer(struct request *request)
{
	struct conn *conn = request->conn;
	struct reactor *reactor = conn->reactor;

	end_awaiting(request);
	fairshare_complete(reactor->queue, &request->scheduled, request->moved_bytes, reactor->now_ns);
	SLIST_INSERT_HEAD(&reactor->free_buffers, request->buffer, link);

	counter_add(&reactor->counters.in_flight, -1);
	counter_add(&reactor->counters.requests, 1);
	counter_add(request->wire.op == BB_OP_READ ? &reactor->counters.read_bytes
						   : &reactor->counters.write_bytes,
		    request->moved_bytes);
	counter_add(&reactor->counters.control_bytes, conn->is_control ? request->moved_bytes : 0);

	request->buffer = NULL;
	conn->transfers -= uses_rma(request);
	if (!TAILQ_EMPTY(&conn->parked) && conn->late_requests == 0 &&
	    conn->transfers <= FABRIC_TRANSFERS_MAX / 2) {
		unpark(conn);
	}
}

static void
join_pieces(struct request *request)
{
	struct request *latest = request->conn->latest;

	if (latest != NULL && latest->wire.token == request->wire.token && uses_rma(latest)) {
		latest->piece_after = request;
		request->piece_before = latest;
	}
	request->conn->latest = request;
}

/* Returns whether other pieces are left. */
static bool
leave_pieces(struct request *request)
{
	struct request *before = request->piece_before;
	struct request *after = request->piece_after;

	if (before != NULL) {
		before->piece_after = after;
	}
	if (after != NULL) {
		after->piece_before = before;
	}
	if (request->conn->latest == request) {
		request->conn->latest = before;
	}
	request->piece_before = request->piece_after = NULL;
	return before != NULL || after != NULL;
}

void
request_finish(struct request *request)
{
	struct conn *conn = request->conn;
	size_t size = payload_bytes(&request->wire);

	leave_pieces(request);
	if (request->buffer != NULL) {
		release_buffer(request);
	}
	if (request->payload_copy != NULL) {
		bb_pool_put(payload_pool(conn->reactor, size), request->payload_copy);
	}
	bb_pool_put(&conn->reactor->requests, request);
	conn_return_credit(conn, size);
}

static void
reply(struct request *request, int status)
{
	request->reply.status = status;
	request->reply.tag = request->wire.tag;
	request->reply.piece_blocks = request->conn->reactor->piece_bytes / BB_BLOCK_SIZE;
	request->reply.length = sizeof(request->reply) + request->reply_payload_bytes;
	if (request->reply_payload_bytes > 0) {
		begin_awaiting(request);
	} else if (request->buffer != NULL) {
		release_buffer(request);
	}
	conn_queue_reply(request->conn, request, leave_pieces(request) && request->buffer == NULL);
}

static void
on_pushed(struct fabric_transfer *transfer, int status)
{
	struct request *request = BB_CONTAINER_OF(transfer, struct buffer, transfer)->request;

	request->moved_bytes = status == 0 ? request->moved_bytes : 0;
	reply(request, status);
}

/*
 * Leaves in `crcs` those of the parts that the client gets. The client checks whole blocks against the stored
 * CRCs, so they are checked here only when it has found a mismatch and asks where the fault lies.
 */
static bool
check_blocks(struct buffer *buffer, bool all)
{
	size_t start = buffer->io.offset % BBFS_BLOCK_SIZE;
	size_t end = start + buffer->io.length;

	for (size_t at = 0; at < end && start < end; at += BBFS_BLOCK_SIZE) {
		uint32_t *crc = &buffer->crcs[at / BBFS_BLOCK_SIZE];
		size_t from = bb_max(at, start);
		size_t size = bb_min(at + BBFS_BLOCK_SIZE, end) - from;

		if ((all || size < BBFS_BLOCK_SIZE) &&
		    bb_crc32c(0, buffer->bytes + at, BBFS_BLOCK_SIZE) != *crc) {
			buffer->io.offset += at - start;
			return false;
		}
		*crc = size == BBFS_BLOCK_SIZE ? *crc : bb_crc32c(0, buffer->bytes + from, size);
	}
	return true;
}

static void
report_damage(struct task *task)
{
	struct request *request = BB_CONTAINER_OF(task, struct request, task);
	char path[BBFS_PATH_MAX];

	log_line("damaged data at byte %" PRIu64 " of %s", request->buffer->io.offset,
		 bbfs_path_of(store_fs(), request->wire.file.ino, path) >= 0 ? path : "a file with no name");
	request_return(request, -EIO);
}

static void
deliver_data(struct request *request)
{
	struct buffer *buffer = request->buffer;
	struct conn *conn = request->conn;
	size_t start = buffer->io.offset % BBFS_BLOCK_SIZE;
	size_t size = buffer->io.length;
	size_t blocks = size > 0 ? bb_round_up(start + size, BBFS_BLOCK_SIZE) / BBFS_BLOCK_SIZE : 0;

	if (!check_blocks(buffer, request->wire.flags & BB_FLAG_VERIFY)) {
		reactor_post(reactor_of_store(), &request->task, report_damage);
		return;
	}
	request->reply.checksum = bb_crc32c(0, buffer->crcs, blocks * sizeof(buffer->crcs[0]));
	request->reply.value = request->moved_bytes = (uint32_t)size;
	if (size <= BB_INLINE_READ_MAX) {
		request->reply_payload = buffer->bytes + start;
		request->reply_payload_bytes = (uint32_t)size;
		reply(request, 0);
		return;
	}
	begin_awaiting(request);
	buffer->transfer.done = on_pushed;
	fabric_push(conn->fabric, &buffer->transfer, conn->reactor->buffer_region, buffer->bytes + start,
		    size, (struct fabric_remote){request->wire.rma.address, request->wire.rma.key});
}

static void
come_home(struct task *task)
{
	struct request *request = BB_CONTAINER_OF(task, struct request, task);
	int status = request->reply.status;

	/* Its session has ended. The client must resend it in the next one, not take this for the answer. */
	if (status == -ESHUTDOWN) {
		conn_close(request->conn);
	}
	if (status == 0 && request->wire.op == BB_OP_READ && !request->conn->closing) {
		deliver_data(request);
	} else {
		reply(request, status);
	}
}

void
request_return(struct request *request, int status)
{
	ops_end(request);
	request->reply.status = status;
	reactor_hand_over(reactor_of_store(), request->conn->reactor, &request->task, come_home);
}

static void
serve(struct task *task)
{
	ops_serve(BB_CONTAINER_OF(task, struct request, task));
}

static void
go_to_store(struct request *request)
{
	reactor_hand_over(request->conn->reactor, reactor_of_store(), &request->task, serve);
}

/* An append's place in the file is not known yet, so its data lies at the start of the buffer. */
static size_t
data_start(const struct request *request)
{
	return request->wire.op == BB_OP_WRITE ? request->wire.offset % BBFS_BLOCK_SIZE : 0;
}

static void
check_data(struct request *request)
{
	struct buffer *buffer = request->buffer;
	size_t start = data_start(request);

	if (bb_checksum(buffer->bytes + start, start, request->wire.size, buffer->crcs) ==
	    request->wire.checksum) {
		go_to_store(request);
	} else {
		reply(request, -BB_ECHECKSUM);
	}
}

static void
on_pulled(struct fabric_transfer *transfer, int status)
{
	struct request *request = BB_CONTAINER_OF(transfer, struct buffer, transfer)->request;

	end_awaiting(request);
	if (status == 0) {
		check_data(request);
	} else {
		reply(request, status);
	}
}

static void
fetch_data(struct request *request)
{
	struct buffer *buffer = request->buffer;
	struct conn *conn = request->conn;
	char *data = buffer->bytes + data_start(request);

	if (!uses_rma(request)) {
		memcpy(data, request->payload.data, request->wire.size);
		check_data(request);
		return;
	}
	begin_awaiting(request);
	buffer->transfer.done = on_pulled;
	fabric_pull(conn->fabric, &buffer->transfer, conn->reactor->buffer_region, data, request->wire.size,
		    (struct fabric_remote){request->wire.rma.address, request->wire.rma.key});
}

static void
start(struct reactor *reactor, struct request *request)
{
	struct conn *conn = request->conn;

	TAILQ_REMOVE(&conn->queued, request, link);
	if (conn->late_requests >= LATE_MAX || conn->transfers >= FABRIC_TRANSFERS_MAX ||
	    !TAILQ_EMPTY(&conn->parked)) {
		fairshare_abandon(reactor->queue, &request->scheduled);
		request->state = REQUEST_PARKED;
		TAILQ_INSERT_TAIL(&conn->parked, request, link);
		return;
	}
	request->state = REQUEST_WORKING;
	request->buffer = SLIST_FIRST(&reactor->free_buffers);
	SLIST_REMOVE_HEAD(&reactor->free_buffers, link);
	request->buffer->request = request;
	conn->transfers += uses_rma(request);
	counter_add(&reactor->counters.in_flight, 1);

	if (request->scheduled.kind == FAIRSHARE_WRITE) {
		fetch_data(request);
	} else {
		go_to_store(request);
	}
}

int
requests_start(struct reactor *reactor)
{
	uint32_t batch = atomic_load_explicit(&reactor->batch, memory_order_relaxed);
	uint32_t count = 0;

	for (uint64_t bytes = 0; count < batch && bytes < BATCH_BYTES && !SLIST_EMPTY(&reactor->free_buffers);
	     count++) {
		struct fairshare_request *picked = fairshare_pick(reactor->queue, reactor->now_ns);

		if (picked == NULL) {
			break;
		}
		bytes += picked->bytes;
		if (picked->context == NULL) {
			start(reactor, BB_CONTAINER_OF(picked, struct request, scheduled));
		} else if (!scrub_take(picked)) {
			tenant_io_start(picked); /* a bbfs bdev's */
		}
	}
	atomic_store_explicit(&reactor->counters.queued, fairshare_queue_length(reactor->queue),
			      memory_order_relaxed);
	return (int)count;
}

void
requests_cancel(struct conn *conn)
{
	struct request *request;

	while ((request = TAILQ_FIRST(&conn->parked)) != NULL) {
		TAILQ_REMOVE(&conn->parked, request, link);
		request_finish(request);
	}
	while ((request = TAILQ_FIRST(&conn->queued)) != NULL) {
		TAILQ_REMOVE(&conn->queued, request, link);
		fairshare_cancel(conn->reactor->queue, &request->scheduled);
		request_finish(request);
	}
}

/* Returns 0 if the request now waits its turn, 1 if it needs none, or why it is refused. */
static int
admit(struct request *request, const void *payload)
{
	const struct bb_request *wire = &request->wire;
	struct conn *conn = request->conn;

	if (payload_bytes(wire) > 0) {
		request->payload_copy = bb_pool_get(payload_pool(conn->reactor, payload_bytes(wire)));
		if (request->payload_copy == NULL) {
			return -ENOMEM;
		}
		payload = memcpy(request->payload_copy, payload, payload_bytes(wire));
	}
	int rc = bb_request_decode(wire, payload, &request->payload);

	if (rc != 0) {
		return rc;
	}
	if (wire->op == BB_OP_PING) {
		fairshare_job_heartbeat(conn->job, conn->reactor->now_ns);
		if (conn->is_control && (wire->arg.flags & BB_PING_PASS)) {
			return session_give_pass(conn->session, &request->reply.value) ?: 1;
		}
		return 1;
	}
	bool writes = wire->op == BB_OP_WRITE || wire->op == BB_OP_APPEND;

	request->scheduled.job = conn->job;
	request->scheduled.kind = writes		   ? FAIRSHARE_WRITE
				  : wire->op == BB_OP_READ ? FAIRSHARE_READ
							   : FAIRSHARE_META;
	request->scheduled.bytes = request->scheduled.kind != FAIRSHARE_META ? wire->size : 0;
	request->scheduled.continues = request->scheduled.bytes > 0 && wire->flags & BB_FLAG_CONTINUES;
	if (request->scheduled.bytes > PIECE_BYTES_MAX || (uses_rma(request) && conn->is_control)) {
		return -EINVAL;
	}
	return enqueue(request);
}

int
request_receive(struct conn *conn, const struct bb_request *record)
{
	if (!conn_take_credit(conn, payload_bytes(record))) {
		return -EPROTO;
	}
	struct request *request = bb_pool_get(&conn->reactor->requests);

	if (request == NULL) {
		conn_return_credit(conn, payload_bytes(record));
		return -ENOMEM;
	}
	*request = (struct request){.conn = conn, .wire = *record};
	join_pieces(request);

	int rc = admit(request, record + 1);

	if (rc != 0) {
		reply(request, rc < 0 ? rc : 0);
	}
	return 0;
}
