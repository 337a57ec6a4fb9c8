#include "proto/calls.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "proto/cluster.h"
#include "util/util.h"

#define DEVICE makedev(0, 0xbbf5)
#define PREFERRED_IO_SIZE (128 * 1024)

#define PATHS_MAX 42 /* Linux follows 40 links */
#define REPEATS_MAX 4
#define PAUSE_MAX_MS 50

uint32_t
bb_open_flags(int flags)
{
	static const uint32_t access[] = {
		[O_RDONLY] = BB_OPEN_READ,
		[O_WRONLY] = BB_OPEN_WRITE,
		[O_RDWR] = BB_OPEN_READ | BB_OPEN_WRITE,
		[O_ACCMODE] = BB_OPEN_READ | BB_OPEN_WRITE | BB_OPEN_NO_DATA,
	};
	uint32_t directory = flags & O_DIRECTORY ? BB_OPEN_DIRECTORY : 0;

	if (flags & O_PATH) {
		return BB_OPEN_PATH | directory;
	}
	return access[flags & O_ACCMODE] | directory | (flags & O_CREAT ? BB_OPEN_CREATE : 0) |
	       (flags & O_EXCL ? BB_OPEN_EXCLUSIVE : 0) | (flags & O_TRUNC ? BB_OPEN_TRUNCATE : 0) |
	       (flags & (O_TMPFILE & ~O_DIRECTORY) ? BB_OPEN_UNNAMED : 0);
}

void
bb_attr_to_stat(const struct bb_attr *attr, struct stat *st)
{
	*st = (struct stat){
		.st_dev = DEVICE,
		.st_ino = attr->ino,
		.st_mode = attr->mode,
		.st_nlink = attr->nlink,
		.st_uid = attr->uid,
		.st_gid = attr->gid,
		.st_size = (off_t)attr->size,
		.st_blksize = PREFERRED_IO_SIZE,
		.st_blocks = (blkcnt_t)(attr->allocated_bytes / S_BLKSIZE),
		.st_atim = {attr->atime.sec, attr->atime.nsec},
		.st_mtim = {attr->mtime.sec, attr->mtime.nsec},
		.st_ctim = {attr->ctime.sec, attr->ctime.nsec},
	};
}

struct bb_top_name
bb_top_name_of(const char *path)
{
	struct bb_top_name name = {.text = path};

	do {
		name.text += name.length;
		name.text += strspn(name.text, "/");
		name.length = strcspn(name.text, "/");
	} while (name.length == 1 && name.text[0] == '.');
	name.is_last = name.text[name.length + strspn(name.text + name.length, "/")] == '\0';
	name.length = name.length == 2 && strncmp(name.text, "..", 2) == 0 ? 0 : name.length;
	return name;
}

bool
bb_names_entry(const struct bb_request *request, unsigned index)
{
	switch (request->op) {
	case BB_OP_MKDIR:
	case BB_OP_MKNOD:
	case BB_OP_SYMLINK:
	case BB_OP_UNLINK:
	case BB_OP_RMDIR:
	case BB_OP_RENAME:
		return true;
	case BB_OP_LINK:
		return index == 1;
	case BB_OP_LOCATE:
		return request->arg.flags & BB_LOCATE_ENTRY;
	default:
		return false;
	}
}

int64_t
bb_trail_extend(struct bb_trail *trail, const char *path, uint64_t now_ns, uint64_t timeout_ns)
{
	uint32_t hash = path != NULL ? bb_shard_of_name(path, strlen(path)) : 0;

	if (hash != trail->path_hash) {
		*trail = (struct bb_trail){.paths = trail->paths + 1, .path_hash = hash};
		return trail->paths > PATHS_MAX ? -ELOOP : 0;
	}
	if (++trail->repeats < REPEATS_MAX) {
		return 0;
	}
	trail->circling_since_ns = trail->circling_since_ns ?: now_ns;
	if (now_ns - trail->circling_since_ns > timeout_ns) {
		return -EIO;
	}
	return (int64_t)(bb_min(trail->repeats, PAUSE_MAX_MS) * BB_NS_PER_MS);
}
