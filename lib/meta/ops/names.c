/* The operations on names: opening, making, removing and listing. */
#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "meta/clients/client.h"
#include "meta/meta.h"
#include "meta/ops/ops.h"

#define PERMISSION_BITS 07777

/* Whether a file that was there already may be opened in this way. */
static int
check_existing(struct call *call, uint64_t ino, uint32_t flags)
{
	bool writes = flags & (BB_OPEN_WRITE | BB_OPEN_TRUNCATE);
	struct bbfs_attr attr;
	int rc = bbfs_getattr(call->fs, ino, &attr);

	if (rc != 0) {
		return rc;
	}
	if ((flags & BB_OPEN_CREATE) && (flags & BB_OPEN_EXCLUSIVE)) {
		return -EEXIST;
	}
	if ((flags & BB_OPEN_DIRECTORY) && !S_ISDIR(attr.mode)) {
		return -ENOTDIR;
	}
	if (flags & BB_OPEN_PATH) {
		return 0;
	}
	if (S_ISLNK(attr.mode)) {
		return -ELOOP;
	}
	if (S_ISDIR(attr.mode) && (writes || (flags & BB_OPEN_CREATE))) {
		return -EISDIR;
	}
	return bbfs_access(call->fs, &call->caller, ino,
			   (flags & BB_OPEN_READ ? R_OK : 0) | (writes ? W_OK : 0));
}

static enum bbfs_follow
how_to_follow(const struct call *call)
{
	bool nofollow = call->wire->flags & BB_FLAG_NOFOLLOW;

	if (call->wire->arg.flags & BB_OPEN_CREATE) {
		return nofollow || (call->wire->arg.flags & BB_OPEN_EXCLUSIVE) ? BBFS_ENTRY_ONLY
									       : BBFS_CREATING;
	}
	return nofollow ? BBFS_NOFOLLOW : BBFS_FOLLOW;
}

static int
find_or_create(struct meta *meta, struct call *call, uint64_t *ino, bool *created)
{
	uint32_t flags = call->wire->arg.flags;
	struct bbfs_place place;

	if ((flags & BB_OPEN_CREATE) && (flags & BB_OPEN_DIRECTORY)) {
		return -EINVAL;
	}
	int rc = call_resolve(meta, call, 0, how_to_follow(call), &place);

	if (rc != 0) {
		return rc;
	}
	if ((flags & BB_OPEN_CREATE) && place.trailing_slash) {
		return -EISDIR;
	}
	*ino = place.ino;
	*created = place.ino == 0;
	if (!*created) {
		return check_existing(call, place.ino, flags);
	}
	if (!(flags & BB_OPEN_CREATE)) {
		return -ENOENT;
	}
	return bbfs_create(call->fs, &call->caller, &place,
			   S_IFREG | (call->wire->arg.mode & PERMISSION_BITS), NULL, ino);
}

static int
grant(struct call *call, uint64_t ino)
{
	uint32_t bits = files_handle_bits(call->wire->arg.flags);
	struct bb_opened *opened = call->result;
	int rc = call_describe(call, ino, &opened->attr)
			 ?: files_open(call->session->client->clients, call->session, call->wire->request_id,
				       ino, bits, &opened->file);

	request_set_result(call->request, rc == 0 ? sizeof(*opened) : 0);
	return rc;
}

static int
open_unnamed(struct meta *meta, struct call *call)
{
	uint32_t flags = call->wire->arg.flags;
	uint64_t directory, ino;

	if (!(flags & BB_OPEN_WRITE) || !(flags & BB_OPEN_DIRECTORY) || (flags & BB_OPEN_CREATE)) {
		return -EINVAL;
	}
	int rc = call_find(meta, call, &directory)
			 ?: bbfs_create_unnamed(call->fs, &call->caller, directory,
						S_IFREG | (call->wire->arg.mode & PERMISSION_BITS),
						!(flags & BB_OPEN_EXCLUSIVE), &ino);

	if (rc == 0) {
		rc = grant(call, ino);
		bbfs_release(call->fs, ino);
	}
	return rc;
}

