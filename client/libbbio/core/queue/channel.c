/* A channel: sends pieces as credit allows, gathers the replies, and starts again after a loss. */
#include "core/queue/channel.h"
#include "core/sys.h"

#define CONNECTION_STRIDE BB_MIB
#define WAIT_SLICE_NS (250 * BB_NS_PER_MS)
#define CONNECTING_SLICE_NS BB_NS_PER_MS /* not every provider wakes a sleeper when it has connected */

struct channel *
channel_create(struct target *target, void (*finished)(void *owner, struct bbio_io *io), void *owner)
{
	struct channel *channel = sys_alloc(sizeof(*channel));

	if (channel == NULL) {
		return NULL;
	}
	channel->target = target;
	channel->finished = finished;
	channel->owner = owner;
	for (size_t i = 0; i < CONNECTIONS_MAX; i++) {
		channel->connections[i].channel = channel;
	}
	target->channel_count++;
	target->client->channel_count++;
	return channel;
}

static void
make_wait(struct channel *channel, struct bbio_io *io)
{
	if (!progress_of(io)->waiting) {
		progress_of(io)->waiting = true;
		list_append(&channel->waiting, io);
	}
}

static void
drop_region(struct channel *channel, struct bbio_io *io)
{
	if (progress_of(io)->region != NULL) {
		channel->fabric->deregister_region(progress_of(io)->region);
		progress_of(io)->region = NULL;
	}
}

static void
finish(struct channel *channel, struct bbio_io *io)
{
	drop_region(channel, io);
	channel->outstanding--;
	channel->finished(channel->owner, io);
}

/* Finishes an operation that has nothing in flight or to send, unless it must go again. */
static void
settle(struct channel *channel, struct bbio_io *io)
{
	if (progress_of(io)->waiting || progress_of(io)->in_flight > 0) {
		return;
	}
	if (outage_busy(channel->target, io)) {
		drop_region(channel, io);
		channel->wake_ns = bb_min(channel->resting.first != NULL ? channel->wake_ns : UINT64_MAX,
					  progress_of(io)->again_ns);
		list_append(&channel->resting, io);
	} else if (piece_conclude(io)) {
		finish(channel, io);
	} else {
		make_wait(channel, io);
	}
}

static void
push_slot(struct slot **list, struct slot *slot)
{
	slot->connection = NULL;
	slot->next = *list;
	*list = slot;
}

static struct slot *
pop_slot(struct slot **list)
{
	struct slot *slot = *list;

	*list = slot->next;
	return slot;
}

static void
receive_reply(struct connection *connection, const struct bb_reply *reply)
{
	struct channel *channel = connection->channel;

	channel->silent_ns = channel->tested_ns = 0;
	outage_end(channel->target, &channel->outage);
	if (reply->piece_blocks * BB_BLOCK_SIZE >= BB_INLINE_READ_MAX) {
		channel->welcome.piece_bytes = reply->piece_blocks * BB_BLOCK_SIZE;
	}
	if (reply->tag == PING_TAG) {
		channel->pinged = false;
		return;
	}
	if (reply->tag >= channel->slots_used || channel->slots[reply->tag].connection != connection) {
		channel->failure = -EPROTO;
		return;
	}
	struct slot *slot = &channel->slots[reply->tag];

	connection->payload_in_flight -= slot->piece.payload_bytes;
	push_slot(&channel->free_slots, slot);
	piece_answer(&slot->piece, reply);
	settle(channel, slot->piece.io);
}

static void
on_received(void *owner, const void *message, size_t size)
{
	struct connection *connection = owner;

	for (size_t at = 0; at < size && connection->channel->failure == 0;) {
		const struct bb_reply *reply = (const void *)((const char *)message + at);
		int span = bb_record_frame(reply, size - at, sizeof(*reply), BB_REPLY_MAX);

		if (span <= 0) {
			connection->channel->failure = -EPROTO;
			return;
		}
		receive_reply(connection, reply);
		at += (size_t)span;
	}
}

static void
take_back(struct channel *channel, struct slot *slot)
{
	struct bbio_io *io = slot->piece.io;

	piece_lose(&slot->piece);
	push_slot(resends_by_piece(io) ? &progress_of(io)->lost : &channel->free_slots, slot);
	make_wait(channel, io);
}

static void
drop_lost_pieces(struct channel *channel, struct bbio_io *io)
{
	while (progress_of(io)->lost != NULL) {
		piece_split_again(&progress_of(io)->lost->piece);
		push_slot(&channel->free_slots, pop_slot(&progress_of(io)->lost));
	}
}

/* They may hold every slot, so nothing that needs a free one must be ahead of them. */
static void
put_lost_pieces_first(struct io_list *list)
{
	struct io_list with = {0}, without = {0};

	while (list->first != NULL) {
		struct bbio_io *io = list_take(list);

		list_append(progress_of(io)->lost != NULL ? &with : &without, io);
	}
	while (without.first != NULL) {
		list_append(&with, list_take(&without));
	}
	*list = with;
}

