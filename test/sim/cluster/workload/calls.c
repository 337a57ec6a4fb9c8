/* Turns each call of the history into the function of bbio.h, and its answer into the call's findings. */
#include <dirent.h>
#include <string.h>

#include "sim/cluster/machine/trace.h"
#include "sim/cluster/model/describe.h"
#include "sim/cluster/model/pattern.h"
#include "sim/cluster/workload/client.h"

#define PATH(path) BBIO_PATH(describe_path(path).text)

void (*g_call_begun)(void);

static int
take_attributes(struct op *op, int rc, const struct stat *st)
{
	if (rc == 0) {
		op->ino = st->st_ino;
		op->type = S_ISDIR(st->st_mode) ? ENTRY_DIRECTORY : ENTRY_FILE;
		op->link_count = st->st_nlink;
		op->file_size = st->st_size;
		op->mtime_ns = SECONDS(st->st_mtim.tv_sec) + st->st_mtim.tv_nsec;
	}
	return rc;
}

/* One call has room for every name, so a listing is atomic. */
static ssize_t
list(struct client *client, struct op *op, const struct bbio_file *directory)
{
	_Alignas(struct dirent64) char entries[1024];
	uint64_t cookie = 0;
	ssize_t size = bbio_readdir(client->bbio, directory, &cookie, entries, sizeof(entries));

	for (ssize_t at = 0; at < size;) {
		const struct dirent64 *entry = (const void *)(entries + at);
		unsigned name = entry->d_name[0] - FIRST_NAME;

		if (name < NAMES && entry->d_name[1] == '\0' && op->entries[name] == ENTRY_NONE) {
			op->entries[name] = entry->d_type == DT_DIR ? ENTRY_DIRECTORY : ENTRY_FILE;
		} else if (entry->d_name[0] != '.') {
			sim_fail("%s has the entry \"%s\" twice, or nobody has made it",
				 describe_question(op).text, entry->d_name);
		}
		at += entry->d_reclen;
	}
	return size < 0 ? size : 0;
}

static ssize_t
transfer(struct client *client, struct op *op, const struct bbio_file *file)
{
	off_t offset = (off_t)op->offset;
	ssize_t result;

	assert(op->size <= TRANSFER_MAX_BYTES && op->size % WORD_BYTES == 0 && op->offset % WORD_BYTES == 0);
	if (op->kind == OP_READ) {
		result = bbio_pread(client->bbio, file, client->buffer, op->size, offset);
		pattern_decode(op, client->buffer, result > 0 ? result : 0);
		return result;
	}
	pattern_fill(op, client->buffer);
	if (op->kind == OP_WRITE) {
		return bbio_pwrite(client->bbio, file, client->buffer, op->size, offset);
	}
	result = bbio_append(client->bbio, file, client->buffer, op->size, &offset);
	if (result > 0) {
		op->offset = offset;
		op->has_offset = true;
	}
	return result;
}

static int
set_lock(struct client *client, const struct op *op, struct open_file *file)
{
	const struct op *asked = op->kind == OP_LOCK ? op : op->lock;
	const struct bbio_lock lock = {
		.kind = asked->is_flock ? BBIO_LOCK_FLOCK : BBIO_LOCK_OPEN,
		.type = op->kind == OP_LOCK ? op->flags : F_UNLCK,
		.start = asked->offset,
		.end = asked->is_flock ? INT64_MAX : asked->offset + asked->size - 1,
	};

	return bbio_setlk(client->bbio, &file->file, &lock);
}

static ssize_t
perform(struct client *client, struct op *op, struct open_file *file)
{
	struct bbio *bbio = client->bbio;
	struct stat st;

	switch (op->kind) {
	case OP_OPEN:
		return take_attributes(
			op, bbio_open(bbio, PATH(&op->path), op->flags, 0666, &file->file, &st), &st);
	case OP_MKDIR:
		return bbio_mkdir(bbio, PATH(&op->path), 0777);
	case OP_RMDIR:
		return bbio_rmdir(bbio, PATH(&op->path));
	case OP_UNLINK:
		return bbio_unlink(bbio, PATH(&op->path));
	case OP_RENAME:
		return bbio_rename(bbio, PATH(&op->path), PATH(&op->new_path), op->flags);
	case OP_LINK:
		return bbio_link(bbio, PATH(&op->path), PATH(&op->new_path));
	case OP_STAT:
		return take_attributes(op, bbio_stat(bbio, PATH(&op->path), &st), &st);
	case OP_LIST:
		return list(client, op, &file->file);
	case OP_FSTAT:
		return take_attributes(op, bbio_stat(bbio, BBIO_FILE(&file->file), &st), &st);
	case OP_READ:
	case OP_WRITE:
	case OP_APPEND:
		return transfer(client, op, &file->file);
	case OP_TRUNCATE:
		return bbio_truncate(bbio, BBIO_FILE(&file->file), (off_t)op->offset);
	case OP_ALLOCATE:
		return bbio_allocate(bbio, &file->file, (off_t)op->offset);
	case OP_LOCK:
	case OP_UNLOCK:
		return set_lock(client, op, file);
	default:
		return bbio_close(bbio, &file->file);
	}
}

/* What a program would know of its open file after the call. */
static void
update_file(struct open_file *file, const struct op *op)
{
	if (op->kind == OP_CLOSE || (op->kind == OP_OPEN && op->result != 0)) {
		*file = (struct open_file){0};
	} else if (op->kind == OP_OPEN) {
		*file = (struct open_file){.opener = op, .file = file->file, .known_size = op->file_size};
	} else if (op->kind == OP_LOCK || op->kind == OP_UNLOCK) {
		file->has_lock_in_doubt = op_is_in_doubt(op);
		if (!file->has_lock_in_doubt) {
			file->lock = op->kind == OP_LOCK && op->result == 0 ? op : NULL;
		}
	} else if (op->kind == OP_TRUNCATE) {
		file->known_size = op->offset;
	} else if (op->kind == OP_FSTAT) {
		file->known_size = op->file_size;
	} else if (op->result > 0) {
		file->known_size = bb_max(file->known_size, op->offset + op->result);
	}
}

const struct op *
client_call(struct client *client, struct op asked, struct open_file *file)
{
	asked.caller = &client->caller;
	if (file != NULL) {
		asked.opener = file->opener;
		asked.lock = file->lock;
	}
	struct op *op = client->op = history_begin(&asked);

	g_call_begun();
	history_return(op, perform(client, op, file));
	client->op = NULL;
	client->has_names_in_doubt |= op_changes_names(op) && op_is_in_doubt(op);
	if (file != NULL) {
		update_file(file, op);
	}
	return op;
}
