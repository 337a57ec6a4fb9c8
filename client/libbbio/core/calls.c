/* The synchronous calls of bbio.h, each put into the protocol's terms. */
#include <linux/limits.h>
#include <sys/sysmacros.h>

#include "core/client.h"
#include "core/sys.h"

#define STATFS_MAGIC 0x62626673 /* "bbfs" */
#define DEVICE makedev(0, 0xbbf5)
#define PREFERRED_IO_SIZE (128 * 1024)
#define IO_BYTES_MAX 0x7ffff000 /* as in Linux */

_Static_assert(BBIO_EESCAPED == BB_EESCAPED && BBIO_PATH_MAX == BB_PATH_MAX, "they are passed through");
_Static_assert((int)BBIO_LOCK_OPEN == BB_LOCK_OPEN && (int)BBIO_LOCK_MAP == BB_LOCK_MAP, "likewise");

static void
add_part(struct call *call, const void *bytes, size_t size)
{
	if (size > 0) {
		call->parts[call->part_count++] = (struct iovec){(void *)bytes, size};
	}
}

/* A string that is too long marks the call as failed. */
static void
add_string(struct call *call, const char *text)
{
	size_t length = strnlen(text, BB_PATH_MAX);

	call->reply.status = length == BB_PATH_MAX ? -ENAMETOOLONG : call->reply.status;
	add_part(call, text, length + 1);
}

static void
set_base(struct bb_file *wire, const struct bbio_file *file)
{
	if (file != NULL) {
		memcpy(wire, file, sizeof(*wire));
	}
}

static void
add_path(struct call *call, const struct bbio_at *at, unsigned index)
{
	add_string(call, at->path != NULL ? at->path : "");
	call->escapes[index] = at->escape;
	/* The caller may be following an escape from the same buffer. */
	if (at->escape != NULL && at->escape != at->path) {
		at->escape[0] = '\0';
	}
}

static void
aim(struct call *call, const struct bbio_at *at)
{
	set_base(&call->request.file, at->base);
	call->request.flags |= at->nofollow ? BB_FLAG_NOFOLLOW : 0;
	add_path(call, at, 0);
}

static int
run(struct bbio *client, struct call *call)
{
	struct bbio_io io = {.op = OP_CALL, .user = call};

	if (call->reply.status != 0) {
		return call->reply.status;
	}
	client_run(client, &io);
	return io.error;
}

static int
run_at(struct bbio *client, struct call *call, const struct bbio_at *at)
{
	aim(call, at);
	return run(client, call);
}

static int
run_on(struct bbio *client, struct call *call, const struct bbio_file *file)
{
	set_base(&call->request.file, file);
	return run(client, call);
}

static ssize_t
value_or(const struct call *call, int rc)
{
	return rc != 0 ? rc : (ssize_t)call->reply.value;
}

static struct timespec
to_timespec(struct bb_time time)
{
	return (struct timespec){time.sec, time.nsec};
}

static void
to_stat(const struct bb_attr *attr, struct stat *st)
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
		.st_blocks = (blkcnt_t)(attr->allocated_bytes / 512),
		.st_atim = to_timespec(attr->atime),
		.st_mtim = to_timespec(attr->mtime),
		.st_ctim = to_timespec(attr->ctime),
	};
}

int
bbio_heartbeat(struct bbio *client)
{
	return run(client, &(struct call){.request.op = BB_OP_PING});
}

int
bbio_connect(struct bbio *client)
{
	return bbio_heartbeat(client);
}

static uint32_t
to_open_flags(int flags)
{
	static const uint32_t access[] = {
		[O_RDONLY] = BB_OPEN_READ,
		[O_WRONLY] = BB_OPEN_WRITE,
		[O_RDWR] = BB_OPEN_READ | BB_OPEN_WRITE,
		[O_ACCMODE] = BB_OPEN_READ | BB_OPEN_WRITE | BB_OPEN_NO_DATA,
	};
	uint32_t directory = flags & O_DIRECTORY ? BB_OPEN_DIRECTORY : 0;

	if (flags & O_PATH) {
		return BB_OPEN_PATH | directory | (flags & BBIO_O_PIN ? BB_OPEN_PIN : 0);
	}
	return access[flags & O_ACCMODE] | directory | (flags & O_CREAT ? BB_OPEN_CREATE : 0) |
	       (flags & O_EXCL ? BB_OPEN_EXCLUSIVE : 0) | (flags & O_TRUNC ? BB_OPEN_TRUNCATE : 0) |
	       (flags & (O_TMPFILE & ~O_DIRECTORY) ? BB_OPEN_UNNAMED : 0);
}

