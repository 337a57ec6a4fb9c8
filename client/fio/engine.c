/*
 * The data path. By default fio takes one completion, submits one request and commits, which would put each
 * request in a message of its own. So the engine reaps all that is finished, gives it to fio at fio's pace,
 * and lets small requests gather meanwhile. It never holds a request while it waits.
 */
#include "engine.h"

#include <sys/mman.h>

#include "util/util.h"

/* With this much to send, sharing a message saves less than the wait costs. */
#define GATHER_BYTES (128 * BB_KIB)

#define HUGE_PAGE_BYTES (2 * BB_MIB)
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* Linux 6.1 */
#endif

static int
job_init(struct thread_data *td)
{
	struct engine_job *job = calloc(1, sizeof(*job));
	struct bbio_message told;

	td->io_ops_data = job;
	if (job == NULL || (job->reaped = calloc(td->o.iodepth, sizeof(*job->reaped))) == NULL) {
		return ENOMEM;
	}
	if (td_trim(td) || td->o.trim_percentage != 0) {
		log_err("bbio: files in the burst buffer cannot be trimmed; choose another rw=\n");
		return EOPNOTSUPP;
	}
	/* fio would call fsync() on a descriptor, which these files do not have. */
	job->fsync_on_close = td->o.fsync_on_close && td_write(td);
	td->o.fsync_on_close = 0;
	if (engine_connect(td, &job->client) != 0) {
		return 1;
	}
	/* Such as that the job got a smaller floor than it asked for. */
	if (bbio_last_message(job->client.bbio, &told)) {
		log_err("bbio: %s\n", told.text);
	}
	return -bbio_queue_create(job->client.bbio, &job->queue);
}

/* As SPDK's own tools have. The checksum and the fabric each go through the buffers, which fio has filled. */
static int
ask_for_huge_pages(struct thread_data *td)
{
	uintptr_t start = bb_round_up((uintptr_t)td->orig_buffer, HUGE_PAGE_BYTES);
	uintptr_t end = bb_round_down((uintptr_t)td->orig_buffer + td->orig_buffer_size, HUGE_PAGE_BYTES);
	char *first = td->orig_buffer + (start - (uintptr_t)td->orig_buffer);

	if (start < end && madvise(first, end - start, MADV_HUGEPAGE) == 0) {
		madvise(first, end - start, MADV_COLLAPSE);
	}
	return 0;
}

static void
drop_queue(struct engine_job *job)
{
	if (job != NULL && job->queue != NULL) {
		bbio_queue_destroy(job->queue);
		job->queue = NULL;
	}
}

static void
job_cleanup(struct thread_data *td)
{
	struct engine_job *job = td->io_ops_data;

	if (job != NULL) {
		drop_queue(job);
		engine_disconnect(&job->client);
		free(job->reaped);
		free(job);
	}
}

static int
io_init(struct thread_data *td, struct io_u *io_u)
{
	struct bbio_io *io = calloc(1, sizeof(*io));

	(void)td;
	if (io == NULL) {
		return ENOMEM;
	}
	io->user = io_u;
	io_u->engine_data = io;
	return 0;
}

static void
io_free(struct thread_data *td, struct io_u *io_u)
{
	/* After an error the queue may still own some, and fio frees them before it calls cleanup. */
	drop_queue(td->io_ops_data);
	free(io_u->engine_data);
	io_u->engine_data = NULL;
}

static enum fio_q_status
queue(struct thread_data *td, struct io_u *io_u)
{
	struct engine_job *job = td->io_ops_data;
	struct bbio_io *io = io_u->engine_data;

	if (io_u->ddir == DDIR_READ || io_u->ddir == DDIR_WRITE) {
		io->op = io_u->ddir == DDIR_READ ? BBIO_READ : BBIO_WRITE;
		io->buffer = io_u->xfer_buf;
		io->size = io_u->xfer_buflen;
		io->offset = (off_t)io_u->offset;
	} else if (ddir_sync(io_u->ddir)) {
		*io = (struct bbio_io){.op = BBIO_FSYNC, .user = io_u};
	} else {
		io_u->error = EOPNOTSUPP;
		return FIO_Q_COMPLETED;
	}
	io->file = *(const struct bbio_file *)FILE_ENG_DATA(io_u->file);
	bbio_submit(job->queue, io);
	job->unsent++;
	job->unsent_bytes += io->size;
	return FIO_Q_QUEUED;
}

