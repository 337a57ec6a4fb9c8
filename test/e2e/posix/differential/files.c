/* The calls that make, use and close descriptors. */
#include <dirent.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include "differential.h"
#include "util/crc32c.h"

#define ENTRIES_MAX 32
#define KEPT_FLAGS (O_ACCMODE | O_APPEND | O_NONBLOCK | O_SYNC | O_PATH)

static char buffer[SIZE_DRAWN_MAX];

static void
keep_if_room(int fd)
{
	if (fd > LAST_FD) {
		close(fd);
	}
}

static bool
is_directory(int fd)
{
	struct stat st;

	return fstat(fd, &st) == 0 && S_ISDIR(st.st_mode);
}

/* A directory's offsets are its file system's own affair. */
static int
draw_file(void)
{
	int fd = draw_fd();

	for (int tries = 0; tries < 8 && is_directory(fd); tries++) {
		fd = draw_fd();
	}
	return is_directory(fd) ? LAST_FD + 1 : fd;
}

/* Negative only if the descriptor is not at fault too. */
static off_t
draw_offset_for(int fd)
{
	return fcntl(fd, F_GETFL) & O_PATH ? labs(draw_offset()) : draw_offset();
}

static int
draw_open_flags(void)
{
	return (int)ONE_OF(O_RDWR, O_RDWR, O_RDWR, O_RDONLY, O_WRONLY) | sometimes(15, O_APPEND) |
	       sometimes(20, O_CLOEXEC) | sometimes(5, O_NONBLOCK) | sometimes(10, O_NOFOLLOW) |
	       sometimes(15, O_EXCL);
}

static void
open_and_report(const struct path *path, int flags)
{
	mode_t mode = draw_mode();
	int fd = openat(path->at, path->text, flags, mode);

	report(fd, "open(%s, %#o, %#o)", path->shown, flags, mode);
	keep_if_room(fd);
}

static void
call_open(void)
{
	struct path path = draw_path_at(A_FILE);

	open_and_report(&path, draw_open_flags() | sometimes(70, O_CREAT) | sometimes(15, O_TRUNC));
}

static void
call_open_directory(void)
{
	struct path path = draw_path_at(A_DIRECTORY);

	open_and_report(&path, (chance(85) ? O_RDONLY : draw_open_flags()) | sometimes(60, O_DIRECTORY));
}

static void
call_open_path(void)
{
	struct path path = draw_path_at(ANYTHING);

	open_and_report(&path, O_PATH | draw_open_flags() | sometimes(20, O_DIRECTORY));
}

static void
call_open_unnamed(void)
{
	struct path path = draw_path_at(A_DIRECTORY);
	struct stat st;

	/* File systems differ on a directory that has been removed. */
	if (fstatat(path.at, path.text, &st, 0) != 0 || st.st_nlink > 0) {
		open_and_report(&path,
				O_TMPFILE | (draw_open_flags() & ~O_ACCMODE) | (int)ONE_OF(O_RDWR, O_WRONLY));
	}
}

static void
call_reopen(void)
{
	struct path path = {.at = AT_FDCWD};
	int fd = draw_fd();

	snprintf(path.shown, sizeof(path.shown), "%s/fd/%d", chance(50) ? "/proc/self" : "/dev", fd);
	memcpy(path.text, path.shown, sizeof(path.shown));
	open_and_report(&path, draw_open_flags() & ~O_NOFOLLOW);
}

static void
call_close(void)
{
	int fd = draw_fd();

	report(close(fd), "close(%d)", fd);
}

static void
call_dup(void)
{
	int fd = draw_fd();
	int other = draw_fd();
	int how = (int)below(4);
	int result = how == 0	? dup(fd)
		     : how == 1 ? dup2(fd, other)
		     : how == 2 ? dup3(fd, other, O_CLOEXEC)
				: fcntl(fd, F_DUPFD_CLOEXEC, other);

	report(result, "dup%d(%d, %d)", how + 1, fd, other);
	keep_if_room(result);
}

static void
call_flags(void)
{
	int fd = draw_fd();
	int flags = sometimes(40, O_APPEND) | sometimes(20, O_NONBLOCK) | sometimes(20, O_RDWR);

	if (chance(40)) {
		report(fcntl(fd, F_SETFL, flags), "F_SETFL(%d, %#o)", fd, flags);
	}
	flags = fcntl(fd, F_GETFL);
	report(flags < 0 ? flags : flags & KEPT_FLAGS, "F_GETFL(%d)", fd);
	report(fcntl(fd, F_GETFD), "F_GETFD(%d)", fd);
}

