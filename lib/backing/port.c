/*
 * A reactor's way to the backing directory.
 *
 * Every transfer is marked for the kernel's own workers, since even an attempt can sleep on a file system's
 * lock. It runs with a personality: ids that were registered with the ring. So a user's first transfer goes
 * to the pool, whose thread has those ids and registers them.
 */
#include <errno.h>
#include <stdlib.h>

#include "backing/internal.h"
#include "util/util.h"

#define RING_DEPTH 256
#define PERSONALITIES_MAX 1024 /* further users' data goes through the pool */

struct personality {
	struct backing_job job;
	struct backing_port *port;
	int ring_fd;
	int id; /* 0 until it is registered, and if it cannot be */
};

struct backing_port {
	struct backing_tray *tray;
	struct io_uring uring;
	bool has_uring;
	unsigned load;
	unsigned in_kernel;
	unsigned registering;
	struct backing_job *waiting; /* for room in the ring */
	struct backing_job **waiting_end;
	unsigned personality_count;
	struct personality personalities[PERSONALITIES_MAX];
};

int
backing_port_create(struct backing_pool *pool, int wake_fd, struct backing_port **result)
{
	struct backing_port *port = calloc(1, sizeof(*port));

	if (port == NULL || (port->tray = backing_tray_create(pool, wake_fd)) == NULL) {
		free(port);
		return -ENOMEM;
	}
	port->waiting_end = &port->waiting;
	port->has_uring = io_uring_queue_init(RING_DEPTH, &port->uring, 0) == 0;
	if (port->has_uring) {
		io_uring_register_iowq_aff(&port->uring, sizeof(cpu_set_t), backing_pool_cores(pool));
	}
	if (port->has_uring && wake_fd >= 0) {
		io_uring_register_eventfd(&port->uring, wake_fd);
	}
	*result = port;
	return 0;
}

bool
backing_port_destroy(struct backing_port *port)
{
	bool idle = port->load == 0;

	backing_tray_close(port->tray);
	/* A thread of the pool may yet use the ring. */
	if (port->registering > 0) {
		return idle;
	}
	if (port->has_uring) {
		io_uring_queue_exit(&port->uring);
	}
	free(port);
	return idle;
}

unsigned
backing_port_load(const struct backing_port *port)
{
	return port->load;
}

void
backing_submit(struct backing_port *port, struct backing_job *job)
{
	port->load++;
	backing_tray_submit(port->tray, job);
}

/* ---- Personalities ---- */

static int
register_ids(struct backing_job *job)
{
	return io_uring_register(BB_CONTAINER_OF(job, struct personality, job)->ring_fd,
				 IORING_REGISTER_PERSONALITY, NULL, 0);
}

static void
on_registered(struct backing_job *job, int result)
{
	struct personality *personality = BB_CONTAINER_OF(job, struct personality, job);

	personality->id = result > 0 ? result : 0;
	personality->port->registering--;
}

/* Access was decided at the open, so the other groups do not matter. */
static int
find_personality(struct backing_port *port, const struct backing_user *user)
{
	struct personality *personality = port->personalities;

	for (unsigned i = 0; i < port->personality_count; i++, personality++) {
		if (personality->job.user.uid == user->uid && personality->job.user.gid == user->gid) {
			return personality->id;
		}
	}
	if (port->has_uring && port->personality_count < PERSONALITIES_MAX) {
		*personality = (struct personality){
			.job = {.user = {user->uid, user->gid, 0, NULL},
				.run = register_ids,
				.done = on_registered},
			.port = port,
			.ring_fd = port->uring.ring_fd,
		};
		port->personality_count++;
		port->registering++;
		backing_tray_submit(port->tray, &personality->job);
	}
	return 0;
}

/* ---- Transfers ---- */

static int
run_plainly(struct backing_job *job)
{
	ssize_t result = backing_io_run(BB_CONTAINER_OF(job, struct backing_io, job));

	return result < 0 ? (int)result : 0;
}

static void
on_run_plainly(struct backing_job *job, int result)
{
	struct backing_io *io = BB_CONTAINER_OF(job, struct backing_io, job);

	io->done(io, result < 0 ? result : (ssize_t)io->moved_bytes);
}

static void
wait_for_ring(struct backing_port *port, struct backing_io *io)
{
	io->job.next = NULL;
	*port->waiting_end = &io->job;
	port->waiting_end = &io->job.next;
}

void
backing_transfer(struct backing_port *port, struct backing_io *io)
{
	io->moved_bytes = 0;
	io->job = (struct backing_job){.user = io->user,
				       .run = run_plainly,
				       .done = on_run_plainly,
				       .result = find_personality(port, &io->user)};
	if (io->job.result == 0) {
		backing_submit(port, &io->job);
	} else {
		port->load++;
		wait_for_ring(port, io);
	}
}

static int
fill_ring(struct backing_port *port)
{
	int count = 0;

	for (; port->waiting != NULL && port->in_kernel < RING_DEPTH; port->in_kernel++, count++) {
		struct backing_job *job = port->waiting;
		struct io_uring_sqe *sqe = io_uring_get_sqe(&port->uring);

		port->waiting = job->next;
		backing_io_prepare(BB_CONTAINER_OF(job, struct backing_io, job), sqe);
		sqe->flags |= IOSQE_ASYNC;
		sqe->personality = (uint16_t)job->result;
	}
	port->waiting_end = port->waiting != NULL ? port->waiting_end : &port->waiting;
	if (io_uring_sq_ready(&port->uring) > 0) {
		io_uring_submit(&port->uring);
	}
	return count;
}

static int
reap_ring(struct backing_port *port)
{
	int count = 0;

	for (struct io_uring_cqe *cqe; port->in_kernel > 0 && io_uring_peek_cqe(&port->uring, &cqe) == 0;
	     count++) {
		struct backing_io *io = io_uring_cqe_get_data(cqe);
		ssize_t result = cqe->res;

		io_uring_cqe_seen(&port->uring, cqe);
		port->in_kernel--;
		if (backing_io_needs_plain_call(io, result)) {
			backing_tray_submit(port->tray, &io->job);
		} else if (backing_io_advance(io, &result)) {
			port->load--;
			io->done(io, result);
		} else {
			wait_for_ring(port, io);
		}
	}
	return count;
}

int
backing_poll(struct backing_port *port)
{
	struct backing_job *next;
	int count = 0;

	for (struct backing_job *job = backing_tray_take(port->tray); job != NULL; job = next, count++) {
		next = job->next;
		port->load -= job->done != on_registered;
		job->done(job, job->result);
	}
	if (port->has_uring) {
		count += reap_ring(port);
		count += fill_ring(port);
	}
	return count;
}
