/* A client's life, the choice of a way for each synchronous operation, and the wait for a target that is
 * away. */
#include "core/client.h"
#include "core/queue.h"
#include "core/sys.h"

#define RETRY_MIN_NS (2 * BB_NS_PER_MS)
#define RETRY_MAX_NS (250 * BB_NS_PER_MS)
#define TELL_AFTER_NS (2 * BB_NS_PER_SEC)
#define PATIENCE_MIN_NS BB_NS_PER_SEC

/* Loading the fabric costs as much as this many calls gain by it, so a short command never does. */
#define CONTROL_CALLS_MAX 200

static const struct bbio_hooks no_hooks;
const struct bbio_hooks *bbio_hooks = &no_hooks;

void
bbio_set_hooks(const struct bbio_hooks *hooks)
{
	bbio_hooks = hooks;
}

void
client_seed_tokens(struct bbio *client)
{
	uint64_t seed = sys_now_ns() * (uint64_t)SYS(getpid, 0);

	SYS(getrandom, &seed, sizeof(seed), 0);
	client->next_token = seed >> 1 | 1; /* never counts round to 0, which is no token */
}

struct bbio *
bbio_create(const struct bbio_options *options)
{
	struct bbio *client = sys_alloc(sizeof(*client) + control_buffer_bytes);

	if (client != NULL) {
		client->options = *options;
		client->lease.fd = -1;
		client_seed_tokens(client);
	}
	return client;
}

void
bbio_close_idle_queues(struct bbio *client)
{
	for (size_t i = 0; i < SHARED_QUEUES_MAX; i++) {
		if (!atomic_exchange(&client->shared[i].taken, true)) {
			bbio_queue_destroy(client->shared[i].queue);
			client->shared[i].queue = NULL;
			client->shared[i].taken = false;
		}
	}
}

void
bbio_destroy(struct bbio *client)
{
	if (client != NULL) {
		bbio_close_idle_queues(client);
		lease_close(client);
		SYS(munmap, client, sizeof(*client) + control_buffer_bytes);
	}
}

bool
bbio_last_message(struct bbio *client, struct bbio_message *message)
{
	control_lock(client);
	memcpy(message->text, client->message.text, sizeof(message->text));
	control_unlock(client);
	return message->text[0] != '\0';
}

int
client_complain(struct bbio *client, int status, const struct bb_error *why)
{
	control_lock(client);
	client->message = *why;
	control_unlock(client);
	return status;
}

uint64_t
outage_patience_ns(const struct bbio *client, const struct outage *outage)
{
	uint64_t now_ns = sys_now_ns();
	uint64_t spent_ns = outage->since_ns != 0 ? now_ns - outage->since_ns : 0;

	if (now_ns < client->hopeless_until_ns || spent_ns > client->options.timeout_ns) {
		return PATIENCE_MIN_NS;
	}
	return bb_max(client->options.timeout_ns - spent_ns, PATIENCE_MIN_NS);
}

int
outage_note(struct bbio *client, struct outage *outage, int status, uint64_t began_ns)
{
	uint64_t now_ns = sys_now_ns();
	bool first = outage->since_ns == 0;
	struct bbio_message message;

	outage->since_ns = first ? began_ns : outage->since_ns;

	uint64_t spent_ns = now_ns - outage->since_ns;

	/* Every call gets a second attempt, because the first may only have found that an old connection is
	 * gone. */
	if (status == -EAGAIN && !first &&
	    (spent_ns >= client->options.timeout_ns || now_ns < client->hopeless_until_ns)) {
		if (now_ns >= client->hopeless_until_ns) {
			client->hopeless_until_ns = now_ns + client->options.timeout_ns;
		}
		status = -EIO;
	}
	if ((status != -EAGAIN || spent_ns >= TELL_AFTER_NS) && !outage->told && bbio_hooks->tell != NULL &&
	    bbio_last_message(client, &message)) {
		outage->told = true;
		bbio_hooks->tell(message.text);
	}
	outage->retry_ns = first ? now_ns : now_ns + bb_min(bb_max(spent_ns / 4, RETRY_MIN_NS), RETRY_MAX_NS);
	return status == -EAGAIN ? 0 : status;
}

