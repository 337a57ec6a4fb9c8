/* Reading, writing, seeking and resizing. */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include "data.h"
#include "preload/hook/memory.h"
#include "preload/map/image.h"
#include "preload/map/mappings.h"

#define KNOWN_RWF_FLAGS (RWF_HIPRI | RWF_DSYNC | RWF_SYNC | RWF_APPEND)

struct transfer {
	enum direction direction;
	int fd;
	struct open_file *file;
	const struct iovec *vector;
	size_t count;
	off_t offset;
	bool appends;
};

/* A place in a transfer's vector. */
struct cursor {
	const struct iovec *segment;
	size_t within;
};

int
check_access(const struct open_file *file, enum direction direction)
{
	if (direction == WRITING ? !file_is_writable(file) : !file_is_readable(file)) {
		return -EBADF;
	}
	return S_ISDIR(file->is.type) ? -EISDIR : 0;
}

/* The bytes before the first bad address, if there are any. */
static long
measure(const struct transfer *transfer)
{
	size_t total = 0;

	for (size_t i = 0; i < transfer->count && total < IO_BYTES_MAX; i++) {
		const struct iovec *segment = &transfer->vector[i];
		size_t wanted = bb_min(segment->iov_len, IO_BYTES_MAX - total);
		size_t usable;

		if (segment->iov_len > SSIZE_MAX) {
			return -EINVAL;
		}
		usable = memory_usable_bytes(segment->iov_base, wanted, transfer->direction == READING);
		total += usable;
		if (usable < wanted) {
			return total > 0 ? (long)total : -EFAULT;
		}
	}
	return (long)total;
}

/* Copies between `bounce` and the vector, and advances the cursor. */
static void
copy_segments(struct cursor *cursor, char *bounce, size_t size, enum direction direction)
{
	while (size > 0) {
		char *part = (char *)cursor->segment->iov_base + cursor->within;
		size_t length = bb_min(size, cursor->segment->iov_len - cursor->within);

		if (length > 0) {
			memcpy(direction == READING ? part : bounce, direction == READING ? bounce : part,
			       length);
		}
		bounce += length;
		size -= length;
		cursor->within += length;
		if (size > 0) {
			*cursor = (struct cursor){cursor->segment + 1, 0};
		}
	}
}

static long
move_buffer(struct call *call, const struct transfer *transfer, void *buffer, size_t size, off_t offset)
{
	const struct bbio_file *file = &transfer->file->is.file;
	long moved;

	if (transfer->direction == READING) {
		return images_before_read(call, file, offset, size)
			       ?: bbio_pread(client_of(call), file, buffer, size, offset);
	}
	struct image *image = images_begin_write(call, file);

	moved = bbio_pwrite(client_of(call), file, buffer, size, offset);
	images_end_write(image, buffer, moved, offset);
	return moved;
}

/* Small segments share requests, by way of the scratch buffer. */
static long
move_vector(struct call *call, const struct transfer *transfer, size_t total, off_t offset)
{
	struct cursor cursor = {transfer->vector, 0};
	size_t done = 0;

	while (done < total) {
		size_t size = bb_min(cursor.segment->iov_len - cursor.within, total - done);
		long moved;

		if (size == 0) {
			cursor = (struct cursor){cursor.segment + 1, 0};
			continue;
		}
		if (size >= bb_min(total - done, CALL_SCRATCH_BYTES)) {
			moved = move_buffer(call, transfer, (char *)cursor.segment->iov_base + cursor.within,
					    size, offset + done);
			cursor.within += size;
		} else {
			size = bb_min(total - done, CALL_SCRATCH_BYTES);
			copy_segments(&cursor, call->scratch, transfer->direction == WRITING ? size : 0,
				      WRITING);
			moved = move_buffer(call, transfer, call->scratch, size, offset + done);
			copy_segments(&cursor, call->scratch,
				      transfer->direction == READING && moved > 0 ? moved : 0, READING);
		}
		if (moved != (long)size) {
			return moved >= 0 ? (long)done + moved : done > 0 ? (long)done : moved;
		}
		done += size;
	}
	return (long)done;
}