/* After a failure, the client is never told the handle under which it may have had the file open. */
static void
abandon_open(struct call *call, uint64_t ino)
{
	struct clients *clients = call->session->client->clients;
	struct bb_file file = files_name(clients, call->session, call->wire->request_id, ino,
					 files_handle_bits(call->wire->arg.flags));

	files_close(clients, call->session, &file, true);
}

static void
on_emptied(struct bbfs_io *io, int status)
{
	struct call call = call_of(request_of_io(io));

	if (status == 0) {
		status = call.session->ended ? -ESHUTDOWN : grant(&call, io->ino);
	} else {
		abandon_open(&call, io->ino);
	}
	request_return(call.request, status);
}

int
op_open(struct meta *meta, struct call *call)
{
	const struct bb_request *wire = call->wire;
	uint64_t ino = 0;
	bool created = false;

	/* Such a handle would need no right, and could take locks. */
	if (!(wire->arg.flags & (BB_OPEN_READ | BB_OPEN_WRITE | BB_OPEN_PATH))) {
		return -EINVAL;
	}
	/*
	 * The name may have been removed or replaced since an earlier copy of this request opened its file.
	 * Going on with another file would leave that one open under a handle that the client has never been
	 * told.
	 */
	if (wire->flags & BB_FLAG_RESENT) {
		ino = files_resume_open(meta->clients, call->session, wire->request_id,
					files_handle_bits(wire->arg.flags));
	}
	if (call->repeated && call->earlier_result != 0) {
		return grant(call, call->earlier_result);
	}
	if (wire->arg.flags & BB_OPEN_UNNAMED) {
		return open_unnamed(meta, call);
	}
	int rc = ino != 0 ? check_existing(call, ino, wire->arg.flags)
			  : find_or_create(meta, call, &ino, &created);

	if (rc != 0) {
		abandon_open(call, ino);
		return rc;
	}
	if (created || call->repeated ||
	    (call->wire->arg.flags & (BB_OPEN_TRUNCATE | BB_OPEN_PATH)) != BB_OPEN_TRUNCATE) {
		return grant(call, ino);
	}
	/*
	 * Another client may remove the file while it is being emptied, or before this request is resent if
	 * its session is lost meanwhile. The open must still succeed, so the client holds the file from now
	 * on.
	 */
	rc = files_open(meta->clients, call->session, call->wire->request_id, ino,
			files_handle_bits(call->wire->arg.flags), &(struct bb_file){0});
	if (rc == 0) {
		call_truncate(meta, call, ino, 0, on_emptied);
	}
	return rc ?: OP_PENDING;
}

static int
set_text_result(struct call *call, int length)
{
	if (length >= 0) {
		call->request->reply.value = (uint64_t)length;
		request_set_result(call->request, (size_t)length);
	}
	return length < 0 ? length : 0;
}

int
op_path_of(struct meta *meta, struct call *call)
{
	uint64_t ino;
	int rc = call_find(meta, call, &ino) ?: bbfs_path_of(call->fs, ino, call->result);

	return set_text_result(call, rc < 0 ? rc : (int)strlen(call->result));
}

int
op_readlink(struct meta *meta, struct call *call)
{
	uint64_t ino;

	return call_find(meta, call, &ino)
		       ?: set_text_result(call, bbfs_readlink(call->fs, ino, call->result));
}

static int
create(struct meta *meta, struct call *call, uint32_t mode, const char *link_target)
{
	struct bbfs_place place;
	uint64_t ino;

	return call_resolve(meta, call, 0, BBFS_ENTRY_ONLY, &place)
		       ?: bbfs_create(call->fs, &call->caller, &place, mode, link_target, &ino);
}

int
op_mkdir(struct meta *meta, struct call *call)
{
	struct bbfs_place place;

	return call_resolve(meta, call, 0, BBFS_ENTRY_ONLY, &place)
		       ?: trees_mkdir(meta, call, &place, S_IFDIR | (call->wire->arg.mode & PERMISSION_BITS));
}

