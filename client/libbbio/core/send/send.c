#include "core/send/send.h"

#include "core/queue/queue.h"
#include "core/request/outage.h"
#include "core/request/piece.h"
#include "core/session/session.h"
#include "core/stripes/stripes.h"
#include "core/sys.h"

/* Loading the fabric costs as much as this many calls gain by it, so a short command never does. */
#define CONTROL_CALLS_MAX 200

/* ---- Over the control sockets ---- */

/* Sends one piece, if there is one left. Returns whether there was, or why the target could not be used. */
static int
exchange_piece(struct target *target, struct bbio_io *io, uint64_t patience_ns)
{
	const struct bb_reply *reply;
	struct piece piece;

	if (!piece_next(io, 0, &piece)) {
		return 0;
	}
	control_lock(target);

	int rc = session_ensure(target, patience_ns);

	if (rc == 0) {
		piece_encode(&piece, 0, control_request_buffer(target));
		control_request_buffer(target)->flags |= map_vouch_flag(target);
		rc = control_exchange(target, target->session.fd, patience_ns, &reply);
		if (rc == 0) {
			piece_answer(&piece, reply);
		} else {
			piece_lose(&piece);
			piece_split_again(&piece);
			rc = session_lose(target, rc);
		}
	}
	control_unlock(target);
	return rc ?: 1;
}

static void
exchange_all(struct bbio *client, struct bbio_io *io)
{
	struct target *target = members_target(client, io->file.shard);
	struct outage outage = {0};

	if (target == NULL) {
		piece_fail(io, -ENOMEM);
		return;
	}
	progress_of(io)->inline_only = true;
	for (;;) {
		uint64_t began_ns = sys_now_ns();
		int rc = exchange_piece(target, io, outage_patience_ns(target, &outage));

		if (rc > 0) {
			outage_end(target, &outage);
		} else if (rc == 0 && outage_busy(target, io)) {
			sys_sleep_until(progress_of(io)->again_ns);
		} else if (rc == 0 && piece_conclude(io)) {
			return;
		} else if (rc < 0) {
			rc = outage_note(target, &outage, rc, began_ns);
			if (rc != 0) {
				piece_fail(io, rc);
				return;
			}
			piece_resume(io);
			sys_sleep_until(outage.retry_ns);
		}
	}
}

static void
run_on_control_sockets(struct bbio *client, struct bbio_io *io)
{
	struct bbio_io part;
	struct flow flow;

	if (!flow_is_needed(io)) {
		piece_begin(client, io);
		exchange_all(client, io);
		return;
	}
	flow_start(&flow, client, NULL, io);
	while (flow_next(&flow, &part) == FLOW_SEND) {
		exchange_all(client, &part);
		flow_answer(&flow, &part);
	}
}

/* ---- Over the fabric ---- */

/* Returns false if every queue is in use or cannot be opened, or if there has proved to be no fabric. */
static bool
run_on_shared_queue(struct bbio *client, struct bbio_io *io)
{
	for (size_t i = 0; i < SHARED_QUEUES_MAX; i++) {
		typeof(client->shared[0]) *slot = &client->shared[i];

		if (atomic_load_explicit(&slot->taken, memory_order_relaxed) ||
		    atomic_exchange_explicit(&slot->taken, true, memory_order_acquire)) {
			continue;
		}
		int rc = slot->queue != NULL ? 0 : bbio_queue_create(client, &slot->queue);

		if (rc == 0) {
			queue_run(slot->queue, io);
		} else {
			piece_fail(io, rc);
		}
		/* What may have taken effect is not done again under another request id. */
		bool starved = io->error == -EMFILE &&
			       (io->op == BBIO_READ || io->op == BBIO_WRITE || !progress_of(io)->resent);

		if (starved) {
			bbio_queue_destroy(slot->queue);
			slot->queue = NULL;
		}
		atomic_store_explicit(&slot->taken, false, memory_order_release);
		return io->error == 0 || !(starved || client->lacks_fabric);
	}
	return false;
}

static bool
prefers_fabric(struct bbio *client, const struct bbio_io *io)
{
	if (atomic_load_explicit(&client->lacks_fabric, memory_order_relaxed)) {
		return false;
	}
	if (io->op != OP_CALL && io->op != BBIO_FSYNC) {
		if (atomic_load_explicit(&client->control_calls, memory_order_relaxed) < CONTROL_CALLS_MAX) {
			client->control_calls = CONTROL_CALLS_MAX;
		}
		return true;
	}
	return atomic_load_explicit(&client->control_calls, memory_order_relaxed) >= CONTROL_CALLS_MAX ||
	       ++client->control_calls >= CONTROL_CALLS_MAX;
}

/* Returns false if it has to go over the control sockets. */
static bool
run_on_fabric(struct bbio *client, struct bbio_io *io)
{
	if (!prefers_fabric(client, io) ||
	    (bbio_hooks->enter_fabric != NULL && !bbio_hooks->enter_fabric())) {
		return false;
	}
	bool ran = run_on_shared_queue(client, io);

	if (bbio_hooks->leave_fabric != NULL) {
		bbio_hooks->leave_fabric();
	}
	return ran;
}

/* ---- The choice ---- */

void
send_io(struct bbio *client, struct bbio_io *io)
{
	if (run_on_fabric(client, io)) {
		return;
	}
	if (io->op == OP_APPEND && io->size > BB_INLINE_WRITE_MAX) {
		piece_fail(io, -EMSGSIZE);
	} else {
		run_on_control_sockets(client, io);
	}
}

int
send_call(struct bbio *client, uint32_t shard, struct call *call)
{
	struct bbio_io io = {.op = OP_CALL, .file.shard = shard, .user = call};
	struct target *target = call->request.op == BB_OP_OPEN ? members_target(client, shard) : NULL;

	if (target != NULL && !target->keeps_files) {
		target->keeps_files = true;
	}
	call->reply = (struct bb_reply){0};
	send_io(client, &io);
	/* If it is referred, the next target may have taken over what an earlier copy has done. */
	call->request.flags |= progress_of(&io)->resent ? BB_FLAG_RESENT : 0;
	return io.error;
}
