#include "forward/transfers.h"

#include "forward/call.h"
#include "util/util.h"

#define SHARED_FOR_NS (2 * BB_NS_PER_SEC)

/* One call on the backing file system, for one request or for a run of neighbours. */
struct transfer {
	struct backing_io io;
	bool plain; /* one request, without O_DIRECT */
	unsigned count;
	struct order_item *items[ORDER_RUN_ITEMS_MAX];
	struct iovec parts[ORDER_RUN_ITEMS_MAX];
};

void
transfers_init(struct transfers *transfers)
{
	order_init(&transfers->order);
	bb_pool_init(&transfers->pool, sizeof(struct transfer));
}

void
transfers_fini(struct transfers *transfers)
{
	assert(transfers->order.waiting_count == 0 && transfers->counters.under_way == 0);
	order_fini(&transfers->order);
	bb_pool_destroy(&transfers->pool);
}

bool
forward_is_alone(struct forward *forward, const struct fairshare_job *job, uint64_t now_ns)
{
	struct transfers *transfers = &forward->transfers;

	if (transfers->latest_job != job && atomic_exchange(&transfers->latest_job, job) != NULL) {
		transfers->shared_until_ns = now_ns + SHARED_FOR_NS;
	}
	return now_ns >= transfers->shared_until_ns;
}

static struct forward_call *
call_of_item(struct order_item *item)
{
	return BB_CONTAINER_OF(item, struct forward_call, item);
}

int
forward_begin_transfer(struct forward_call *call)
{
	struct forward *forward = call->forward;
	struct transfers *transfers = &forward->transfers;
	const struct bb_request *wire = call->wire;
	const struct order_key key = {call->request->conn->job, wire->file.ino, call->job.user.uid,
				      wire->op == BB_OP_WRITE};

	if (wire->offset > INT64_MAX - wire->size) {
		return -EINVAL;
	}
	transfers->order.kind = forward->settings.order;
	transfers->order.window_ns = forward->settings.window_us * BB_NS_PER_US;
	call->item = (struct order_item){.offset = wire->offset, .size = (uint32_t)wire->size};
	transfers->counters.requests[key.writes]++;
	return order_add(&transfers->order, &call->item, &key, forward->env->now_ns) ?: OP_PENDING;
}

/* A read is handed back as the store would: in whole blocks, each with its checksum. */
static void
describe_read(struct request *request, size_t size)
{
	struct buffer *buffer = request->buffer;
	size_t end = request->wire.offset % BB_BLOCK_SIZE + size;

	buffer->io.offset = request->wire.offset;
	buffer->io.length = size;
	bb_checksum(buffer->bytes, 0, bb_round_up(end, BB_BLOCK_SIZE), buffer->crcs);
}

static void
end_item(struct order_item *item, int status, size_t size)
{
	struct forward_call *call = call_of_item(item);
	struct request *request = call->request;

	if (request->wire.op == BB_OP_READ) {
		describe_read(request, size);
	} else {
		request->moved_bytes = (uint32_t)size;
		request->reply.value = item->offset;
	}
	order_done(&call->forward->transfers.order, item, call->forward->env->now_ns);
	forward_call_end(call, status);
}

static void start(struct order_item *const *items, unsigned count, bool may_be_direct);

static void
on_moved(struct backing_io *io, ssize_t result)
{
	struct transfer *transfer = BB_CONTAINER_OF(io, struct transfer, io);
	struct forward *forward = call_of_item(transfer->items[0])->forward;
	size_t left = result > 0 ? (size_t)result : 0;

	for (unsigned i = 0; i < transfer->count; i++) {
		size_t size = bb_min(left, transfer->items[i]->size);

		left -= size;
		/* Each request gets the error that it would have had by itself, or none. */
		if (result < 0 && !transfer->plain) {
			start(&transfer->items[i], 1, false);
		} else {
			end_item(transfer->items[i], result < 0 ? (int)result : 0, size);
		}
	}
	forward->transfers.counters.under_way--;
	bb_pool_put(&forward->transfers.pool, transfer);
}

static void
submit(struct order_item *const *items, unsigned count, bool may_be_direct)
{
	const struct forward_call *first = call_of_item(items[0]);
	struct forward *forward = first->forward;
	struct transfer *transfer = bb_pool_get(&forward->transfers.pool);
	const struct descriptor *file = first->bases[0];
	bool writes = first->wire->op == BB_OP_WRITE;
	bool direct = may_be_direct && file->direct_fd >= 0;

	if (transfer == NULL) {
		for (unsigned i = 0; i < count; i++) {
			end_item(items[i], -ENOMEM, 0);
		}
		return;
	}
	for (unsigned i = 0; i < count; i++) {
		char *bytes = call_of_item(items[i])->result;

		transfer->items[i] = items[i];
		transfer->parts[i] = (struct iovec){bytes + items[i]->offset % BB_BLOCK_SIZE, items[i]->size};
		direct &= (items[i]->offset | items[i]->size) % BB_BLOCK_SIZE == 0;
	}
	transfer->count = count;
	transfer->plain = count == 1 && !direct;
	transfer->io = (struct backing_io){
		.user = first->job.user,
		.op = writes ? BACKING_WRITE : BACKING_READ,
		.fd = direct ? file->direct_fd : file->fd,
		.parts = transfer->parts,
		.part_count = count,
		.offset = items[0]->offset,
		.done = on_moved,
	};
	forward->transfers.counters.backing_calls[writes]++;
	forward->transfers.counters.under_way++;
	backing_transfer(forward->main_pool.port, &transfer->io);
}

/* A session that has ended has lost its locks, so what it asked for must not reach the file now. */
static void
start(struct order_item *const *items, unsigned count, bool may_be_direct)
{
	for (unsigned first = 0, i = 0; i <= count; i++) {
		if (i < count && !call_of_item(items[i])->session->ended) {
			continue;
		}
		if (i > first) {
			submit(items + first, i - first, may_be_direct);
		}
		if (i < count) {
			end_item(items[i], -ESHUTDOWN, 0);
		}
		first = i + 1;
	}
}

int
transfers_poll(struct forward *forward)
{
	struct transfers *transfers = &forward->transfers;
	struct order_item *run[ORDER_RUN_ITEMS_MAX];
	int started = 0;

	while (transfers->order.waiting_count > 0 &&
	       transfers->counters.under_way < forward->settings.dispatchers) {
		unsigned count = order_take(&transfers->order, run, forward->env->now_ns);

		if (count == 0) {
			break;
		}
		start(run, count, true);
		started++;
	}
	return started;
}
