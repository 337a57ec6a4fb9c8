/* A queue: sends its operations' pieces as credit allows, gathers the replies, and starts again after a loss.
 */
#include "core/queue.h"
#include "core/sys.h"

#define BRIEF_SPINS 20
#define BRISKNESS_MAX 32
#define LANE_STRIDE BB_MIB
#define WAIT_SLICE_NS (250 * BB_NS_PER_MS)
#define CONNECTING_SLICE_NS BB_NS_PER_MS /* not every provider wakes a sleeper when it has connected */

static void
list_append(struct io_list *list, struct bbio_io *io)
{
	progress_of(io)->next = NULL;
	*(list->first != NULL ? &progress_of(list->last)->next : &list->first) = io;
	list->last = io;
}

static struct bbio_io *
list_take(struct io_list *list)
{
	struct bbio_io *io = list->first;

	list->first = progress_of(io)->next;
	return io;
}

int
bbio_queue_create(struct bbio *client, struct bbio_queue **result)
{
	struct bbio_queue *queue = sys_alloc(sizeof(*queue));

	if (queue == NULL) {
		return -ENOMEM;
	}
	queue->client = client;
	for (size_t i = 0; i < LANES_MAX; i++) {
		queue->lanes[i].queue = queue;
	}
	*result = queue;
	return 0;
}

static void
make_wait(struct bbio_queue *queue, struct bbio_io *io)
{
	if (!progress_of(io)->waiting) {
		progress_of(io)->waiting = true;
		list_append(&queue->waiting, io);
	}
}

static void
drop_region(struct bbio_queue *queue, struct bbio_io *io)
{
	if (progress_of(io)->region != NULL) {
		queue->fabric->deregister_region(progress_of(io)->region);
		progress_of(io)->region = NULL;
	}
}

static void
finish(struct bbio_queue *queue, struct bbio_io *io)
{
	drop_region(queue, io);
	list_append(&queue->finished, io);
	queue->finished_count++;
	queue->outstanding--;
}

/* Finishes an operation that has nothing in flight or to send, unless it must go again. */
static void
settle(struct bbio_queue *queue, struct bbio_io *io)
{
	if (progress_of(io)->waiting || progress_of(io)->in_flight > 0) {
		return;
	}
	if (piece_conclude(io)) {
		finish(queue, io);
	} else {
		make_wait(queue, io);
	}
}

void
queue_receive(struct lane *lane, const struct bb_reply *reply)
{
	struct bbio_queue *queue = lane->queue;

	queue->silent_ns = 0;
	outage_end(queue->client, &queue->outage);
	if (reply->piece_blocks * BB_BLOCK_SIZE >= BB_INLINE_READ_MAX) {
		queue->welcome.piece_bytes = reply->piece_blocks * BB_BLOCK_SIZE;
	}
	if (reply->tag == PING_TAG) {
		queue->pinged = false;
		return;
	}
	if (reply->tag >= queue->slots_used || queue->slots[reply->tag].lane != lane) {
		queue->failure = -EPROTO;
		return;
	}
	struct slot *slot = &queue->slots[reply->tag];

	lane->payload_in_flight -= slot->piece.payload_bytes;
	slot->lane = NULL;
	slot->next_free = queue->free_slots;
	queue->free_slots = slot;
	piece_answer(&slot->piece, reply);
	settle(queue, slot->piece.io);
}

/* Closes the lanes, and puts all that was under way back among the waiting, to be sent from its start. */
static void
reset(struct bbio_queue *queue)
{
	queue->failure = queue->failure ?: -ECANCELED;
	lanes_disconnect(queue);
	for (unsigned i = 0; i < queue->slots_used; i++) {
		if (queue->slots[i].lane != NULL) {
			make_wait(queue, queue->slots[i].piece.io);
		}
	}
	for (struct bbio_io *io = queue->waiting.first; io != NULL; io = progress_of(io)->next) {
		drop_region(queue, io);
		piece_rewind(io);
	}
	lanes_close(queue);
	queue->free_slots = NULL;
	queue->slots_used = 0;
	queue->silent_ns = 0;
	queue->pinged = false;
	queue->failure = 0;
}

void
bbio_queue_destroy(struct bbio_queue *queue)
{
	if (queue != NULL) {
		reset(queue);
		SYS(munmap, queue, sizeof(*queue));
	}
}

static void
note_outage(struct bbio_queue *queue, int status, uint64_t began_ns)
{
	int rc = outage_note(queue->client, &queue->outage, status, began_ns);

	if (rc == 0) {
		return;
	}
	queue->outage = (struct outage){0};
	while (queue->waiting.first != NULL) {
		struct bbio_io *io = list_take(&queue->waiting);

		piece_fail(io, rc);
		finish(queue, io);
	}
}

