/* Calls that move data between two descriptors. The first is the source, and either may be local. */
#include <errno.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "data.h"
#include "preload/hook/memory.h"

/* `offset` is NULL for the descriptor's own. */
static long
move_either(struct call *call, size_t index, struct iovec buffer, const off_t *offset)
{
	static const long CALLS[2][2] = {{SYS_read, SYS_pread64}, {SYS_write, SYS_pwrite64}};
	long fd = call_argument(call, call->type->fd[index]);

	if (call->files[index]) {
		return transfer_one(call, index, index == 0 ? READING : WRITING, buffer,
				    offset ? *offset : AT_POSITION);
	}
	return call_outside(call, &(struct trap){.number = CALLS[index][offset != NULL],
						 .args = {fd, (long)buffer.iov_base, (long)buffer.iov_len,
							  offset ? *offset : 0}});
}

static long
copy_range(struct call *call, off_t *from, off_t *to, size_t size)
{
	size_t done = 0;

	while (done < size) {
		struct iovec buffer = {call->scratch, bb_min(size - done, CALL_SCRATCH_BYTES)};
		long got = move_either(call, 0, buffer, from);
		long put = got <= 0 ? got : move_either(call, 1, (struct iovec){call->scratch, got}, to);

		if (put > 0) {
			done += put;
			*from += put;
		}
		if (put > 0 && to) {
			*to += put;
		}
		if (put != (long)buffer.iov_len) {
			return done > 0 ? (long)done : put;
		}
	}
	return (long)done;
}

static int
check_offset(off_t *offset)
{
	return !offset					      ? 0
	       : !memory_is_writable(offset, sizeof(*offset)) ? -EFAULT
	       : *offset < 0				      ? -EINVAL
							      : 0;
}

static long
position_of(const struct call *call, size_t index)
{
	return raw(SYS_lseek, call_argument(call, call->type->fd[index]), 0, SEEK_CUR);
}

static long
copy_between(struct call *call, off_t *from, off_t *to, size_t size)
{
	off_t position = position_of(call, 0);
	long copied;

	if (position < 0) {
		return position == -EBADF ? -EBADF : -EINVAL;
	}
	copied = copy_range(call, from ?: &position, to, bb_min(size, IO_BYTES_MAX));
	if (!from && copied > 0) {
		raw(SYS_lseek, call_argument(call, call->type->fd[0]), position, SEEK_SET);
	}
	return copied;
}

static bool
appends(const struct call *call, size_t index)
{
	long flags = raw(SYS_fcntl, call_argument(call, call->type->fd[index]), F_GETFL);

	return flags > 0 && flags & O_APPEND;
}

long
serve_sendfile(struct call *call)
{
	off_t *from = (off_t *)call->trap->args[2];
	int status = appends(call, 1) ? -EINVAL : check_offset(from);

	return status ?: copy_between(call, from, NULL, call->trap->args[3]);
}

long
serve_copy_file_range(struct call *call)
{
	const long *args = call->trap->args;
	off_t *from = (off_t *)args[1];
	off_t *to = (off_t *)args[3];
	size_t size = args[4];
	struct stat st;
	int status;

	if (!call->files[0] || !call->files[1]) {
		return -EXDEV;
	}
	status = (int)args[5] ? -EINVAL : appends(call, 1) ? -EBADF : check_offset(from) ?: check_offset(to);
	status = status ?: check_access(call->files[0], READING) ?: check_access(call->files[1], WRITING);
	if (status == 0 && call->files[0]->is.file.ino == call->files[1]->is.file.ino &&
	    (status = bbio_stat(client_of(call), &call->at[0], &st)) == 0) {
		off_t source = from ? *from : position_of(call, 0);
		off_t destination = to ? *to : position_of(call, 1);

		size = source < st.st_size ? bb_min(size, st.st_size - source) : 0;
		status = bb_max(source, destination) - bb_min(source, destination) < size ? -EINVAL : 0;
	}
	return status ?: copy_between(call, from, to, size);
}

/* What the pipe takes without a wait, but at least what it takes at once. */
static size_t
room_in_pipe(long fd, long capacity)
{
	int unread = 0;

	raw(SYS_ioctl, fd, FIONREAD, &unread);
	return bb_max(PIPE_BUF, bb_round_down(capacity - unread, PAGE_BYTES));
}

/* What has left the pipe cannot be put back, so a short count would lose the rest in silence. */
static long
drain_pipe(struct call *call, off_t *offset, size_t size)
{
	long got =
		move_either(call, 0, (struct iovec){call->scratch, bb_min(size, CALL_SCRATCH_BYTES)}, NULL);

	for (long done = 0, put; done < got; done += put) {
		put = move_either(call, 1, (struct iovec){call->scratch + done, got - done}, offset);
		if (put <= 0) {
			return put ?: -EIO;
		}
		if (offset) {
			*offset += put;
		}
	}
	return got;
}

long
serve_splice(struct call *call)
{
	const long *args = call->trap->args;
	bool from_pipe = !call->files[0];
	struct pollfd pipe = {(int)args[from_pipe ? 0 : 2], from_pipe ? POLLIN : POLLOUT, 0};
	long capacity = raw(SYS_fcntl, pipe.fd, F_GETPIPE_SZ);
	off_t *offset = (off_t *)args[from_pipe ? 3 : 1];
	long moved = capacity < 0 || (from_pipe && appends(call, 1)) ? -EINVAL : check_offset(offset);

	if (moved != 0 || args[from_pipe ? 1 : 3]) {
		return moved ?: -ESPIPE;
	}
	if (args[5] & SPLICE_F_NONBLOCK && raw(SYS_poll, &pipe, 1, 0) == 0) {
		return -EAGAIN;
	}
	if (!from_pipe) {
		return copy_between(call, offset, NULL, bb_min(args[4], room_in_pipe(pipe.fd, capacity)));
	}
	return check_access(call->files[1], WRITING) ?: drain_pipe(call, offset, args[4]);
}
