#include "cache/backing/version.h"

#include <assert.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "backing/backing.h"
#include "util/crc32c.h"

static bool
is_same_time(struct bbfs_time time, struct timespec other)
{
	return time.sec == other.tv_sec && time.nsec == other.tv_nsec;
}

struct version
version_of(const struct stat *st)
{
	const uint32_t words[] = {st->st_mode, st->st_uid, st->st_gid, (uint32_t)st->st_nlink};

	return (struct version){.is_known = true,
				.ino = st->st_ino,
				.size = (uint64_t)st->st_size,
				.mtime = time_to_store(st->st_mtim),
				.ctime = time_to_store(st->st_ctim),
				.inode_crc = bb_crc32c(0, words, sizeof(words))};
}

bool
version_is_file(const struct version *version, uint32_t type, const struct stat *st)
{
	return (st->st_mode & S_IFMT) == (type & S_IFMT) && (version->ino == 0 || version->ino == st->st_ino);
}

/* A version without an inode number has the store's time, which the backing file system may have rounded. */
bool
version_is_but_for_ctime(const struct version *version, uint32_t type, const struct stat *st)
{
	struct bbfs_time mtime = version->mtime;

	if (version->ino == 0 && st->st_mtim.tv_nsec == 0) {
		mtime.nsec = 0;
	}
	return version_is_file(version, type, st) &&
	       (!version->is_known || S_ISDIR(type) ||
		(version->size == (uint64_t)st->st_size && is_same_time(mtime, st->st_mtim)));
}

/*
 * Only the ctime shows that `cp -p` has rewritten a file with as many bytes and the same mtime. But a chmod,
 * a chown or a new link sets it too, and so does the cache when it renames another name of the same file.
 */
bool
version_is(const struct version *version, uint32_t type, const struct stat *st)
{
	return version_is_but_for_ctime(version, type, st) &&
	       (S_ISDIR(type) || version->ctime.sec == 0 || is_same_time(version->ctime, st->st_ctim) ||
		st->st_nlink > 1 || version->inode_crc != version_of(st).inode_crc);
}

/* A write that is killed ends where a block of the file does, so each block's part has a checksum. */
static size_t
checksum_pieces(uint64_t offset, const char *bytes, uint64_t size, uint32_t crcs[APPEND_PIECES_MAX])
{
	size_t count = 0;

	assert(size <= APPEND_BYTES_MAX);
	for (uint64_t at = 0, length; at < size; at += length) {
		length = bb_min(size - at, BBFS_BLOCK_SIZE - (offset + at) % BBFS_BLOCK_SIZE);
		crcs[count++] = bb_crc32c(0, bytes + at, length);
	}
	return count;
}

void
pending_write_describe(struct pending_write *pending, uint64_t offset, const char *bytes)
{
	pending->crc_count = (uint8_t)checksum_pieces(offset, bytes, pending->append_bytes, pending->crcs);
}

static bool
has_appended(const struct pending_write *pending, int path_fd, uint64_t offset, uint64_t size)
{
	char bytes[APPEND_BYTES_MAX];
	uint32_t crcs[APPEND_PIECES_MAX];
	int fd = open(backing_fd_path(path_fd).text, O_RDONLY | O_CLOEXEC);
	bool is_read = fd >= 0 && pread(fd, bytes, size, (off_t)offset) == (ssize_t)size;

	if (fd >= 0) {
		close(fd);
	}
	return is_read &&
	       memcmp(crcs, pending->crcs, checksum_pieces(offset, bytes, size, crcs) * sizeof(*crcs)) == 0;
}

bool
pending_write_explains(const struct pending_write *pending, const struct version *version, int fd,
		       const struct stat *st)
{
	uint64_t growth = (uint64_t)st->st_size - version->size;
	/* See keep_mtime_apart(). */
	bool is_rounded = has_coarse_times(st) && (st->st_mtim.tv_sec == pending->mtime.sec ||
						   st->st_mtim.tv_sec == pending->mtime.sec - 1);

	if (pending->append_bytes == PENDING_ANYTHING) {
		return true;
	}
	if (growth == 0) {
		return is_rounded || is_same_time(pending->mtime, st->st_mtim) ||
		       is_same_time(version->mtime, st->st_mtim);
	}
	return S_ISREG(st->st_mode) && growth <= pending->append_bytes &&
	       has_appended(pending, fd, version->size, growth);
}
