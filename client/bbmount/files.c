/* The requests that open, use and close files and directories. */
#include <dirent.h>
#include <stdlib.h>
#include <unistd.h>

#include "bbmount.h"
#include "core/process.h"

#define OPENED_TO_RUN 040 /* the kernel's __FMODE_EXEC */
#define LISTING_BYTES_MAX (32 * BB_KIB)

static _Thread_local char read_buffer[TRANSFER_BYTES_MAX];

static int
open_handle(const struct mount *mount, const struct bbio_at *at, mode_t mode, struct fuse_file_info *info)
{
	struct handle *handle = calloc(1, sizeof(*handle));
	int rc = handle != NULL ? bbio_open(mount->client, at, info->flags, mode, &handle->file, NULL)
				: -ENOMEM;

	if (rc != 0) {
		free(handle);
		return rc;
	}
	info->fh = (uintptr_t)handle;
	/* The page cache would cut an append in two at the end of a page. */
	info->direct_io = !mount->page_cache || (info->flags & O_APPEND);
	return 0;
}

static void
close_handle(struct bbio *client, struct handle *handle)
{
	locks_release(client, handle);
	/* The session is the whole mount's, and other processes may have locks on the file. */
	bbio_close_keeping_locks(client, &handle->file);
	free(handle);
}

static void
on_open(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
	const struct mount *mount = mount_of(request);
	int rc = info->flags & OPENED_TO_RUN ? bbio_access(mount->client, AT_NODE(id), X_OK, false) : 0;

	rc = rc ?: open_handle(mount, AT_NODE(id), 0, info);
	if (rc != 0) {
		reply_status(request, rc);
		return;
	}
	handle_of(info)->node = node_of(id);
	if (fuse_reply_open(request, info) != 0) {
		close_handle(mount->client, handle_of(info));
	}
}

static void
on_create(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode, struct fuse_file_info *info)
{
	const struct mount *mount = mount_of(request);
	struct fuse_entry_param entry;
	int rc = open_handle(mount, AT_NAME(parent, name), mode, info);

	if (rc != 0) {
		/* Another client has just put a link there. ESTALE makes the kernel walk the path again. */
		reply_status(request, rc == -ELOOP ? -ESTALE : rc);
		return;
	}
	struct handle *handle = handle_of(info);

	rc = node_look_up(mount->client, BBIO_FILE(&handle->file), &entry);
	if (rc != 0) {
		close_handle(mount->client, handle);
		reply_status(request, rc);
		return;
	}
	handle->node = node_of(entry.ino);
	if (fuse_reply_create(request, &entry, info) != 0) {
		close_handle(mount->client, handle);
		node_forget(entry.ino, 1);
	}
}

static void
on_flush(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
	(void)id;
	reply_status(request, locks_flush(client_of(request), handle_of(info), info->lock_owner));
}

static void
on_release(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
	(void)id;
	close_handle(client_of(request), handle_of(info));
	reply_status(request, 0);
}

/* The kernel takes a short read for the end of the file, so one that an error has cut short must fail. */
static ssize_t
read_whole(struct bbio *client, const struct bbio_file *file, size_t size, off_t offset)
{
	size_t done = 0;

	for (ssize_t got = 1; done < size && got > 0; done += (size_t)got) {
		got = bbio_pread(client, file, read_buffer + done, size - done, offset + (off_t)done);
		if (got < 0) {
			return got;
		}
	}
	return (ssize_t)done;
}

/* Nor does it heed the count when it writes pages back. */
static ssize_t
write_whole(struct bbio *client, const struct bbio_file *file, const char *data, size_t size, off_t offset)
{
	for (size_t done = 0; done < size;) {
		ssize_t put = bbio_pwrite(client, file, data + done, size - done, offset + (off_t)done);

		if (put <= 0) {
			return put ?: -EIO;
		}
		done += (size_t)put;
	}
	return (ssize_t)size;
}