/* In one piece, so that no other append comes between its segments. */
static long
append(struct call *call, const struct transfer *transfer, size_t total)
{
	bool gathers = transfer->vector[0].iov_len < total;
	bool needs_memory = gathers && total > CALL_SCRATCH_BYTES;
	char *buffer = gathers ? call->scratch : transfer->vector[0].iov_base;
	off_t offset;
	long moved;

	if (needs_memory) {
		buffer = (char *)raw(SYS_mmap, NULL, total, PROT_READ | PROT_WRITE,
				     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		if ((long)buffer < 0) {
			return -ENOMEM;
		}
	}
	copy_segments(&(struct cursor){transfer->vector, 0}, buffer, gathers ? total : 0, WRITING);

	struct image *image = images_begin_write(call, &transfer->file->is.file);

	moved = bbio_append(client_of(call), &transfer->file->is.file, buffer, total, &offset);
	images_end_write(image, buffer, moved, offset);
	if (moved > 0 && transfer->offset == AT_POSITION) {
		raw(SYS_lseek, transfer->fd, offset + moved, SEEK_SET);
	}
	if (needs_memory) {
		raw(SYS_munmap, buffer, total);
	}
	return moved;
}

/* The descriptor's offset has been advanced over this range. What is not used is given back. */
static long
use_claim(struct call *call, const struct transfer *transfer, size_t size, off_t start)
{
	long moved = move_vector(call, transfer, size, start);

	if (moved != (long)size) {
		raw(SYS_lseek, transfer->fd, (moved > 0 ? moved : 0) - (long)size, SEEK_CUR);
	}
	return moved;
}

/* The range is claimed first, in one step, so that processes which share the offset never overlap. */
static long
write_at_position(struct call *call, const struct transfer *transfer, size_t total)
{
	long end = raw(SYS_lseek, transfer->fd, total, SEEK_CUR);

	return end < 0 ? end : use_claim(call, transfer, total, end - (long)total);
}

/*
 * A read claims only what it got: a claim past the end, however brief, would misplace another thread's write.
 */
static long
read_at_position(struct call *call, const struct transfer *transfer, size_t total)
{
	long position;
	long claimed;
	long moved;

	do {
		position = raw(SYS_lseek, transfer->fd, 0, SEEK_CUR);
		moved = position < 0 ? position : move_vector(call, transfer, total, position);
		if (moved <= 0) {
			return moved;
		}
	} while (raw(SYS_lseek, transfer->fd, 0, SEEK_CUR) != position);
	claimed = raw(SYS_lseek, transfer->fd, moved, SEEK_CUR) - moved;
	return claimed == position ? moved : use_claim(call, transfer, moved, claimed);
}

static long
run_transfer(struct call *call, const struct transfer *transfer)
{
	long total = check_access(transfer->file, transfer->direction) ?: measure(transfer);

	if (total <= 0) {
		return total;
	}
	/* Complaints are written from anywhere, such as from malloc with its lock held. */
	call->fabric_allowed &= transfer->fd != STDERR_FILENO;
	if (transfer->direction == WRITING &&
	    (transfer->appends || raw(SYS_fcntl, transfer->fd, F_GETFL) & O_APPEND)) {
		return append(call, transfer, total);
	}
	if (transfer->offset != AT_POSITION) {
		return move_vector(call, transfer, total, transfer->offset);
	}
	return (transfer->direction == READING ? read_at_position : write_at_position)(call, transfer, total);
}

long
transfer_one(struct call *call, size_t index, enum direction direction, struct iovec buffer, off_t offset)
{
	int fd = (int)call_argument(call, call->type->fd[index]);

	return run_transfer(call,
			    &(struct transfer){direction, fd, call->files[index], &buffer, 1, offset, false});
}

static long
serve_plain(struct call *call, enum direction direction, off_t offset)
{
	return transfer_one(call, 0, direction, (struct iovec){(void *)call->rest[0], call->rest[1]}, offset);
}

static long
serve_vector(struct call *call, enum direction direction, off_t offset, int flags)
{
	const struct iovec *vector = (const struct iovec *)call->rest[0];
	size_t count = (unsigned)call->rest[1];

	if (count > IOV_MAX || offset < AT_POSITION) {
		return -EINVAL;
	}
	if (flags & ~KNOWN_RWF_FLAGS) {
		return -EOPNOTSUPP;
	}
	if (!memory_is_readable(vector, count * sizeof(*vector))) {
		return -EFAULT;
	}
	return run_transfer(call, &(struct transfer){direction, (int)call->trap->args[0], call->files[0],
						     vector, count, offset, flags & RWF_APPEND});
}

long
serve_read(struct call *call)
{
	return serve_plain(call, READING, AT_POSITION);
}

long
serve_write(struct call *call)
{
	return serve_plain(call, WRITING, AT_POSITION);
}

long
serve_pread(struct call *call)
{
	return call->rest[2] < 0 ? -EINVAL : serve_plain(call, READING, call->rest[2]);
}

long
serve_pwrite(struct call *call)
{
	return call->rest[2] < 0 ? -EINVAL : serve_plain(call, WRITING, call->rest[2]);
}

long
serve_readv(struct call *call)
{
	return serve_vector(call, READING, AT_POSITION, 0);
}

long
serve_writev(struct call *call)
{
	return serve_vector(call, WRITING, AT_POSITION, 0);
}

long
serve_preadv(struct call *call)
{
	return call->rest[2] < 0 ? -EINVAL : serve_vector(call, READING, call->rest[2], 0);
}

long
serve_pwritev(struct call *call)
{
	return call->rest[2] < 0 ? -EINVAL : serve_vector(call, WRITING, call->rest[2], 0);
}

long
serve_preadv2(struct call *call)
{
	return serve_vector(call, READING, call->rest[2], (int)call->rest[4]);
}

long
serve_pwritev2(struct call *call)
{
	return serve_vector(call, WRITING, call->rest[2], (int)call->rest[4]);
}

/* ---- Position and size ---- */

long
serve_lseek(struct call *call)
{
	off_t offset = call->rest[0];
	int whence = (int)call->rest[1];
	struct stat st;
	int status;

	if (whence == SEEK_END) {
		status = bbio_stat(client_of(call), &call->at[0], &st);
		if (status != 0 || __builtin_add_overflow(offset, st.st_size, &offset)) {
			return status ?: -EINVAL;
		}
	} else if (whence == SEEK_DATA || whence == SEEK_HOLE) {
		offset = images_before_read(call, call->at[0].base, 0, INT64_MAX)
				 ?: bbio_seek(client_of(call), call->at[0].base, offset, whence);
		if (offset < 0) {
			return offset;
		}
	} else {
		return CALL_PASS;
	}
	return raw(SYS_lseek, call->trap->args[0], offset, SEEK_SET);
}

long
serve_fsync(struct call *call)
{
	return mappings_sync_file(call, call->at[0].base)
		       ?: images_before_read(call, call->at[0].base, 0, INT64_MAX) ?: bbio_fsync(client_of(call), call->at[0].base);
}

/* Nothing is cached, so there is nothing to do. The kernel checks the arguments against the placeholder. */
long
serve_advice(struct call *call)
{
	return call->trap->number != SYS_readahead ? CALL_PASS
	       : file_is_readable(call->files[0])  ? 0
						   : -EBADF;
}

long
serve_truncate(struct call *call)
{
	int status = bbio_truncate(client_of(call), &call->at[0], call->rest[0]);

	if (status == 0) {
		images_after_resize(call, &call->at[0]);
	}
	return status;
}

long
serve_ftruncate(struct call *call)
{
	return file_is_writable(call->files[0]) ? serve_truncate(call) : -EINVAL;
}

long
serve_fallocate(struct call *call)
{
	int mode = (int)call->rest[0];
	off_t offset = call->rest[1];
	off_t length = call->rest[2];
	int status = offset < 0 || length <= 0 ? -EINVAL : check_access(call->files[0], WRITING);

	if (status != 0 || length > INT64_MAX - offset) {
		return status ?: -EFBIG;
	}
	if (mode != 0) {
		return mode == FALLOC_FL_KEEP_SIZE ? 0 : -EOPNOTSUPP;
	}
	status = bbio_allocate(client_of(call), call->at[0].base, offset + length);
	if (status == 0) {
		images_after_resize(call, &call->at[0]);
	}
	return status;
}