int
bbio_open(struct bbio *client, const struct bbio_at *at, int flags, mode_t mode, struct bbio_file *file,
	  struct stat *st)
{
	struct bb_opened opened = {0};
	struct call call = {
		.request = {.op = BB_OP_OPEN,
			    .flags = flags & O_NOFOLLOW ? BB_FLAG_NOFOLLOW : 0,
			    .arg = {.flags = to_open_flags(flags), .mode = mode}},
		.result = {&opened, sizeof(opened)},
	};
	int rc = run_at(client, &call, at);

	if (rc == 0) {
		memcpy(file, &opened.file, sizeof(*file));
		held_add(client, file);
	}
	if (rc == 0 && st != NULL) {
		to_stat(&opened.attr, st);
	}
	return rc;
}

static int
close_file(struct bbio *client, const struct bbio_file *file, uint32_t flags)
{
	if (file->handle == 0) {
		return 0;
	}
	held_remove(client, file);
	return run_on(client, &(struct call){.request = {.op = BB_OP_CLOSE, .arg.flags = flags}}, file);
}

int
bbio_close(struct bbio *client, const struct bbio_file *file)
{
	return close_file(client, file, 0);
}

int
bbio_close_keeping_locks(struct bbio *client, const struct bbio_file *file)
{
	return close_file(client, file, BB_CLOSE_KEEP_LOCKS);
}

int
bbio_stat(struct bbio *client, const struct bbio_at *at, struct stat *st)
{
	struct bb_attr attr = {0};
	int rc =
		run_at(client, &(struct call){.request.op = BB_OP_STAT, .result = {&attr, sizeof(attr)}}, at);

	if (rc == 0) {
		to_stat(&attr, st);
	}
	return rc;
}

int
bbio_statfs(struct bbio *client, struct statfs *st)
{
	struct bb_statfs space = {0};
	int rc = run(client, &(struct call){.request.op = BB_OP_STATFS, .result = {&space, sizeof(space)}});

	if (rc != 0) {
		return rc;
	}
	*st = (struct statfs){
		.f_type = STATFS_MAGIC,
		.f_bsize = BB_BLOCK_SIZE,
		.f_frsize = BB_BLOCK_SIZE,
		.f_blocks = space.total_bytes / BB_BLOCK_SIZE,
		.f_bfree = space.free_bytes / BB_BLOCK_SIZE,
		.f_bavail = space.free_bytes / BB_BLOCK_SIZE,
		.f_files = space.inodes + space.free_inodes,
		.f_ffree = space.free_inodes,
		.f_namelen = NAME_MAX,
	};
	memcpy(&st->f_fsid, &space.id, sizeof(st->f_fsid));
	return 0;
}

int
bbio_access(struct bbio *client, const struct bbio_at *at, int mask, bool real)
{
	struct call call = {.request = {.op = BB_OP_ACCESS, .arg.mode = (uint32_t)mask}};

	if (real) {
		call.request.arg.flags = BB_ACCESS_AS_OTHER;
		call.request.arg.uid = (uint32_t)SYS(getuid, 0);
		call.request.arg.gid = (uint32_t)SYS(getgid, 0);
	}
	return run_at(client, &call, at);
}

int
bbio_path_of(struct bbio *client, const struct bbio_at *at, char path[BBIO_PATH_MAX])
{
	struct call call = {.request.op = BB_OP_PATH_OF, .result = {path, BBIO_PATH_MAX}};
	int rc = run_at(client, &call, at);

	if (rc == 0) {
		path[bb_min(call.reply.value, BBIO_PATH_MAX - 1)] = '\0';
	}
	return (int)value_or(&call, rc);
}

int
bbio_mkdir(struct bbio *client, const struct bbio_at *at, mode_t mode)
{
	return run_at(client, &(struct call){.request = {.op = BB_OP_MKDIR, .arg.mode = mode}}, at);
}

int
bbio_mknod(struct bbio *client, const struct bbio_at *at, mode_t mode)
{
	return run_at(client, &(struct call){.request = {.op = BB_OP_MKNOD, .arg.mode = mode}}, at);
}

/* For the calls whose second string is not a path to resolve. */
static int
run_with_text(struct bbio *client, struct call *call, const struct bbio_at *at, const char *text)
{
	aim(call, at);
	add_string(call, text);
	return run(client, call);
}

int
bbio_symlink(struct bbio *client, const char *target, const struct bbio_at *at)
{
	return run_with_text(client, &(struct call){.request.op = BB_OP_SYMLINK}, at, target);
}

static int
run_between(struct bbio *client, struct call *call, const struct bbio_at *from, const struct bbio_at *to)
{
	static const struct bbio_file root;

	add_part(call, to->base != NULL ? to->base : &root, sizeof(root));
	aim(call, from);
	add_path(call, to, 1);
	return run(client, call);
}