/* Whether pieces can be sent now. */
static bool
prepare(struct bbio_queue *queue)
{
	struct bbio *client = queue->client;

	if (queue->failure != 0) {
		uint64_t began_ns = sys_now_ns() - queue->silent_ns;
		int status = lanes_diagnose(queue);

		reset(queue);
		note_outage(queue, status, began_ns);
	} else if (queue->domain != NULL && queue->waiting.first != NULL &&
		   (queue->generation != atomic_load_explicit(&client->generation, memory_order_relaxed) ||
		    atomic_load_explicit(&client->identity_doubtful, memory_order_relaxed))) {
		reset(queue);
	}
	if (queue->domain == NULL && queue->waiting.first != NULL) {
		uint64_t began_ns = sys_now_ns();
		int rc = began_ns < queue->outage.retry_ns ? 0 : lanes_open(queue);

		if (rc != 0) {
			note_outage(queue, rc, began_ns);
		}
	}
	return queue->domain != NULL;
}

static int
expose(struct bbio_queue *queue, struct bbio_io *io)
{
	struct progress *progress = progress_of(io);
	struct fabric_remote remote = {0};
	int rc = queue->fabric->register_region(
		queue->domain, io->buffer, io->size,
		io->op == BBIO_READ ? FABRIC_REMOTE_WRITE : FABRIC_REMOTE_READ, &progress->region, &remote);

	progress->remote_address = remote.address;
	progress->remote_key = remote.key;
	return rc;
}

/* Returns false if the piece must wait for a connection, for credit or for a buffer. */
static bool
send_piece(struct bbio_queue *queue, const struct piece *piece)
{
	uint64_t stride = (uint64_t)(piece->io->offset + piece->start) / LANE_STRIDE;
	struct lane *lane = &queue->lanes[queue->lane_count > 1 ? stride % queue->lane_count : 0];

	if (lane->conn == NULL) {
		queue->failure = queue->failure ?: lane_connect(lane);
		return false;
	}
	if ((queue->free_slots == NULL && queue->slots_used == SLOTS) ||
	    lane->payload_in_flight + piece->payload_bytes > BB_CREDIT_PAYLOAD_BYTES) {
		return false;
	}
	struct bb_request *record =
		lane_reserve(lane, bb_record_span(sizeof(*record) + piece->payload_bytes));

	if (record == NULL) {
		return false;
	}
	struct slot *slot = queue->free_slots ?: &queue->slots[queue->slots_used++];

	queue->free_slots = slot == queue->free_slots ? slot->next_free : NULL;
	*slot = (struct slot){.piece = *piece, .lane = lane};
	lane->payload_in_flight += piece->payload_bytes;
	lane->message_bytes += piece_encode(piece, (uint32_t)(slot - queue->slots), record);
	return true;
}

void
bbio_flush(struct bbio_queue *queue)
{
	if (!prepare(queue)) {
		return;
	}
	while (queue->waiting.first != NULL) {
		struct bbio_io *io = queue->waiting.first;
		struct piece piece;

		if (!piece_next(io, queue->welcome.piece_bytes, &piece)) {
			progress_of(list_take(&queue->waiting))->waiting = false;
			settle(queue, io);
		} else if (piece.rma && progress_of(io)->region == NULL && expose(queue, io) != 0) {
			/* Memory that cannot be registered, such as beyond the limit on locked pages, is
			 * copied. */
			progress_of(io)->inline_only = true;
			if (io->op == OP_APPEND) {
				piece_fail(list_take(&queue->waiting), -ENOMEM);
				finish(queue, io);
			}
		} else if (!send_piece(queue, &piece)) {
			break;
		}
	}
	lanes_flush(queue);
}

void
bbio_submit(struct bbio_queue *queue, struct bbio_io *io)
{
	piece_begin(queue->client, io);
	queue->outstanding++;
	make_wait(queue, io);
}

/*
 * A request may wait its turn for any time, so the target is asked whether it is still there. No more than a
 * slice of the time between two polls counts as silence, in case the process was stopped or busy.
 */