static void
call_fstat(void)
{
	int fd = draw_fd();
	struct stat st;

	if (report(fstat(fd, &st), "fstat(%d)", fd)) {
		describe(&st);
	}
}

/* ---- Data ---- */

struct transfer {
	int fd;
	size_t size;
	off_t offset;
	bool positioned;
	bool vectored;
	struct iovec parts[3];
	char shown[80];
};

static struct transfer
draw_transfer(void)
{
	struct transfer io = {.fd = chance(90) ? draw_file() : draw_fd()};

	io.size = draw_size();
	io.offset = draw_offset_for(io.fd);
	io.positioned = chance(50);
	io.vectored = chance(30);

	size_t cut = below(io.size + 1);

	io.parts[0] = (struct iovec){buffer, cut};
	io.parts[2] = (struct iovec){buffer + cut, io.size - cut};
	snprintf(io.shown, sizeof(io.shown), "%s(%d, %zu, %s%ld)", io.vectored ? "v" : "", io.fd, io.size,
		 io.positioned ? "at " : "not at ", io.offset);
	return io;
}

static void
call_write(void)
{
	struct transfer io = draw_transfer();
	ssize_t result;

	draw_bytes(buffer, io.size);
	if (io.vectored) {
		result = io.positioned ? pwritev(io.fd, io.parts, 3, io.offset) : writev(io.fd, io.parts, 3);
	} else {
		result = io.positioned ? pwrite(io.fd, buffer, io.size, io.offset)
				       : write(io.fd, buffer, io.size);
	}
	report(result, "write%s", io.shown);
}

static void
call_read(void)
{
	struct transfer io = draw_transfer();
	ssize_t result;

	if (io.vectored) {
		result = io.positioned ? preadv(io.fd, io.parts, 3, io.offset) : readv(io.fd, io.parts, 3);
	} else {
		result = io.positioned ? pread(io.fd, buffer, io.size, io.offset)
				       : read(io.fd, buffer, io.size);
	}
	if (report(result, "read%s", io.shown)) {
		printf("  data %08x\n", bb_crc32c(0, buffer, (size_t)result));
	}
}

static void
call_map(void)
{
	int fd = draw_file();
	size_t size = draw_size();
	off_t offset = ONE_OF(0, 0, 0, 64 * BB_KIB, 4 * BB_GIB, 100);
	char *map = mmap(NULL, size, PROT_READ | sometimes(50, PROT_WRITE), MAP_PRIVATE, fd, offset);
	struct stat st;

	if (!report(map != MAP_FAILED ? 0 : -1, "mmap(%d, %zu, %ld)", fd, size, offset)) {
		return;
	}
	if (fstat(fd, &st) == 0 && st.st_size > offset) {
		printf("  data %08x\n", bb_crc32c(0, map, bb_min(size, (uint64_t)(st.st_size - offset))));
	}
	munmap(map, size);
}

static void
call_seek(void)
{
	int fd = draw_file();
	int whence = chance(3) ? 9 : (int)ONE_OF(SEEK_SET, SEEK_CUR, SEEK_END);
	off_t offset = chance(30) ? 0 : draw_offset() * (whence != SEEK_SET && chance(50) ? -1 : 1);

	report(lseek(fd, offset, whence), "lseek(%d, %ld, %d)", fd, offset, whence);
}

/* Where holes lie is free. What is fixed is the errors, the range of the answer, and that a hole is zeros. */
static void
call_seek_hole(void)
{
	int fd = draw_file();
	off_t offset = labs(draw_offset());
	off_t hole = lseek(fd, offset, SEEK_HOLE);
	struct stat st;

	if (!report(hole < 0 ? -1 : 0, "SEEK_HOLE(%d, %ld)", fd, offset) || fstat(fd, &st) != 0) {
		return;
	}
	bool moved = lseek(fd, 0, SEEK_CUR) == hole;
	off_t data = lseek(fd, hole, SEEK_DATA);
	bool ordered = offset <= hole && hole <= st.st_size && (data < 0 ? errno == ENXIO : data > hole);
	ssize_t count =
		pread(fd, buffer, bb_min((data < 0 ? st.st_size : data) - hole, sizeof(buffer)), hole);
	bool zeros = count <= 0 || (buffer[0] == 0 && memcmp(buffer, buffer + 1, (size_t)count - 1) == 0);

	printf("  moved %d, ordered %d, zeros %d\n", moved, ordered, zeros);
	lseek(fd, offset, SEEK_SET);
}