int
bbio_link(struct bbio *client, const struct bbio_at *from, const struct bbio_at *to)
{
	return run_between(client, &(struct call){.request.op = BB_OP_LINK}, from, to);
}

int
bbio_rename(struct bbio *client, const struct bbio_at *from, const struct bbio_at *to, unsigned flags)
{
	return run_between(client, &(struct call){.request = {.op = BB_OP_RENAME, .arg.flags = flags}}, from,
			   to);
}

int
bbio_unlink(struct bbio *client, const struct bbio_at *at)
{
	return run_at(client, &(struct call){.request.op = BB_OP_UNLINK}, at);
}

int
bbio_rmdir(struct bbio *client, const struct bbio_at *at)
{
	return run_at(client, &(struct call){.request.op = BB_OP_RMDIR}, at);
}

ssize_t
bbio_readlink(struct bbio *client, const struct bbio_at *at, char *target, size_t size)
{
	struct call call = {.request = {.op = BB_OP_READLINK, .flags = BB_FLAG_NOFOLLOW},
			    .result = {target, size}};

	return run_at(client, &call, at) ?: (ssize_t)bb_min(call.reply.value, size);
}

static int
set_attributes(struct bbio *client, const struct bbio_at *at, struct bb_request request,
	       struct bb_times times)
{
	struct call call = {.request = request};

	call.request.op = BB_OP_SETATTR;
	add_part(&call, &times, sizeof(times));
	return run_at(client, &call, at);
}

int
bbio_chmod(struct bbio *client, const struct bbio_at *at, mode_t mode)
{
	return set_attributes(client, at, (struct bb_request){.arg = {.flags = BB_SET_MODE, .mode = mode}},
			      (struct bb_times){0});
}

int
bbio_chown(struct bbio *client, const struct bbio_at *at, uid_t uid, gid_t gid)
{
	uint32_t flags =
		BB_SET_CHOWN | (uid != (uid_t)-1 ? BB_SET_UID : 0) | (gid != (gid_t)-1 ? BB_SET_GID : 0);

	return set_attributes(client, at,
			      (struct bb_request){.arg = {.flags = flags, .uid = uid, .gid = gid}},
			      (struct bb_times){0});
}

/* Returns the flag that sets this time, 0 for none, or -EINVAL. */
static int
from_timespec(const struct timespec *given, struct bb_time *time, int set, int set_now)
{
	if (given == NULL || given->tv_nsec == UTIME_NOW) {
		return set_now;
	}
	if (given->tv_nsec == UTIME_OMIT) {
		return 0;
	}
	*time = (struct bb_time){.sec = given->tv_sec, .nsec = (uint32_t)given->tv_nsec};
	return (uint64_t)given->tv_nsec < BB_NS_PER_SEC ? set : -EINVAL;
}

int
bbio_utimens(struct bbio *client, const struct bbio_at *at, const struct timespec given[2])
{
	struct bb_times times = {0};
	int atime = from_timespec(given, &times.atime, BB_SET_ATIME, BB_SET_ATIME_NOW);
	int mtime =
		from_timespec(given != NULL ? &given[1] : NULL, &times.mtime, BB_SET_MTIME, BB_SET_MTIME_NOW);

	if (atime < 0 || mtime < 0) {
		return -EINVAL;
	}
	return set_attributes(client, at, (struct bb_request){.arg.flags = (uint32_t)(atime | mtime)}, times);
}

int
bbio_truncate(struct bbio *client, const struct bbio_at *at, off_t size)
{
	struct call call = {.request = {.op = BB_OP_TRUNCATE, .offset = (uint64_t)size}};

	return size < 0 ? -EINVAL : run_at(client, &call, at);
}

int
bbio_allocate(struct bbio *client, const struct bbio_file *file, off_t size)
{
	struct call call = {.request = {.op = BB_OP_ALLOCATE, .offset = (uint64_t)size}};

	return size < 0 ? -EINVAL : run_on(client, &call, file);
}

ssize_t
bbio_readdir(struct bbio *client, const struct bbio_file *directory, uint64_t *cookie, void *buffer,
	     size_t size)
{
	struct call call = {.request = {.op = BB_OP_READDIR, .offset = *cookie, .size = size},
			    .result = {buffer, size}};
	int rc = run_on(client, &call, directory);

	if (rc != 0) {
		return rc;
	}
	*cookie = call.reply.value;
	return (ssize_t)bb_min(call.reply.length - sizeof(call.reply), size);
}

static bool
is_attribute_name(const char *name)
{
	return name[0] != '\0' && strnlen(name, XATTR_NAME_MAX + 1) <= XATTR_NAME_MAX;
}

