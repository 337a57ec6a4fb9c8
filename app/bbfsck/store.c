/* A store on plain descriptors. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bbfsck.h"
#include "util/crc32c.h"
#include "util/util.h"

#define DEVICES_MAX 64
#define BLOCK ((uint64_t)BBFS_BLOCK_SIZE)

static struct {
	struct bbfs_device devices[DEVICES_MAX];
	struct bbfs_device *list[DEVICES_MAX];
	int fds[DEVICES_MAX];
	uint32_t count;
	struct bbfs_device_io *finished; /* linked through their scratch */
} store;

/* The outcome of a mount or a read. */
static struct {
	bool done;
	int status;
	struct bbfs *fs;
	struct bb_error error;
} outcome;

/* A block that cannot be read becomes zeros, which fail its checksum, so that its neighbours can be saved. */
static void
submit(struct bbfs_device *device, struct bbfs_device_io *io)
{
	int fd = store.fds[device - store.devices];

	if (io->op != BBFS_DEVICE_READ) {
		abort();
	}
	if (pread(fd, io->buffer, io->length, (off_t)io->offset) != (ssize_t)io->length) {
		for (uint64_t at = 0; at < io->length; at += BLOCK) {
			if (pread(fd, (char *)io->buffer + at, BLOCK, (off_t)(io->offset + at)) != BLOCK) {
				report_fault("%s: cannot read the block at byte %" PRIu64, device->name,
					     io->offset + at);
				memset((char *)io->buffer + at, 0, BLOCK);
			}
		}
	}
	memcpy(io->scratch, &store.finished, sizeof(void *));
	store.finished = io;
}

static int
await_outcome(struct bbfs *fs)
{
	while (!outcome.done) {
		struct bbfs_device_io *io = store.finished;

		if (io != NULL) {
			memcpy(&store.finished, io->scratch, sizeof(void *));
			io->done(io, 0);
		} else {
			bbfs_poll(fs);
		}
	}
	outcome.done = false;
	return outcome.status;
}

int
store_add_device(const char *path, struct bb_error *error)
{
	struct stat st;

	if (store.count == DEVICES_MAX) {
		return bb_fail(error, -E2BIG, "a store has at most %d devices", DEVICES_MAX);
	}
	if (stat(path, &st) == 0 && !S_ISREG(st.st_mode) && !S_ISBLK(st.st_mode)) {
		return bb_fail(error, -EINVAL, "%s is not a regular file or a block device; name one that is",
			       path);
	}
	/* The same claims as a target makes, so that neither starts while the other runs. */
	int fd = open(path, O_RDONLY | O_EXCL);

	if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) != 0) {
		return errno == EBUSY || errno == EWOULDBLOCK
			       ? bb_fail(error, -EBUSY,
					 "%s is in use, or is given twice; stop its target first", path)
			       : bb_fail(error, -EIO, "cannot open %s: %s", path, strerror(errno));
	}
	posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
	store.fds[store.count] = fd;
	store.devices[store.count] =
		(struct bbfs_device){path, (uint64_t)lseek(fd, 0, SEEK_END), false, submit, NULL};
	store.list[store.count] = &store.devices[store.count];
	store.count++;
	return 0;
}

static void
log_for_store(void *context, const char *line)
{
	(void)context;
	say("%s", line);
}

static void
on_mounted(void *unused, struct bbfs *fs, int status, const struct bb_error *error)
{
	(void)unused;
	outcome.done = true;
	outcome.status = status;
	outcome.fs = fs;
	outcome.error = *error;
}

int
store_mount(enum bbfs_mount_mode mode, struct bbfs **fs, struct bb_error *error)
{
	const struct bbfs_mount_options options = {
		.env.log = log_for_store,
		.devices = store.list,
		.device_count = store.count,
		.mode = mode,
	};
	int rc = bbfs_mount(&options, on_mounted, NULL, error);

	if (rc == 0) {
		rc = await_outcome(NULL);
		*fs = outcome.fs;
		*error = outcome.error;
	}
	return rc;
}

static void
on_read(struct bbfs_io *io, int status)
{
	(void)io;
	outcome.done = true;
	outcome.status = status;
}

/* Damaged blocks in a row, which get one line. */
struct damage {
	const char *path;
	uint64_t start, end;
};

static void
report_damage(struct damage *damage)
{
	if (damage->end > damage->start) {
		report_fault("%s: bytes %" PRIu64 " to %" PRIu64 " are damaged", damage->path, damage->start,
			     damage->end - 1);
	}
	damage->start = damage->end;
}

static void
blank_damaged_blocks(struct bbfs_io *io, struct damage *damage)
{
	for (uint64_t at = 0; at < io->length; at += BLOCK) {
		char *block = (char *)io->buffer + at;

		if (bb_crc32c(0, block, BLOCK) == io->crcs[at / BLOCK]) {
			continue;
		}
		if (damage->end != io->offset + at) {
			report_damage(damage);
			damage->start = io->offset + at;
		}
		damage->end = io->offset + bb_min(at + BLOCK, io->length);
		memset(block, 0, BLOCK);
	}
}

static int
write_all(int fd, const struct bbfs_io *io)
{
	for (uint64_t at = 0; at < io->length;) {
		ssize_t written =
			pwrite(fd, (char *)io->buffer + at, io->length - at, (off_t)(io->offset + at));

		if (written < 0) {
			return -errno;
		}
		at += (uint64_t)written;
	}
	return 0;
}

int
store_read_file(struct bbfs *fs, uint64_t ino, const char *path, int fd)
{
	static char buffer[BBFS_IO_MAX];
	static uint32_t crcs[BBFS_IO_MAX / BBFS_BLOCK_SIZE];
	struct bbfs_io io = {.ino = ino, .buffer = buffer, .crcs = crcs, .done = on_read};
	struct damage damage = {.path = path};
	uint64_t hole = 0;
	int rc = 0;

	while (rc == 0 && bbfs_seek(fs, ino, io.offset + io.length, SEEK_DATA, &io.offset) == 0) {
		if (io.offset >= hole) {
			bbfs_seek(fs, ino, io.offset, SEEK_HOLE, &hole);
		}
		io.length = bb_min(hole - io.offset, sizeof(buffer));
		bbfs_read(fs, &io);
		rc = await_outcome(fs);
		if (rc == 0) {
			blank_damaged_blocks(&io, &damage);
			rc = fd >= 0 ? write_all(fd, &io) : 0;
		}
	}
	report_damage(&damage);
	return rc;
}