static void
call_ftruncate(void)
{
	int fd = draw_fd();
	off_t size = draw_offset_for(fd);

	report(ftruncate(fd, size), "ftruncate(%d, %ld)", fd, size);
}

/* Only past the end: file systems differ on whether the rest counts as a change. */
static void
call_fallocate(void)
{
	int fd = draw_fd();
	struct stat st;
	off_t offset = fstat(fd, &st) == 0 && S_ISREG(st.st_mode) ? st.st_size : 0;
	off_t length = (off_t)draw_size();

	report(fallocate(fd, 0, offset, length), "fallocate(%d, %ld, %ld)", fd, offset, length);
}

static void
call_sync(void)
{
	int fd = draw_fd();

	report((chance(50) ? fsync : fdatasync)(fd), "fsync(%d)", fd);
}

/* ---- Directories ---- */

static void
describe_entries(DIR *directory)
{
	char *lines[ENTRIES_MAX];
	size_t count = 0;
	struct stat st;

	for (struct dirent *entry; count < ENTRIES_MAX && (entry = readdir(directory)) != NULL;) {
		int type = entry->d_type;

		if (type == DT_UNKNOWN &&
		    fstatat(dirfd(directory), entry->d_name, &st, AT_SYMLINK_NOFOLLOW) == 0) {
			type = IFTODT(st.st_mode);
		}
		count += asprintf(&lines[count], "%.8s:%d", entry->d_name, type) >= 0;
	}
	describe_sorted(lines, count);
}

static void
call_list(void)
{
	struct path path = draw_path(A_DIRECTORY);
	int fd = chance(40) ? draw_fd() : -1;
	int copy = fd >= 0 ? dup(fd) : -1;
	DIR *directory = fd >= 0 ? fdopendir(copy) : opendir(path.text);

	report(directory != NULL ? 0 : -1, "opendir(%d, %s)", fd, fd >= 0 ? "" : path.shown);
	if (directory == NULL) {
		close(copy);
		return;
	}
	rewinddir(directory);
	describe_entries(directory);
	/* `fd` shares the offset, which ext4 leaves so high that a read gives EINVAL, not EISDIR. */
	rewinddir(directory);
	closedir(directory);
}

/* ---- Locks ---- */

static struct flock
draw_range(void)
{
	struct flock range = {.l_type = (short)ONE_OF(F_RDLCK, F_WRLCK, F_WRLCK, F_UNLCK)};

	range.l_whence = (short)(chance(85) ? SEEK_SET : ONE_OF(SEEK_CUR, SEEK_END));
	range.l_start = (off_t)below(12) - 1;
	range.l_len = (off_t)below(10) - 2;
	return range;
}

static void
call_record_lock(void)
{
	int fd = draw_file();
	int command = (int)ONE_OF(F_SETLK, F_OFD_SETLK, F_GETLK, F_OFD_GETLK);
	bool tests = command == F_GETLK || command == F_OFD_GETLK;
	struct flock asked = draw_range();

	/* Kernels differ on a test for F_UNLCK. */
	asked.l_type = (short)(tests && asked.l_type == F_UNLCK ? F_WRLCK : asked.l_type);

	struct flock range = asked;

	/* Which of several conflicts is reported is free. */
	if (report(fcntl(fd, command, &range), "fcntl(%d, %d, type %d, whence %d, %ld, %ld)", fd, command,
		   asked.l_type, asked.l_whence, asked.l_start, asked.l_len) &&
	    tests) {
		printf("  conflict %d\n", range.l_type != F_UNLCK);
	}
}

static void
call_flock(void)
{
	int fd = draw_fd();
	int operation = (int)ONE_OF(LOCK_SH, LOCK_EX, LOCK_UN) | LOCK_NB;

	report(flock(fd, operation), "flock(%d, %d)", fd, operation);
}

const struct call file_calls[] = {
	{call_open, 22, 0},
	{call_open_directory, 4, 0},
	{call_open_path, 2, PATH_DESCRIPTORS},
	{call_open_unnamed, 2, TMPFILE},
	{call_reopen, 2, 0},
	{call_close, 8, 0},
	{call_dup, 3, 0},
	{call_flags, 3, 0},
	{call_fstat, 8, 0},
	{call_write, 16, 0},
	{call_read, 14, 0},
	{call_map, 2, 0},
	{call_seek, 6, 0},
	{call_seek_hole, 2, 0},
	{call_ftruncate, 3, 0},
	{call_fallocate, 2, FALLOCATE},
	{call_sync, 1, 0},
	{call_list, 4, 0},
	{call_record_lock, 14, LOCKS},
	{call_flock, 5, LOCKS},
	{0},
};
