#include "forward/transfers.h"

#include "forward/visit.h"
#include "legacy.h"
#include "rpc/conn.h"
#include "rpc/session.h"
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

struct transfer_counters g_transfer_counters;

static struct order order;
static struct bb_pool transfer_pool;

void
transfers_init(void)
{
	order_init(&order);
	bb_pool_init(&transfer_pool, sizeof(struct transfer));
}

unsigned
transfers_waiting(void)
{
	return order.waiting_count;
}

bool
forward_is_alone(struct forward *context_, const struct fairshare_job *job, uint64_t now_ns)
{
	static const struct fairshare_job *_Atomic latest;
	static _Atomic uint64_t shared_until_ns;

	if (latest != job && atomic_exchange(&latest, job) != NULL) {
		shared_until_ns = now_ns + SHARED_FOR_NS;
	}
	return now_ns >= shared_until_ns;
}

static struct visit *
visit_of(struct order_item *item)
{
	return BB_CONTAINER_OF(item, struct visit, item);
}

static void
take_settings(void)
{
	order.kind = g_transfer_settings.order;
	order.window_ns = g_transfer_settings.window_us * BB_NS_PER_US;
}

int
forward_begin_transfer(struct visit *visit)
{
	const struct bb_request *wire = visit->wire;
	const struct order_key key = {visit->request->conn->job, wire->file.ino, visit->job.user.uid,
				      wire->op == BB_OP_WRITE};

	if (wire->offset > INT64_MAX - wire->size) {
		return -EINVAL;
	}
	take_settings();
	visit->item = (struct order_item){.offset = wire->offset, .size = (uint32_t)wire->size};
	g_transfer_counters.requests[key.writes]++;
	return order_add(&order, &visit->item, &key, g_target.env->now_ns) ?: VISIT_TAKEN;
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
	struct visit *visit = visit_of(item);
	struct request *request = visit->request;

	if (request->wire.op == BB_OP_READ) {
		describe_read(request, size);
	} else {
		request->moved_bytes = (uint32_t)size;
		request->reply.value = item->offset;
	}
	order_done(&order, item, g_target.env->now_ns);
	visit_end(visit, status);
}

static void start(struct order_item *const *items, unsigned count, bool may_be_direct);

static void
on_moved(struct backing_io *io, ssize_t result)
{
	struct transfer *transfer = BB_CONTAINER_OF(io, struct transfer, io);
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
	g_transfer_counters.under_way--;
	bb_pool_put(&transfer_pool, transfer);
}

static void
submit(struct order_item *const *items, unsigned count, bool may_be_direct)
{
	struct transfer *transfer = bb_pool_get(&transfer_pool);
	const struct visit *first = visit_of(items[0]);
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
		char *bytes = visit_of(items[i])->result;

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
	g_transfer_counters.backing_calls[writes]++;
	g_transfer_counters.under_way++;
	backing_transfer(forward_port(), &transfer->io);
}

/* A session that has ended has lost its locks, so what it asked for must not reach the file now. */
static void
start(struct order_item *const *items, unsigned count, bool may_be_direct)
{
	for (unsigned first = 0, i = 0; i <= count; i++) {
		if (i < count && !visit_of(items[i])->session->ended) {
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
transfers_poll(uint64_t now_ns)
{
	struct order_item *run[ORDER_RUN_ITEMS_MAX];
	int started = 0;

	for (unsigned count;
	     order.waiting_count > 0 && g_transfer_counters.under_way < g_transfer_settings.dispatchers &&
	     (count = order_take(&order, run, now_ns)) > 0;
	     started++) {
		start(run, count, true);
	}
	return started;
}