static void
mark_sent(struct thread_data *td, struct engine_job *job)
{
	if (job->unsent > 0) {
		io_u_mark_submit(td, job->unsent);
	}
	job->unsent = 0;
	job->unsent_bytes = 0;
}

static int
commit(struct thread_data *td)
{
	struct engine_job *job = td->io_ops_data;
	bool gathering = job->given < job->ready && job->unsent_bytes < GATHER_BYTES;

	if (job->unsent > 0 && !gathering) {
		bbio_flush(job->queue);
		mark_sent(td, job);
	}
	return 0;
}

static int
getevents(struct thread_data *td, unsigned min, unsigned max, const struct timespec *timeout)
{
	struct engine_job *job = td->io_ops_data;
	unsigned held = job->ready - job->given;

	if (held == 0 || held < min) {
		int64_t timeout_ns =
			timeout == NULL ? -1 : timeout->tv_sec * (int64_t)BB_NS_PER_SEC + timeout->tv_nsec;
		int count;

		memmove(job->reaped, job->reaped + job->given, held * sizeof(*job->reaped));
		job->given = 0;
		job->ready = held;
		count = bbio_reap(job->queue, job->reaped + held, (int)(min - held),
				  (int)(td->o.iodepth - held), timeout_ns);
		mark_sent(td, job);
		if (count < 0) {
			return count;
		}
		job->ready += (unsigned)count;
	}
	job->first_event = job->given;
	job->given = bb_min(job->ready, job->given + max);
	return (int)(job->given - job->first_event);
}

static void
report_shortfall(struct thread_data *td, struct io_u *io_u, const struct bbio_io *io)
{
	if (io->result < 0) {
		io_u->error = (unsigned)-io->result;
	} else if (io->error != 0) {
		/* fio counts nothing of a request that fails, but this much did move. */
		td->io_bytes[io_u->ddir] += (uint64_t)io->result;
		io_u->error = (unsigned)-io->error;
	} else if (io->result == 0) {
		io_u->error = ENODATA; /* a read at the end of the file, which fio would take for a success */
	} else {
		io_u->resid = io->size - (size_t)io->result;
	}
}

static struct io_u *
event(struct thread_data *td, int index)
{
	struct engine_job *job = td->io_ops_data;
	const struct bbio_io *io = job->reaped[job->first_event + (unsigned)index];

	if (io->result != (ssize_t)io->size) {
		report_shortfall(td, io->user, io);
	}
	return io->user;
}

static char *
error_details(struct thread_data *td, struct io_u *io_u)
{
	struct engine_job *job = td->io_ops_data;
	struct bbio_message why;

	return io_u->error == EIO && bbio_last_message(job->client.bbio, &why) ? strdup(why.text) : NULL;
}

/* The client has no cache, and without this fio would go looking for a local one. */
static int
invalidate(struct thread_data *td, struct fio_file *f)
{
	(void)td;
	(void)f;
	return 0;
}

__attribute__((visibility("default"))) struct ioengine_ops ioengine = {
	.name = "bbio",
	.version = FIO_IOOPS_VERSION,
	.flags = FIO_DISKLESSIO | FIO_NODISKUTIL | FIO_NO_OFFLOAD,
	.options = engine_option_table,
	.option_struct_size = sizeof(struct engine_options),
	.setup = engine_find_sizes,
	.prepopulate_file = engine_lay_out,
	.init = job_init,
	.io_u_init = io_init,
	.post_init = ask_for_huge_pages,
	.open_file = engine_open_file,
	.invalidate = invalidate,
	.queue = queue,
	.commit = commit,
	.getevents = getevents,
	.event = event,
	.errdetails = error_details,
	.close_file = engine_close_file,
	.unlink_file = engine_unlink_file,
	.io_u_free = io_free,
	.cleanup = job_cleanup,
};