void
outage_end(struct bbio *client, struct outage *outage)
{
	if (outage->since_ns != 0 ||
	    atomic_load_explicit(&client->hopeless_until_ns, memory_order_relaxed) != 0) {
		*outage = (struct outage){0};
		client->hopeless_until_ns = 0;
	}
}

/* Sends one piece, if there is one left. Returns whether there was, or why the target could not be used. */
static int
exchange_piece(struct bbio *client, struct bbio_io *io, uint64_t patience_ns)
{
	const struct bb_reply *reply;
	struct piece piece;

	if (!piece_next(io, 0, &piece)) {
		return 0;
	}
	control_lock(client);

	int rc = lease_ensure(client, patience_ns);

	if (rc == 0) {
		piece_encode(&piece, 0, control_request_buffer(client));
		rc = control_exchange(client, client->lease.fd, patience_ns, &reply);
		if (rc == 0) {
			piece_answer(&piece, reply);
		} else {
			rc = lease_lose(client, rc);
		}
	}
	control_unlock(client);
	return rc ?: 1;
}

static void
run_on_control_socket(struct bbio *client, struct bbio_io *io)
{
	struct outage outage = {0};

	piece_begin(client, io);
	progress_of(io)->inline_only = true;
	for (;;) {
		uint64_t began_ns = sys_now_ns();
		int rc = exchange_piece(client, io, outage_patience_ns(client, &outage));

		if (rc > 0) {
			outage_end(client, &outage);
		} else if (rc == 0 && piece_conclude(io)) {
			return;
		} else if (rc < 0) {
			rc = outage_note(client, &outage, rc, began_ns);
			if (rc != 0) {
				piece_fail(io, rc);
				return;
			}
			piece_rewind(io);
			sys_poll(NULL, 0, outage.retry_ns - bb_min(outage.retry_ns, sys_now_ns()), NULL);
		}
	}
}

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
		if ((slot->queue == NULL || slot->queue->domain == NULL) && !lanes_can_open(i)) {
			atomic_store_explicit(&slot->taken, false, memory_order_release);
			return false;
		}
		int rc = slot->queue != NULL ? 0 : bbio_queue_create(client, &slot->queue);

		if (rc == 0) {
			queue_run(slot->queue, io);
		} else {
			piece_fail(io, rc);
		}
		atomic_store_explicit(&slot->taken, false, memory_order_release);
		return io->error == 0 || !client->lacks_fabric;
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

/* An append too long for one request sets its place aside first. */
static void
append_in_pieces(struct bbio *client, struct bbio_io *io)
{
	struct call call = {.request = {.op = BB_OP_RESERVE, .size = io->size}};
	struct bbio_io reservation = {.op = OP_CALL, .user = &call};

	memcpy(&call.request.file, &io->file, sizeof(io->file));
	client_run(client, &reservation);
	if (reservation.error != 0) {
		piece_fail(io, reservation.error);
		return;
	}
	io->op = BBIO_WRITE;
	io->offset = (off_t)call.reply.value;
	client_run(client, io);
}

void
client_run(struct bbio *client, struct bbio_io *io)
{
	/* Every target takes this much in one piece. */
	if (io->op == OP_APPEND && io->size > BB_INLINE_READ_MAX) {
		append_in_pieces(client, io);
		return;
	}
	if (prefers_fabric(client, io) && (bbio_hooks->enter_fabric == NULL || bbio_hooks->enter_fabric())) {
		bool ran = run_on_shared_queue(client, io);

		if (bbio_hooks->leave_fabric != NULL) {
			bbio_hooks->leave_fabric();
		}
		if (ran) {
			return;
		}
	}
	if (io->op == OP_APPEND && io->size > BB_INLINE_WRITE_MAX) {
		append_in_pieces(client, io);
	} else {
		run_on_control_socket(client, io);
	}
}