static void
mind_silence(struct bbio_queue *queue, uint64_t unpolled_ns)
{
	queue->silent_ns += bb_min(unpolled_ns, WAIT_SLICE_NS);
	if (queue->silent_ns < WAIT_SLICE_NS) {
		return;
	}
	if (queue->silent_ns >= outage_patience_ns(queue->client, &queue->outage)) {
		queue->failure = -ETIMEDOUT;
	}
	for (unsigned i = 0; i < queue->lane_count && !queue->pinged; i++) {
		struct lane *lane = &queue->lanes[i];
		struct bb_request *ping = lane_reserve(lane, sizeof(*ping));

		if (ping != NULL) {
			*ping = (struct bb_request){
				.length = sizeof(*ping), .op = BB_OP_PING, .tag = PING_TAG};
			lane->message_bytes += sizeof(*ping);
			queue->pinged = true;
			lanes_flush(queue);
		}
	}
}

static uint64_t
slice_ns(const struct bbio_queue *queue)
{
	for (unsigned i = 0; i < queue->lane_count; i++) {
		if (queue->lanes[i].conn != NULL && !queue->lanes[i].connected) {
			return CONNECTING_SLICE_NS;
		}
	}
	return WAIT_SLICE_NS;
}

/* Sleeps until there may be work. */
static void
doze(struct bbio_queue *queue, uint64_t now_ns, uint64_t most_ns)
{
	if (queue->domain == NULL) {
		sys_poll(NULL, 0,
			 bb_min(most_ns, queue->outage.retry_ns - bb_min(queue->outage.retry_ns, now_ns)),
			 NULL);
		return;
	}
	struct pollfd wait = {.fd = queue->fabric->prepare_wait(queue->domain), .events = POLLIN};

	if (wait.fd >= 0) {
		sys_poll(&wait, 1, bb_min(most_ns, slice_ns(queue)), NULL);
	}
}

/*
 * Waking a sleeper costs the target as much as a piece's transfer. So a queue whose waits are nearly all
 * brief polls on for longer than the spin time, giving the core to any other process that wants it.
 */
static void
rest(struct bbio_queue *queue, uint64_t idle_ns, uint64_t now_ns, uint64_t most_ns)
{
	if (queue->briskness > BRISKNESS_MAX / 2 && idle_ns < BRIEF_SPINS * queue->client->options.spin_ns) {
		SYS(sched_yield, 0);
	} else {
		doze(queue, now_ns, most_ns);
	}
}

static void
note_wait(struct bbio_queue *queue, uint64_t idle_ns)
{
	if (idle_ns < BRIEF_SPINS * queue->client->options.spin_ns) {
		queue->briskness += queue->briskness < BRISKNESS_MAX;
	} else {
		queue->briskness -= bb_min(queue->briskness, BRISKNESS_MAX / 8);
	}
}

static void
await(struct bbio_queue *queue, unsigned count, uint64_t timeout_ns)
{
	uint64_t began_ns = 0;
	uint64_t idle_since_ns = 0;

	bbio_flush(queue);
	for (;;) {
		uint64_t now_ns = sys_now_ns();
		int events = queue->domain != NULL ? queue->fabric->poll(queue->domain) : 0;

		if (events > 0 && idle_since_ns != 0) {
			note_wait(queue, now_ns - idle_since_ns);
		}
		if (events == 0 && queue->domain != NULL && queue->polled_ns != 0) {
			mind_silence(queue, now_ns - queue->polled_ns);
		}
		if (queue->waiting.first != NULL || queue->failure != 0) {
			bbio_flush(queue);
		}
		queue->polled_ns = queue->outstanding > 0 ? now_ns : 0;
		began_ns = began_ns ?: now_ns;
		if (queue->finished_count >= count || queue->outstanding == 0 ||
		    now_ns - began_ns >= timeout_ns) {
			return;
		}
		idle_since_ns = events > 0 ? 0 : idle_since_ns ?: now_ns;
		if (events == 0 && now_ns - idle_since_ns >= queue->client->options.spin_ns) {
			rest(queue, now_ns - idle_since_ns, now_ns, timeout_ns - (now_ns - began_ns));
		}
	}
}

int
bbio_reap(struct bbio_queue *queue, struct bbio_io **done, int min, int max, int64_t timeout_ns)
{
	int count = 0;

	if (queue->finished_count < (unsigned)bb_max(min, 1)) {
		await(queue, (unsigned)min, timeout_ns < 0 ? UINT64_MAX : (uint64_t)timeout_ns);
	} else {
		bbio_flush(queue);
	}
	for (; count < max && queue->finished.first != NULL; queue->finished_count--) {
		done[count++] = list_take(&queue->finished);
	}
	return count;
}

void
queue_run(struct bbio_queue *queue, struct bbio_io *io)
{
	bbio_submit(queue, io);
	bbio_reap(queue, &io, 1, 1, -1);
}