/* Closes the connections, and puts all that was under way back among the waiting. */
static void
reset(struct channel *channel)
{
	channel->failure = channel->failure ?: -ECANCELED;
	connections_disconnect(channel);
	for (unsigned i = 0; i < channel->slots_used; i++) {
		if (channel->slots[i].connection != NULL) {
			take_back(channel, &channel->slots[i]);
		}
	}
	for (struct bbio_io *io = channel->waiting.first; io != NULL; io = progress_of(io)->next) {
		drop_region(channel, io);
		piece_resume(io);
	}
	put_lost_pieces_first(&channel->waiting);
	connections_close(channel);
	channel->silent_ns = channel->tested_ns = 0;
	channel->pinged = false;
	channel->failure = 0;
}

void
channel_destroy(struct channel *channel)
{
	reset(channel);
	channel->target->channel_count--;
	channel->target->client->channel_count--;
	SYS(munmap, channel, sizeof(*channel));
}

static void
note_outage(struct channel *channel, int status, uint64_t began_ns)
{
	int rc = outage_note(channel->target, &channel->outage, status, began_ns);

	if (rc == 0) {
		return;
	}
	channel->outage = (struct outage){0};
	while (channel->waiting.first != NULL) {
		struct bbio_io *io = list_take(&channel->waiting);

		drop_lost_pieces(channel, io);
		piece_fail(io, rc);
		finish(channel, io);
	}
}

/* Whether pieces can be sent now. */
static bool
prepare(struct channel *channel)
{
	struct target *target = channel->target;

	if (channel->failure != 0) {
		uint64_t began_ns = sys_now_ns() - channel->silent_ns;
		int status = connections_diagnose(channel);

		reset(channel);
		note_outage(channel, status, began_ns);
	} else if (channel->domain != NULL && channel->waiting.first != NULL &&
		   (channel->generation != atomic_load_explicit(&target->generation, memory_order_relaxed) ||
		    atomic_load_explicit(&target->identity_doubtful, memory_order_relaxed))) {
		reset(channel);
	}
	if (channel->domain == NULL && channel->waiting.first != NULL) {
		uint64_t began_ns = sys_now_ns();
		int rc = began_ns < channel->outage.retry_ns ? 0 : connections_open(channel);

		if (rc != 0) {
			note_outage(channel, rc, began_ns);
		}
	}
	return channel->domain != NULL;
}

static int
expose(struct channel *channel, struct bbio_io *io)
{
	struct progress *progress = progress_of(io);
	struct fabric_remote remote = {0};
	int rc = channel->fabric->register_region(
		channel->domain, io->buffer, io->size,
		io->op == BBIO_READ ? FABRIC_REMOTE_WRITE : FABRIC_REMOTE_READ, &progress->region, &remote);

	progress->remote_address = remote.address;
	progress->remote_key = remote.key;
	return rc;
}

/* Returns false if the piece must wait for a connection, for credit or for a buffer. */
static bool
send_piece(struct channel *channel, const struct piece *piece)
{
	uint64_t stride = (uint64_t)(piece->io->offset + piece->start) / CONNECTION_STRIDE;
	struct connection *connection =
		&channel->connections[channel->connection_count > 1 ? stride % channel->connection_count : 0];
	struct slot **slots = piece->lost ? &progress_of(piece->io)->lost : &channel->free_slots;

	if (connection->conn == NULL) {
		channel->failure = channel->failure ?: connection_start(connection, on_received);
		return false;
	}
	if ((*slots == NULL && channel->slots_used == SLOTS) ||
	    connection->payload_in_flight + piece->payload_bytes > BB_CREDIT_PAYLOAD_BYTES) {
		return false;
	}
	struct bb_request *record =
		connection_reserve(connection, bb_record_span(sizeof(*record) + piece->payload_bytes));

	if (record == NULL) {
		return false;
	}
	struct slot *slot = *slots != NULL ? pop_slot(slots) : &channel->slots[channel->slots_used++];

	*slot = (struct slot){.piece = *piece, .connection = connection};
	connection->payload_in_flight += piece->payload_bytes;
	connection->message_bytes += piece_encode(piece, (uint32_t)(slot - channel->slots), record);
	record->flags |= map_vouch_flag(channel->target);
	return true;
}

static void
wake_rested(struct channel *channel)
{
	struct io_list resting = channel->resting;
	uint64_t now_ns = sys_now_ns();

	if (now_ns < channel->wake_ns) {
		return;
	}
	channel->resting.first = NULL;
	channel->wake_ns = UINT64_MAX;
	while (resting.first != NULL) {
		struct bbio_io *io = list_take(&resting);

		if (progress_of(io)->again_ns <= now_ns) {
			make_wait(channel, io);
		} else {
			channel->wake_ns = bb_min(channel->wake_ns, progress_of(io)->again_ns);
			list_append(&channel->resting, io);
		}
	}
}

