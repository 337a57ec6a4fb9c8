/* Making, removing and listing names. */
#include <dirent.h>

#include "forward/calls/walk.h"

_Static_assert(offsetof(struct bb_entry, name) == offsetof(struct dirent64, d_name),
	       "entries are passed through");

static int
at_entry(struct forward_call *call, int (*act)(const struct forward_call *call, const struct place *place))
{
	struct place place;
	int rc = walk(call, 0, WALK_TO_ENTRY, &place);

	rc = rc ?: act(call, &place);
	walk_leave(&place);
	return rc;
}

static int
make_directory(const struct forward_call *call, const struct place *place)
{
	return bb_status(mkdirat(place->directory, place->name, call->wire->arg.mode & ALLPERMS));
}

int
forward_mkdir(struct forward_call *call)
{
	return at_entry(call, make_directory);
}

/* As in the store, there are only regular files. */
static int
make_node(const struct forward_call *call, const struct place *place)
{
	mode_t mode = call->wire->arg.mode;

	if ((mode & S_IFMT) != 0 && !S_ISREG(mode)) {
		return S_ISLNK(mode) ? -EINVAL : -EPERM;
	}
	return bb_status(mknodat(place->directory, place->name, S_IFREG | (mode & ALLPERMS), 0));
}

int
forward_mknod(struct forward_call *call)
{
	return at_entry(call, make_node);
}

static int
make_link(const struct forward_call *call, const struct place *place)
{
	return bb_status(symlinkat(call->request->payload.strings[1], place->directory, place->name));
}

int
forward_symlink(struct forward_call *call)
{
	return call->request->payload.strings[1][0] != '\0' ? at_entry(call, make_link) : -ENOENT;
}

static int
remove_file(const struct forward_call *call, const struct place *place)
{
	(void)call;
	return bb_status(unlinkat(place->directory, place->name, 0));
}

int
forward_unlink(struct forward_call *call)
{
	return at_entry(call, remove_file);
}

static int
remove_directory(const struct forward_call *call, const struct place *place)
{
	(void)call;
	return place->is_root ? -EBUSY : bb_status(unlinkat(place->directory, place->name, AT_REMOVEDIR));
}

int
forward_rmdir(struct forward_call *call)
{
	return at_entry(call, remove_directory);
}

static int
link_to(struct forward_call *call, int fd)
{
	struct place to;
	int rc = walk(call, 1, WALK_TO_ENTRY, &to);

	rc = rc
		     ?: bb_status(linkat(AT_FDCWD, backing_fd_path(fd).text, to.directory, to.name,
					 AT_SYMLINK_FOLLOW));
	walk_leave(&to);
	return rc;
}

int
forward_link(struct forward_call *call)
{
	return walk_and(call, link_to);
}

int
forward_rename(struct forward_call *call)
{
	uint32_t flags = call->wire->arg.flags;
	struct place from, to;

	if (flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE)) {
		return -EINVAL;
	}
	int rc = walk(call, 0, WALK_TO_ENTRY, &from);

	if (rc == 0) {
		rc = walk(call, 1, WALK_TO_ENTRY, &to);
		if (rc == 0) {
			rc = bb_status(renameat2(from.directory, from.name, to.directory, to.name, flags));
		} else if (rc != -BB_EESCAPED) {
			/* The kernel would have found first what is wrong with the first directory. */
			rc = bb_status(fstatat(from.directory, ".", &(struct stat){0}, 0)) ?: rc;
		}
		walk_leave(&to);
	}
	walk_leave(&from);
	return rc;
}

static int
give_text(struct forward_call *call, ssize_t length)
{
	call->request->reply.value = (uint64_t)length;
	request_set_result(call->request, (size_t)length);
	return 0;
}

static int
tell_path(struct forward_call *call, int fd)
{
	int length = walk_path_of(call->forward, fd, call->result);

	return length < 0 ? length : give_text(call, length);
}

int
forward_path_of(struct forward_call *call)
{
	return walk_and(call, tell_path);
}

static int
read_link(struct forward_call *call, int fd)
{
	ssize_t length = readlinkat(fd, "", call->result, BB_PATH_MAX);

	if (length >= 0) {
		return give_text(call, length);
	}
	/* That is how the kernel says, of an empty path, that it is no link. */
	return errno == ENOENT ? -EINVAL : -errno;
}

int
forward_readlink(struct forward_call *call)
{
	return walk_and(call, read_link);
}

int
forward_readdir(struct forward_call *call)
{
	struct descriptor *directory = call->bases[0];
	size_t room = bb_min(call->wire->size, BB_INLINE_READ_MAX);
	struct stat st;

	if (fstat(directory->fd, &st) == 0 && !S_ISDIR(st.st_mode)) {
		return -ENOTDIR;
	}
	/* The kernel leaves the padding of each entry as it finds it, which was another request's. */
	memset(call->result, 0, room);
	pthread_mutex_lock(&directory->position);

	ssize_t size = lseek(directory->fd, (off_t)call->wire->offset, SEEK_SET) < 0
			       ? -1
			       : getdents64(directory->fd, call->result, room);
	int rc = bb_status(size);

	pthread_mutex_unlock(&directory->position);
	call->request->reply.value = call->wire->offset;
	for (ssize_t at = 0; at < size;) {
		struct bb_entry *entry = (struct bb_entry *)((char *)call->result + at);

		entry->ino = descriptors_ino(&call->forward->descriptors,
					     &(struct stat){.st_dev = st.st_dev, .st_ino = entry->ino});
		call->request->reply.value = entry->cookie;
		at += entry->length;
	}
	request_set_result(call->request, size > 0 ? (size_t)size : 0);
	return rc;
}
