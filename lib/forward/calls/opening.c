/* Opening and closing. */
#include "cluster/cluster.h"
#include "forward/calls/walk.h"

/* A name may turn into a symbolic link between the walk and the open. */
#define RACES_MAX 8

int
forward_begin_open(struct forward_call *call)
{
	uint32_t flags = call->wire->arg.flags;
	bool unnamed_wrongly =
		(flags & BB_OPEN_UNNAMED) && !((flags & BB_OPEN_WRITE) && (flags & BB_OPEN_DIRECTORY));

	/* A resent open takes the file that it opened, which its mode may not let it open again. */
	if (call->repeated) {
		const struct bb_file name =
			files_name(call->forward->clients, call->session, call->wire->request_id,
				   call->request->reply.value, files_handle_bits(flags));

		call->bases[1] = name.handle != 0 ? descriptor_get(&call->forward->descriptors, &name) : NULL;
	}
	call->wants_direct = call->forward->settings.direct;
	return unnamed_wrongly || ((flags & BB_OPEN_CREATE) && (flags & BB_OPEN_DIRECTORY)) ? -EINVAL : 0;
}

static int
access_mode(uint32_t flags)
{
	return !(flags & BB_OPEN_WRITE) ? O_RDONLY : flags & BB_OPEN_READ ? O_RDWR : O_WRONLY;
}

/* A resent open must not fail on its own file, or empty it again. */
static int
system_flags(const struct forward_call *call)
{
	uint32_t flags = call->wire->arg.flags;
	uint32_t first = call->repeated ? 0 : flags;

	return access_mode(flags) | O_CLOEXEC | (flags & BB_OPEN_CREATE ? O_CREAT : 0) |
	       (flags & BB_OPEN_UNNAMED ? O_TMPFILE : 0) | (flags & BB_OPEN_DIRECTORY ? O_DIRECTORY : 0) |
	       (first & BB_OPEN_EXCLUSIVE ? O_EXCL : 0) | (first & BB_OPEN_TRUNCATE ? O_TRUNC : 0);
}

static enum walk_end
how_to_walk(const struct bb_request *wire)
{
	bool nofollow = wire->flags & BB_FLAG_NOFOLLOW;

	if (wire->arg.flags & BB_OPEN_CREATE) {
		return nofollow || (wire->arg.flags & BB_OPEN_EXCLUSIVE) ? WALK_TO_ENTRY : WALK_CREATING;
	}
	return nofollow ? WALK_NOFOLLOW : WALK_FOLLOW;
}

/* A device or a FIFO would be this node's, not the client's. */
static int
check_type(const struct stat *st, uint32_t flags)
{
	if ((flags & BB_OPEN_DIRECTORY) && !S_ISDIR(st->st_mode)) {
		return -ENOTDIR;
	}
	if ((flags & BB_OPEN_PATH) || S_ISREG(st->st_mode) || S_ISDIR(st->st_mode)) {
		return 0;
	}
	return S_ISLNK(st->st_mode) ? -ELOOP : -ENXIO;
}

static int
create_at(const struct forward_call *call, const struct place *place, int flags)
{
	struct stat st;
	bool is_there = !(flags & O_EXCL) && strchr(place->name, '/') == NULL &&
			fstatat(place->directory, place->name, &st, AT_SYMLINK_NOFOLLOW) == 0;

	if (strcmp(place->name, "..") == 0) {
		return flags & O_EXCL ? -EEXIST : -EISDIR;
	}
	int rc = is_there ? check_type(&st, 0) : 0;

	return rc ?: backing_open_at(place->directory, place->name, flags | O_NOFOLLOW, call->wire->arg.mode);
}

static int
open_place(const struct forward_call *call, const struct place *place)
{
	uint32_t asked = call->wire->arg.flags;
	int flags = system_flags(call);
	struct stat st;

	if ((flags & O_CREAT) && !(asked & BB_OPEN_PATH) && place->name[0] != '\0') {
		return create_at(call, place, flags);
	}
	int rc = fstat(place->fd, &st) != 0 ? -errno : check_type(&st, asked);

	if (rc != 0) {
		return rc;
	}
	/* A pin must not share the open file of its base, whose locks and closing are its own. */
	int fd = open(backing_fd_path(place->fd).text, asked & BB_OPEN_PATH ? O_PATH | O_CLOEXEC : flags,
		      call->wire->arg.mode & ALLPERMS);

	return fd >= 0 ? fd : -errno;
}