static bool
next_piece(const struct channel *channel, struct bbio_io *io, struct piece *piece)
{
	if (progress_of(io)->lost == NULL) {
		return piece_next(io, channel->welcome.piece_bytes, piece);
	}
	*piece = progress_of(io)->lost->piece;
	return true;
}

void
channel_flush(struct channel *channel)
{
	if (channel->resting.first != NULL) {
		wake_rested(channel);
	}
	if (!prepare(channel)) {
		return;
	}
	while (channel->waiting.first != NULL) {
		struct bbio_io *io = channel->waiting.first;
		struct piece piece;

		if (!next_piece(channel, io, &piece)) {
			progress_of(list_take(&channel->waiting))->waiting = false;
			settle(channel, io);
		} else if (piece.rma && progress_of(io)->region == NULL && expose(channel, io) != 0) {
			/*
			 * Memory that cannot be registered, such as beyond the limit on locked pages, is
			 * copied.
			 */
			progress_of(io)->inline_only = true;
			if (progress_of(io)->lost != NULL) {
				drop_lost_pieces(channel, io);
				piece_renew_request_id(io);
			}
			if (io->op == OP_APPEND) {
				/* One that cannot have taken effect is made again in two steps. */
				piece_fail(list_take(&channel->waiting),
					   progress_of(io)->resent ? -ENOMEM : -EMSGSIZE);
				finish(channel, io);
			}
		} else if (!send_piece(channel, &piece)) {
			break;
		}
	}
	connections_flush(channel);
}

void
channel_submit(struct channel *channel, struct bbio_io *io)
{
	/*
	 * A connection may have closed just after the last reply, and the channel have noted an outage that
	 * no call waited out. This call must not take that for its own, and give up at its first failure.
	 */
	if (channel->outstanding++ == 0) {
		channel->outage.since_ns = 0;
	}
	make_wait(channel, io);
}

/*
 * A request may wait its turn for any time, so the target is asked whether it is still there. No more than a
 * slice of the time between two polls counts as silence, in case the process was stopped or busy.
 */
static void
mind_silence(struct channel *channel, uint64_t unpolled_ns)
{
	channel->silent_ns += bb_min(unpolled_ns, WAIT_SLICE_NS);
	if (channel->silent_ns < WAIT_SLICE_NS) {
		return;
	}
	if (channel->silent_ns >= outage_patience_ns(channel->target, &channel->outage)) {
		channel->failure = -ETIMEDOUT;
	}
	/* The fabric may go on retrying a dead connection for minutes. The control socket does not. */
	if (channel->silent_ns - channel->tested_ns >= BB_NS_PER_SEC) {
		channel->tested_ns = channel->silent_ns;
		if (!session_may_live(channel->target, channel->generation)) {
			channel->failure = -ETIMEDOUT;
		}
	}
	for (unsigned i = 0; i < channel->connection_count && !channel->pinged; i++) {
		struct connection *connection = &channel->connections[i];
		struct bb_request *ping = connection_reserve(connection, sizeof(*ping));

		if (ping != NULL) {
			*ping = (struct bb_request){
				.length = sizeof(*ping), .op = BB_OP_PING, .tag = PING_TAG};
			connection->message_bytes += sizeof(*ping);
			channel->pinged = true;
			connections_flush(channel);
		}
	}
}

static uint64_t
slice_ns(const struct channel *channel)
{
	for (unsigned i = 0; i < channel->connection_count; i++) {
		if (channel->connections[i].conn != NULL && !channel->connections[i].connected) {
			return CONNECTING_SLICE_NS;
		}
	}
	return WAIT_SLICE_NS;
}

int
channel_poll(struct channel *channel, uint64_t now_ns)
{
	int events = channel->domain != NULL ? channel->fabric->poll(channel->domain) : 0;

	if (events == 0 && channel->domain != NULL && channel->polled_ns != 0) {
		mind_silence(channel, now_ns - channel->polled_ns);
	}
	if (channel->waiting.first != NULL || channel->resting.first != NULL || channel->failure != 0) {
		channel_flush(channel);
	}
	channel->polled_ns = channel->outstanding > 0 ? now_ns : 0;
	return events;
}

uint64_t
channel_prepare_wait(struct channel *channel, uint64_t now_ns, int *fd)
{
	uint64_t until_ns = channel->resting.first != NULL ? channel->wake_ns : UINT64_MAX;

	if (channel->domain != NULL) {
		*fd = channel->fabric->prepare_wait(channel->domain);
		until_ns = bb_min(until_ns, *fd >= 0 ? now_ns + slice_ns(channel) : 0);
	} else {
		*fd = -1;
		until_ns = bb_min(until_ns,
				  channel->waiting.first != NULL ? channel->outage.retry_ns : UINT64_MAX);
	}
	return until_ns - bb_min(until_ns, now_ns);
}
