/* Making, removing and listing names. */
#include <dirent.h>

#include "forward/calls/walk.h"

_Static_assert(offsetof(struct bb_entry, name) == offsetof(struct dirent64, d_name),
	       "entries are passed through");

static int
at_entry(struct visit *visit, int (*act)(const struct visit *visit, const struct place *place))
{
	struct place place;
	int rc = walk(visit, 0, WALK_TO_ENTRY, &place);

	rc = rc ?: act(visit, &place);
	walk_leave(&place);
	return rc;
}

static int
make_directory(const struct visit *visit, const struct place *place)
{
	return bb_status(mkdirat(place->directory, place->name, visit->wire->arg.mode & ALLPERMS));
}

int
forward_mkdir(struct visit *visit)
{
	return at_entry(visit, make_directory);
}

/* As in the store, there are only regular files. */
static int
make_node(const struct visit *visit, const struct place *place)
{
	mode_t mode = visit->wire->arg.mode;

	if ((mode & S_IFMT) != 0 && !S_ISREG(mode)) {
		return S_ISLNK(mode) ? -EINVAL : -EPERM;
	}
	return bb_status(mknodat(place->directory, place->name, S_IFREG | (mode & ALLPERMS), 0));
}

int
forward_mknod(struct visit *visit)
{
	return at_entry(visit, make_node);
}

static int
make_link(const struct visit *visit, const struct place *place)
{
	return bb_status(symlinkat(visit->request->payload.strings[1], place->directory, place->name));
}

int
forward_symlink(struct visit *visit)
{
	return visit->request->payload.strings[1][0] != '\0' ? at_entry(visit, make_link) : -ENOENT;
}

static int
remove_file(const struct visit *visit, const struct place *place)
{
	(void)visit;
	return bb_status(unlinkat(place->directory, place->name, 0));
}

int
forward_unlink(struct visit *visit)
{
	return at_entry(visit, remove_file);
}

static int
remove_directory(const struct visit *visit, const struct place *place)
{
	(void)visit;
	return place->is_root ? -EBUSY : bb_status(unlinkat(place->directory, place->name, AT_REMOVEDIR));
}

int
forward_rmdir(struct visit *visit)
{
	return at_entry(visit, remove_directory);
}

static int
link_to(struct visit *visit, int fd)
{
	struct place to;
	int rc = walk(visit, 1, WALK_TO_ENTRY, &to);

	rc = rc ?: bb_status(linkat(AT_FDCWD, fd_path(fd).text, to.directory, to.name, AT_SYMLINK_FOLLOW));
	walk_leave(&to);
	return rc;
}

int
forward_link(struct visit *visit)
{
	return walk_and(visit, link_to);
}

int
forward_rename(struct visit *visit)
{
	uint32_t flags = visit->wire->arg.flags;
	struct place from, to;

	if (flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE)) {
		return -EINVAL;
	}
	int rc = walk(visit, 0, WALK_TO_ENTRY, &from);

	if (rc == 0) {
		rc = walk(visit, 1, WALK_TO_ENTRY, &to);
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
give_text(struct visit *visit, ssize_t length)
{
	visit->request->reply.value = (uint64_t)length;
	request_set_result(visit->request, (size_t)length);
	return 0;
}

static int
tell_path(struct visit *visit, int fd)
{
	int length = walk_path_of(fd, visit->result);

	return length < 0 ? length : give_text(visit, length);
}

int
forward_path_of(struct visit *visit)
{
	return walk_and(visit, tell_path);
}

static int
read_link(struct visit *visit, int fd)
{
	ssize_t length = readlinkat(fd, "", visit->result, BB_PATH_MAX);

	/* That is how the kernel says, of an empty path, that it is no link. */
	return length >= 0 ? give_text(visit, length) : errno == ENOENT ? -EINVAL : -errno;
}

int
forward_readlink(struct visit *visit)
{
	return walk_and(visit, read_link);
}

int
forward_readdir(struct visit *visit)
{
	struct descriptor *directory = visit->bases[0];
	size_t room = bb_min(visit->wire->size, BB_INLINE_READ_MAX);
	struct stat st;

	if (fstat(directory->fd, &st) == 0 && !S_ISDIR(st.st_mode)) {
		return -ENOTDIR;
	}
	/* The kernel leaves the padding of each entry as it finds it, which was another request's. */
	memset(visit->result, 0, room);
	pthread_mutex_lock(&directory->position);

	ssize_t size = lseek(directory->fd, (off_t)visit->wire->offset, SEEK_SET) < 0
			       ? -1
			       : getdents64(directory->fd, visit->result, room);
	int rc = bb_status(size);

	pthread_mutex_unlock(&directory->position);
	visit->request->reply.value = visit->wire->offset;
	for (ssize_t at = 0; at < size;) {
		struct bb_entry *entry = (struct bb_entry *)((char *)visit->result + at);

		entry->ino = descriptors_ino(&(struct stat){.st_dev = st.st_dev, .st_ino = entry->ino});
		visit->request->reply.value = entry->cookie;
		at += entry->length;
	}
	request_set_result(visit->request, size > 0 ? (size_t)size : 0);
	return rc;
}