static int
open_path(struct forward_call *call)
{
	enum walk_end end = how_to_walk(call->wire);

	for (int races = 0;; races++) {
		struct place place;
		int walked = walk(call, 0, end, &place);
		int fd = walked ?: open_place(call, &place);

		walk_leave(&place);
		if (walked != 0 || fd != -ELOOP || end != WALK_CREATING || races == RACES_MAX) {
			return fd;
		}
	}
}

/* For a handle that is never closed. A removed file's descriptor would keep its space. */
static void
keep_path(const struct forward *forward, struct descriptor *opened, bool is_directory)
{
	char path[BB_PATH_MAX];

	opened->path = walk_path_of(forward, opened->fd, path) > 0 ? strdup(path + 1) : NULL;
	if (!is_directory && opened->path != NULL) {
		close(opened->fd);
		opened->fd = -1;
	}
}

int
forward_open(struct forward_call *call)
{
	uint32_t flags = call->wire->arg.flags;
	struct bb_attr *attr = &((struct bb_opened *)call->result)->attr;
	int fd = call->bases[1] != NULL ? fcntl(call->bases[1]->fd, F_DUPFD_CLOEXEC, 0) : open_path(call);

	if (fd < 0) {
		return call->bases[1] != NULL ? -errno : fd;
	}
	int rc = forward_describe(call->forward, fd, attr)
			 ?: check_type(&(struct stat){.st_mode = attr->mode}, flags & BB_OPEN_PATH);

	call->opened = rc == 0 ? descriptor_create(fd) : NULL;
	if (call->opened == NULL) {
		close(fd);
		return rc ?: -ENOMEM;
	}
	call->request->reply.value = attr->ino; /* to be remembered */
	if ((flags & (BB_OPEN_PATH | BB_OPEN_PIN)) == BB_OPEN_PATH) {
		keep_path(call->forward, call->opened, S_ISDIR(attr->mode));
	} else if (call->wants_direct && S_ISREG(attr->mode) && !(flags & BB_OPEN_PATH)) {
		call->opened->direct_fd =
			open(backing_fd_path(fd).text, access_mode(flags) | O_DIRECT | O_CLOEXEC);
	}
	return 0;
}

int
forward_finish_open(struct forward_call *call)
{
	struct forward *forward = call->forward;
	struct bb_opened *opened = call->result;
	int rc = -ESHUTDOWN;

	if (!call->session->ended) {
		rc = files_open(forward->clients, call->session, call->wire->request_id, opened->attr.ino,
				files_handle_bits(call->wire->arg.flags), &opened->file);
	}
	if (rc != 0) {
		descriptor_put(&forward->descriptors, call->opened);
		return rc;
	}
	descriptors_personalise(&forward->descriptors, &opened->file, call->session->caller.uid,
				cluster_secret(forward->cluster));
	descriptor_list(&forward->descriptors, call->opened, &opened->file);
	request_set_result(call->request, sizeof(*opened));
	return 0;
}

/* The last close is answered when it is done: a network file system reports failed writes there. */
static void
go_on_closing(struct forward_call *call)
{
	if (call->bases[0] != NULL && descriptor_is_last_hold(call->bases[0])) {
		forward_call_submit(call);
	} else {
		forward_call_end(call, 0);
	}
}

int
forward_begin_close(struct forward_call *call)
{
	const struct bb_file *file = &call->wire->file;

	call->bases[0] = file->handle != 0 ? descriptor_get(&call->forward->descriptors, file) : NULL;
	forward_call_locally(call, op_close);
	forward_await_locks(call, go_on_closing);
	return OP_PENDING;
}

int
forward_close(struct forward_call *call)
{
	return descriptor_close(call->bases[0]);
}