static void
on_read(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset, struct fuse_file_info *info)
{
	ssize_t result = size <= sizeof(read_buffer)
				 ? read_whole(client_of(request), &handle_of(info)->file, size, offset)
				 : -EINVAL;

	(void)id;
	if (result < 0) {
		reply_status(request, result);
	} else {
		fuse_reply_buf(request, read_buffer, (size_t)result);
	}
}

static void
on_write(fuse_req_t request, fuse_ino_t id, const char *data, size_t size, off_t offset,
	 struct fuse_file_info *info)
{
	const struct bbio_file *file = &handle_of(info)->file;
	/* The kernel's offset for an append is only where the file ended when it last looked. */
	ssize_t result = info->writepage	  ? write_whole(client_of(request), file, data, size, offset)
			 : info->flags & O_APPEND ? bbio_append(client_of(request), file, data, size, &offset)
						  : bbio_pwrite(client_of(request), file, data, size, offset);

	(void)id;
	if (result < 0) {
		reply_status(request, result);
	} else {
		fuse_reply_write(request, (size_t)result);
	}
}

static void
on_fsync(fuse_req_t request, fuse_ino_t id, int data_only, struct fuse_file_info *info)
{
	(void)id;
	(void)data_only;
	reply_status(request, bbio_fsync(client_of(request), &handle_of(info)->file));
}

static void
on_fallocate(fuse_req_t request, fuse_ino_t id, int mode, off_t offset, off_t length,
	     struct fuse_file_info *info)
{
	(void)id;
	reply_status(request,
		     mode == 0 ? bbio_allocate(client_of(request), &handle_of(info)->file, offset + length)
			       : -EOPNOTSUPP);
}

static void
on_lseek(fuse_req_t request, fuse_ino_t id, off_t offset, int whence, struct fuse_file_info *info)
{
	off_t found = bbio_seek(client_of(request), &handle_of(info)->file, offset, whence);

	(void)id;
	if (found < 0) {
		reply_status(request, found);
	} else {
		fuse_reply_lseek(request, found);
	}
}

/* FUSE's entries are a little longer than the target's. Those that do not fit are asked for again. */
static size_t
convert_entries(fuse_req_t request, const char *entries, size_t size, char *converted, size_t room)
{
	size_t used = 0;

	for (size_t at = 0; at < size;) {
		const struct dirent64 *entry = (const struct dirent64 *)(entries + at);
		const struct stat st = {.st_ino = entry->d_ino, .st_mode = DTTOIF(entry->d_type)};
		size_t length = fuse_add_direntry(request, converted + used, room - used, entry->d_name, &st,
						  entry->d_off);

		if (length > room - used) {
			break;
		}
		used += length;
		at += entry->d_reclen;
	}
	return used;
}

static void
on_readdir(fuse_req_t request, fuse_ino_t id, size_t room, off_t offset, struct fuse_file_info *info)
{
	_Alignas(struct dirent64) char entries[LISTING_BYTES_MAX];
	_Alignas(uint64_t) char converted[LISTING_BYTES_MAX];
	uint64_t cookie = (uint64_t)offset;

	(void)id;
	room = bb_min(room, LISTING_BYTES_MAX);

	ssize_t size = bbio_readdir(client_of(request), &handle_of(info)->file, &cookie, entries, room);

	if (size < 0) {
		reply_status(request, size);
	} else {
		fuse_reply_buf(request, converted, convert_entries(request, entries, size, converted, room));
	}
}

void
files_add_operations(struct fuse_lowlevel_ops *operations)
{
	operations->open = operations->opendir = on_open;
	operations->release = operations->releasedir = on_release;
	operations->fsync = operations->fsyncdir = on_fsync;
	operations->create = on_create;
	operations->flush = on_flush;
	operations->read = on_read;
	operations->write = on_write;
	operations->fallocate = on_fallocate;
	operations->lseek = on_lseek;
	operations->readdir = on_readdir;
}
