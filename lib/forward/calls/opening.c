/* Opening and closing. */
#include "forward/calls/walk.h"
#include "forward/transfers.h"
#include "meta/clients/files.h"
#include "meta/ops/ops.h"
#include "rpc/session.h"

/* A name may turn into a symbolic link between the walk and the open. */
#define RACES_MAX 8

int
forward_begin_open(struct visit *visit)
{
	uint32_t flags = visit->wire->arg.flags;
	bool unnamed_wrongly =
		(flags & BB_OPEN_UNNAMED) && !((flags & BB_OPEN_WRITE) && (flags & BB_OPEN_DIRECTORY));

	/* A resent open takes the file that it opened, which its mode may not let it open again. */
	if (visit->repeated) {
		const struct bb_file name = files_name(visit->session, visit->wire->token,
						       visit->request->reply.value, files_handle_bits(flags));

		visit->bases[1] = name.handle != 0 ? descriptor_get(&name) : NULL;
	}
	visit->wants_direct = g_transfer_settings.direct;
	return unnamed_wrongly || ((flags & BB_OPEN_CREATE) && (flags & BB_OPEN_DIRECTORY)) ? -EINVAL : 0;
}

static int
access_mode(uint32_t flags)
{
	return !(flags & BB_OPEN_WRITE) ? O_RDONLY : flags & BB_OPEN_READ ? O_RDWR : O_WRONLY;
}

/* A resent open must not fail on its own file, or empty it again. */
static int
system_flags(const struct visit *visit)
{
	uint32_t flags = visit->wire->arg.flags;
	uint32_t first = visit->repeated ? 0 : flags;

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
create_at(const struct visit *visit, const struct place *place, int flags)
{
	struct stat st;
	bool is_there = !(flags & O_EXCL) && strchr(place->name, '/') == NULL &&
			fstatat(place->directory, place->name, &st, AT_SYMLINK_NOFOLLOW) == 0;

	if (strcmp(place->name, "..") == 0) {
		return flags & O_EXCL ? -EEXIST : -EISDIR;
	}
	int rc = is_there ? check_type(&st, 0) : 0;

	return rc
		       ?: backing_open_at(place->directory, place->name, flags | O_NOFOLLOW,
					  visit->wire->arg.mode);
}

static int
open_place(const struct visit *visit, const struct place *place)
{
	uint32_t asked = visit->wire->arg.flags;
	int flags = system_flags(visit);
	struct stat st;

	if ((flags & O_CREAT) && !(asked & BB_OPEN_PATH) && place->name[0] != '\0') {
		return create_at(visit, place, flags);
	}
	int rc = fstat(place->fd, &st) != 0 ? -errno : check_type(&st, asked);

	if (rc != 0) {
		return rc;
	}
	/* A pin must not share the open file of its base, whose locks and closing are its own. */
	int fd = open(fd_path(place->fd).text, asked & BB_OPEN_PATH ? O_PATH | O_CLOEXEC : flags,
		      visit->wire->arg.mode & ALLPERMS);

	return fd >= 0 ? fd : -errno;
}

static int
open_path(struct visit *visit)
{
	enum walk_end end = how_to_walk(visit->wire);

	for (int races = 0;; races++) {
		struct place place;
		int walked = walk(visit, 0, end, &place);
		int fd = walked ?: open_place(visit, &place);

		walk_leave(&place);
		if (walked != 0 || fd != -ELOOP || end != WALK_CREATING || races == RACES_MAX) {
			return fd;
		}
	}
}

/* For a handle that is never closed. A removed file's descriptor would keep its space. */
static void
keep_path(struct descriptor *opened, bool is_directory)
{
	char path[BB_PATH_MAX];

	opened->path = walk_path_of(opened->fd, path) > 0 ? strdup(path + 1) : NULL;
	if (!is_directory && opened->path != NULL) {
		close(opened->fd);
		opened->fd = -1;
	}
}

int
forward_open(struct visit *visit)
{
	uint32_t flags = visit->wire->arg.flags;
	struct bb_attr *attr = &((struct bb_opened *)visit->result)->attr;
	int fd = visit->bases[1] != NULL ? fcntl(visit->bases[1]->fd, F_DUPFD_CLOEXEC, 0) : open_path(visit);

	if (fd < 0) {
		return visit->bases[1] != NULL ? -errno : fd;
	}
	int rc = forward_describe(fd, attr)
			 ?: check_type(&(struct stat){.st_mode = attr->mode}, flags & BB_OPEN_PATH);

	visit->opened = rc == 0 ? descriptor_create(fd) : NULL;
	if (visit->opened == NULL) {
		close(fd);
		return rc ?: -ENOMEM;
	}
	visit->request->reply.value = attr->ino; /* to be remembered */
	if ((flags & (BB_OPEN_PATH | BB_OPEN_PIN)) == BB_OPEN_PATH) {
		keep_path(visit->opened, S_ISDIR(attr->mode));
	} else if (visit->wants_direct && S_ISREG(attr->mode) && !(flags & BB_OPEN_PATH)) {
		visit->opened->direct_fd = open(fd_path(fd).text, access_mode(flags) | O_DIRECT | O_CLOEXEC);
	}
	return 0;
}

int
forward_finish_open(struct visit *visit)
{
	struct bb_opened *opened = visit->result;
	int rc = visit->session->ended ? -ESHUTDOWN
				       : files_open(visit->session, visit->wire->token, opened->attr.ino,
						    files_handle_bits(visit->wire->arg.flags), &opened->file);

	if (rc != 0) {
		descriptor_put(visit->opened);
		return rc;
	}
	descriptors_personalise(&opened->file, visit->session->caller.uid);
	descriptor_list(visit->opened, &opened->file);
	request_set_result(visit->request, sizeof(*opened));
	return 0;
}

/* The last close is answered when it is done: a network file system reports failed writes there. */
void
forward_go_on_closing(struct visit *visit)
{
	if (visit->bases[0] != NULL && descriptor_is_last_hold(visit->bases[0])) {
		visit_submit(visit);
	} else {
		visit_end(visit, 0);
	}
}

int
forward_begin_close(struct visit *visit)
{
	const struct bb_file *file = &visit->wire->file;

	visit->bases[0] = file->handle != 0 ? descriptor_get(file) : NULL;
	visit_borrow(visit, op_close);
	if (!forward_await_locks(visit)) {
		forward_go_on_closing(visit);
	}
	return VISIT_TAKEN;
}

int
forward_close(struct visit *visit)
{
	return descriptor_close(visit->bases[0]);
}