/* The store makes only regular files, but says first what else is wrong with the path. */
int
op_mknod(struct meta *meta, struct call *call)
{
	uint32_t type = call->wire->arg.mode & S_IFMT;

	if (type == S_IFDIR || type == S_IFLNK) {
		return type == S_IFDIR ? -EPERM : -EINVAL;
	}
	return create(meta, call, (type ?: S_IFREG) | (call->wire->arg.mode & PERMISSION_BITS), NULL);
}

int
op_symlink(struct meta *meta, struct call *call)
{
	const char *target = call->request->payload.strings[1];

	return target[0] != '\0' ? create(meta, call, S_IFLNK | 0777, target) : -ENOENT;
}

int
op_link(struct meta *meta, struct call *call)
{
	struct bbfs_place place;
	uint64_t ino;
	int rc = call_find(meta, call, &ino) ?: call_resolve(meta, call, 1, BBFS_ENTRY_ONLY, &place);

	return rc ?: bbfs_link(call->fs, &call->caller, ino, &place);
}

/* An unlink may name the inode and the mtime that its caller saw, so as not to remove a newer file. */
static int
check_unchanged(const struct call *call, uint64_t ino)
{
	struct bbfs_attr attr;

	if (call->wire->offset == 0 || bbfs_getattr(call->fs, ino, &attr) != 0) {
		return 0;
	}
	uint64_t mtime_ns = (uint64_t)attr.mtime.sec * BB_NS_PER_SEC + attr.mtime.nsec;

	return ino == call->wire->offset && mtime_ns == call->wire->size ? 0 : -ESTALE;
}

int
op_unlink(struct meta *meta, struct call *call)
{
	struct bbfs_place place;
	int rc = call_resolve(meta, call, 0, BBFS_ENTRY_ONLY, &place) ?: check_unchanged(call, place.ino);

	return rc ?: bbfs_remove(call->fs, &call->caller, &place, false);
}

int
op_rmdir(struct meta *meta, struct call *call)
{
	struct bbfs_place place;

	return call_resolve(meta, call, 0, BBFS_ENTRY_ONLY, &place) ?: trees_rmdir(meta, call, &place);
}

int
op_rename(struct meta *meta, struct call *call)
{
	struct bbfs_place from, to;
	int rc = call_resolve(meta, call, 0, BBFS_ENTRY_ONLY, &from);

	rc = rc ?: call_resolve(meta, call, 1, BBFS_ENTRY_ONLY, &to);
	return rc ?: trees_rename(meta, call, &from, &to, call->wire->arg.flags);
}

struct listing {
	char *bytes;
	size_t size;
	size_t room;
	uint64_t cookie;
	bool is_full;
};

static bool
list_entry(void *context, const char *name, uint64_t ino, uint32_t mode, uint64_t cookie)
{
	struct listing *listing = context;
	struct bb_entry *entry = (struct bb_entry *)(listing->bytes + listing->size);
	size_t name_bytes = strlen(name) + 1;
	size_t length = bb_record_span(offsetof(struct bb_entry, name) + name_bytes);

	listing->is_full = listing->size + length > listing->room;
	if (listing->is_full) {
		return false;
	}
	memset(entry, 0, length);
	entry->ino = ino;
	entry->cookie = listing->cookie = cookie;
	entry->length = (uint16_t)length;
	entry->type = IFTODT(mode);
	memcpy(entry->name, name, name_bytes);
	listing->size += length;
	return true;
}

int
op_readdir(struct meta *meta, struct call *call)
{
	struct listing listing = {.bytes = call->result,
				  .room = bb_min(call->wire->size, BB_INLINE_READ_MAX),
				  .cookie = call->wire->offset};
	int rc = bbfs_readdir(meta->store->fs, call->wire->file.ino, listing.cookie, list_entry, &listing);

	if (rc != 0 || (listing.is_full && listing.size == 0)) {
		return rc ?: -EINVAL;
	}
	call->request->reply.value = listing.cookie;
	request_set_result(call->request, listing.size);
	return 0;
}