ssize_t
bbio_getxattr(struct bbio *client, const struct bbio_at *at, const char *name, void *value, size_t size)
{
	struct call call = {.request = {.op = BB_OP_GETXATTR, .size = size}, .result = {value, size}};

	return is_attribute_name(name) ? value_or(&call, run_with_text(client, &call, at, name)) : -ERANGE;
}

ssize_t
bbio_listxattr(struct bbio *client, const struct bbio_at *at, char *names, size_t size)
{
	struct call call = {.request = {.op = BB_OP_LISTXATTR, .size = size}, .result = {names, size}};

	return value_or(&call, run_at(client, &call, at));
}

int
bbio_setxattr(struct bbio *client, const struct bbio_at *at, const char *name, const void *value, size_t size,
	      int flags)
{
	struct call call = {.request = {.op = BB_OP_SETXATTR, .arg.flags = (uint32_t)flags}};

	if (!is_attribute_name(name)) {
		return -ERANGE;
	}
	if (size > BB_XATTR_MAX) {
		return size > XATTR_SIZE_MAX ? -E2BIG : -ENOSPC;
	}
	aim(&call, at);
	add_string(&call, name);
	add_part(&call, value, size);
	return run(client, &call);
}

int
bbio_removexattr(struct bbio *client, const struct bbio_at *at, const char *name)
{
	struct call call = {.request.op = BB_OP_REMOVEXATTR};

	return is_attribute_name(name) ? run_with_text(client, &call, at, name) : -ERANGE;
}

static int
run_lock(struct bbio *client, const struct bbio_file *file, enum bb_op op, struct bbio_lock *lock)
{
	static const int types[] = {
		[BB_LOCK_SHARED] = F_RDLCK, [BB_LOCK_EXCLUSIVE] = F_WRLCK, [BB_LOCK_NONE] = F_UNLCK};
	struct bb_lock wire = {.start = lock->start,
			       .end = lock->end,
			       .owner = lock->owner,
			       .pid = lock->pid,
			       .kind = lock->kind};
	struct call call = {.request.op = op, .result = {&wire, sizeof(wire)}};

	while (wire.type < BB_COUNT_OF(types) && types[wire.type] != lock->type) {
		wire.type++;
	}
	add_part(&call, &wire, sizeof(wire));

	int rc = run_on(client, &call, file);

	if (rc == 0 && wire.type < BB_COUNT_OF(types)) {
		*lock = (struct bbio_lock){wire.kind, types[wire.type], wire.start,
					   wire.end,  wire.owner,	wire.pid};
	}
	return rc;
}

int
bbio_setlk(struct bbio *client, const struct bbio_file *file, const struct bbio_lock *lock)
{
	struct bbio_lock copy = *lock;

	return run_lock(client, file, BB_OP_SETLK, &copy);
}

int
bbio_getlk(struct bbio *client, const struct bbio_file *file, struct bbio_lock *lock)
{
	return run_lock(client, file, BB_OP_GETLK, lock);
}

static ssize_t
transfer(struct bbio *client, enum bbio_op op, const struct bbio_file *file, const void *buffer, size_t size,
	 off_t *offset)
{
	struct bbio_io io = {.op = op,
			     .file = *file,
			     .buffer = (void *)buffer,
			     .size = bb_min(size, IO_BYTES_MAX),
			     .offset = *offset};

	if (*offset < 0 || io.size > (uint64_t)(INT64_MAX - *offset)) {
		return -EINVAL;
	}
	client_run(client, &io);
	*offset = io.offset;
	return io.result;
}

ssize_t
bbio_pread(struct bbio *client, const struct bbio_file *file, void *buffer, size_t size, off_t offset)
{
	return transfer(client, BBIO_READ, file, buffer, size, &offset);
}

ssize_t
bbio_pwrite(struct bbio *client, const struct bbio_file *file, const void *buffer, size_t size, off_t offset)
{
	return transfer(client, BBIO_WRITE, file, buffer, size, &offset);
}

ssize_t
bbio_append(struct bbio *client, const struct bbio_file *file, const void *buffer, size_t size, off_t *offset)
{
	*offset = 0;
	return transfer(client, OP_APPEND, file, buffer, size, offset);
}

int
bbio_fsync(struct bbio *client, const struct bbio_file *file)
{
	return (int)transfer(client, BBIO_FSYNC, file, NULL, 0, &(off_t){0});
}

off_t
bbio_seek(struct bbio *client, const struct bbio_file *file, off_t offset, int whence)
{
	struct call call = {
		.request = {.op = BB_OP_SEEK, .offset = (uint64_t)offset, .arg.flags = (uint32_t)whence}};

	return offset < 0 ? -ENXIO : value_or(&call, run_on(client, &call, file));
}
