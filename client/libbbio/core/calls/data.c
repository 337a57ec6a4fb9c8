/* Reading, writing, seeking and resizing. */
#include "core/calls/compose.h"
#include "core/request/piece.h"

#define IO_BYTES_MAX 0x7ffff000 /* as in Linux */

static struct bbio_io
io_for(enum bbio_op op, const struct bbio_file *file, const void *buffer, size_t size, off_t offset)
{
	return (struct bbio_io){.op = op,
				.file = *file,
				.buffer = (void *)buffer,
				.size = bb_min(size, IO_BYTES_MAX),
				.offset = offset};
}

static ssize_t
transfer(struct bbio *client, struct bbio_io *io)
{
	if (io->offset < 0 || io->size > (uint64_t)(INT64_MAX - io->offset)) {
		return -EINVAL;
	}
	send_io(client, io);
	return io->result;
}

ssize_t
bbio_pread(struct bbio *client, const struct bbio_file *file, void *buffer, size_t size, off_t offset)
{
	struct bbio_io io = io_for(BBIO_READ, file, buffer, size, offset);

	return transfer(client, &io);
}

/*
 * The pieces of a write go side by side, so some may have been written beyond one that failed. Their growth
 * of the file is taken back, but not a gap before the write, which others may have filled. A striped file
 * grows only by what is counted.
 */
static void
take_back_growth(struct bbio *client, struct bbio_io *io)
{
	const struct progress *progress = progress_of(io);
	uint64_t size =
		bb_max(progress->size_before, (uint64_t)(io->offset + (io->result > 0 ? io->result : 0)));
	struct call call = {.request = {.op = BB_OP_RETRACT, .offset = size, .size = progress->written_end},
			    .request_id = progress->request_id};

	if (progress->written_end > size) {
		call_run_on(client, &call, &io->file);
	}
}

ssize_t
bbio_pwrite(struct bbio *client, const struct bbio_file *file, const void *buffer, size_t size, off_t offset)
{
	struct bbio_io io = io_for(BBIO_WRITE, file, buffer, size, offset);
	ssize_t result = transfer(client, &io);

	if (io.error != 0) {
		take_back_growth(client, &io);
	}
	return result;
}

/*
 * Returns false if the append is too long for one request, or the file's end is not at its home. A file that
 * has a layout keeps it, so its home is asked only once.
 */
static bool
append_at_once(struct bbio *client, struct bbio_io *io)
{
	_Atomic uint64_t *striped = &client->striped_inos[io->file.ino % STRIPED_FILES_MAX];

	/* Every target takes this much in one piece. */
	if (io->size > BB_INLINE_READ_MAX || *striped == io->file.ino) {
		return false;
	}
	send_io(client, io);
	if (io->error == -BB_EELSEWHERE) {
		*striped = io->file.ino;
	}
	return io->error != -EMSGSIZE && io->error != -BB_EELSEWHERE && io->error != -BB_EREFERRED;
}

/*
 * Sets the append's place aside, and writes there. Under the request id of a first try that may have taken
 * effect at a home that has since left, it gets that try's place.
 */
static void
append_in_two_steps(struct bbio *client, struct bbio_io *io)
{
	struct call call = {.request = {.op = BB_OP_RESERVE, .size = io->size},
			    .request_id = progress_of(io)->request_id};

	io->result = call_run_on(client, &call, &io->file);
	if (io->result == 0) {
		io->op = BBIO_WRITE;
		io->offset = (off_t)call.reply.value;
		send_io(client, io);
	}
}

ssize_t
bbio_append(struct bbio *client, const struct bbio_file *file, const void *buffer, size_t size, off_t *offset)
{
	struct bbio_io io = io_for(OP_APPEND, file, buffer, size, 0);

	if (!append_at_once(client, &io)) {
		append_in_two_steps(client, &io);
	}
	*offset = io.offset;
	return io.result;
}

int
bbio_fsync(struct bbio *client, const struct bbio_file *file)
{
	struct bbio_io io = io_for(BBIO_FSYNC, file, NULL, 0, 0);

	return (int)transfer(client, &io);
}

off_t
bbio_seek(struct bbio *client, const struct bbio_file *file, off_t offset, int whence)
{
	struct call call = {
		.request = {.op = BB_OP_SEEK, .offset = (uint64_t)offset, .arg.flags = (uint32_t)whence}};

	int rc = offset < 0 ? -ENXIO : call_run_on(client, &call, file);

	return rc == -BB_EELSEWHERE ? stripes_seek(client, file, offset, whence) : call_value_or(&call, rc);
}

int
bbio_truncate(struct bbio *client, const struct bbio_at *at, off_t size)
{
	struct call call = {.request = {.op = BB_OP_TRUNCATE, .offset = (uint64_t)size}};

	return size < 0 ? -EINVAL : call_run_at(client, &call, at);
}

int
bbio_allocate(struct bbio *client, const struct bbio_file *file, off_t size)
{
	struct call call = {.request = {.op = BB_OP_ALLOCATE, .offset = (uint64_t)size}};

	return size < 0 ? -EINVAL : call_run_on(client, &call, file);
}
