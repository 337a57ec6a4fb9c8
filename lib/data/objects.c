#include "data/objects.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "bbfs/shard.h"
#include "cluster/capability.h"
#include "cluster/cluster.h"
#include "store/private.h"

/* The generation of the object's latest truncation, so that a late copy of that request is ignored. */
#define FENCE_ATTRIBUTE "object.cut"

struct object_name {
	char text[48];
};

static char *
put_hex(char *at, uint64_t number, char after)
{
	for (int shift = (63 - __builtin_clzll(number | 1)) / 4 * 4; shift >= 0; shift -= 4) {
		*at++ = "0123456789abcdef"[number >> shift & 15];
	}
	*at = after;
	return at + 1;
}

static struct object_name
name_of(const struct bb_object *object)
{
	struct object_name name;

	put_hex(put_hex(put_hex(name.text, object->ino, '-'), object->epoch, '-'), object->origin, '\0');
	return name;
}

static int
find_or_make(struct data *data, const struct bb_object *object, bool makes, uint64_t *ino)
{
	struct object_name name = name_of(object);

	*ino = bbfs_find_object(data->store->fs, name.text);
	if (*ino != 0 || !makes) {
		return 0;
	}
	data->has_new_objects = true;
	return bbfs_make_object(data->store->fs, name.text, ino);
}

int
objects_admit(struct data *data, struct call *call, uint32_t needed_bits)
{
	const struct bb_file *file = &call->wire->file;
	uint16_t op = call->wire->op;
	struct bb_object object;

	if (cluster_self(data->cluster) == 0 ||
	    (op != BB_OP_READ && op != BB_OP_WRITE && op != BB_OP_SEEK && op != BB_OP_PLACE)) {
		return -EINVAL;
	}
	int rc = capability_check(data->cluster, file, call->caller.uid, &object);

	if (rc != 0) {
		return rc;
	}
	if ((file->handle & needed_bits) != needed_bits) {
		return -EBADF;
	}
	call->ino = object.ino;
	return object.epoch == OWN_INODE ? 0 : find_or_make(data, &object, op == BB_OP_WRITE, &call->ino);
}

/* ---- Requests from their files' homes ---- */

int
objects_trim(struct data *data, const struct bb_object *object)
{
	struct object_name name = name_of(object);
	uint64_t ino = bbfs_find_object(data->store->fs, name.text);

	if (ino == 0 || object->keep_bytes == BB_KEEP_ALL) {
		return 0;
	}
	int rc = object->keep_bytes == 0 ? bbfs_remove_object(data->store->fs, name.text)
					 : bbfs_shed(data->store->fs, ino, object->keep_bytes);

	return rc == -EBUSY ? 0 : rc;
}

int
op_drop(struct data *data, struct call *call)
{
	const struct bb_object *objects = call->request->payload.data;
	int rc = 0;

	/*
	 * A request for a target that has been retired is sent to its successor. That one's objects of the
	 * same file have the same names, and are still wanted.
	 */
	if (call->wire->arg.uid != cluster_self(data->cluster)) {
		return 0;
	}
	for (size_t i = 0; i < call->request->payload.data_bytes / sizeof(*objects) && rc == 0; i++) {
		if (objects[i].ino == BB_ANY_OBJECT) {
			data->wants_sweep = true;
		} else {
			rc = objects_trim(data, &objects[i]);
		}
	}
	return rc;
}

static uint64_t
blocks_of(struct bbfs *fs, uint64_t ino)
{
	struct bbfs_attr attr;

	return bbfs_getattr(fs, ino, &attr) == 0 ? attr.allocated_bytes / BBFS_BLOCK_SIZE : 0;
}

static struct bbfs *
fs_of(struct bbfs_io *io)
{
	return request_server(request_of_io(io))->store->fs;
}

static int
raise_fence(struct bbfs_io *io)
{
	const uint64_t generation = request_of_io(io)->wire.size;

	return bbfs_set_private(fs_of(io), io->ino, FENCE_ATTRIBUTE, &generation, sizeof(generation));
}

static void
on_truncated(struct bbfs_io *io, int status)
{
	request_of_io(io)->reply.value = blocks_of(fs_of(io), io->ino);
	request_return(request_of_io(io), status != 0 ? -EBADMSG : 0);
}

/* Answers with the object's blocks. With BB_KEEP_ALL that is all it does. */
int
op_truncate_object(struct data *data, struct call *call)
{
	const struct bb_object *object = call->request->payload.arguments;
	bool truncates = object->keep_bytes != BB_KEEP_ALL;
	uint64_t ino, fence = 0;
	int rc = find_or_make(data, object, truncates, &ino);

	/* A store that is too full to make the object cannot be written to either. */
	if (rc != 0) {
		return rc == -ENOSPC ? 0 : rc;
	}
	/*
	 * Without the fence this might be a late copy, and remove what has been written since the original.
	 */
	if (truncates && private_load(data->store, ino, FENCE_ATTRIBUTE, &fence, sizeof(fence)) == -EIO) {
		return -EBADMSG;
	}
	if (!truncates || call->wire->size <= fence) {
		call->request->reply.value = blocks_of(call->fs, ino);
		return call_sync(call);
	}
	/* The whole blocks go first, so that they are freed even if the last cannot be rewritten. */
	if (bbfs_shed(call->fs, ino, bb_round_up(object->keep_bytes, BBFS_BLOCK_SIZE)) == -EAGAIN) {
		return -EAGAIN;
	}
	struct bbfs_io *io = &call->request->buffer->io;

	*io = (struct bbfs_io){
		.ino = ino, .offset = object->keep_bytes, .buffer = call->result, .done = on_truncated};
	if (call->wire->arg.flags & BB_TRUNCATE_OBJECT_FORCE) {
		bbfs_truncate_by_force(call->fs, io, raise_fence);
	} else {
		bbfs_truncate_along(call->fs, io, raise_fence);
	}
	return OP_PENDING;
}

/* ---- Listing ---- */

struct listing {
	struct store *store;
	struct bb_object *objects;
	unsigned count;
	uint64_t cookie;
};

static bool
list_one(void *argument, const char *name, uint64_t ino, uint32_t mode, uint64_t cookie)
{
	struct listing *listing = argument;
	struct bb_object *object = &listing->objects[listing->count];
	char *rest;

	(void)mode;
	*object = (struct bb_object){.ino = strtoull(name, &rest, 16), .keep_bytes = BB_KEEP_ALL};
	object->epoch = strtoull(rest + (*rest != '\0'), &rest, 16);
	object->origin = strtoul(rest + (*rest != '\0'), NULL, 16);
	listing->cookie = cookie;
	if (strcmp(name_of(object).text, name) == 0) {
		listing->count++;
	} else {
		private_complain(
			listing->store, ino,
			"it holds stripes under a name that this version cannot read; they are kept");
	}
	return listing->count < BB_OBJECTS_MAX;
}

unsigned
objects_list(struct data *data, uint64_t *cookie, struct bb_object *objects)
{
	struct listing listing = {data->store, objects, 0, *cookie};

	bbfs_readdir(data->store->fs, BBFS_OBJECTS, bb_max(*cookie, BBFS_AFTER_DOTS), list_one, &listing);
	*cookie = listing.cookie;
	return listing.count;
}
