#include "data/objects.h"

#include <sodium.h>

#include "bbfs/shard.h"
#include "cluster/cluster.h"
#include "legacy.h"
#include "repair/gc/tidy.h"
#include "store/private.h"
#include "store/store.h"

/*
 * A stripe's `ino` is its file's, and its `handle` is an epoch above its enum bb_handle_bit. The top 16 bits
 * of each are half of the origin.
 */
#define LOW_BITS ((UINT64_C(1) << 48) - 1)

#define FENCE_ATTRIBUTE \
	"object.cut" /* the generation of the latest cut, so that a late copy of it is ignored */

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

/* ---- Tickets ---- */

static uint64_t
ticket_for(const struct bb_file *file, uint32_t shard, uint32_t incarnation, uint32_t uid)
{
	const uint64_t words[] = {file->ino, file->handle, g_options.auth == AUTH_MUNGE ? uid : UINT64_MAX,
				  (uint64_t)shard << 32 | incarnation};
	uint64_t ticket;

	crypto_shorthash((unsigned char *)&ticket, (const unsigned char *)words, sizeof(words),
			 cluster_secret(g_target.cluster));
	return ticket;
}

/* A holder that has been retired with its data is named by its heir, whose answer to this ticket is EIO. */
struct bb_stripe
objects_grant(struct cluster *context_, struct bb_object object, const struct holder *holder, uint32_t uid,
	      uint64_t handle)
{
	struct bb_stripe stripe = {
		.file.ino = (uint64_t)(object.origin >> 16) << 48 | object.ino,
		.file.handle = (uint64_t)object.origin << 48 | (object.epoch << 8 & LOW_BITS) |
			       BB_HANDLE_STRIPE | BB_HANDLE_OPEN |
			       (handle & (BB_HANDLE_READ | BB_HANDLE_WRITE)),
		.shard = cluster_current(g_target.cluster, holder->shard),
	};

	stripe.file.ticket = ticket_for(&stripe.file, holder->shard, holder->incarnation, uid);
	return stripe;
}

static int
find_or_make(const struct bb_object *object, bool makes, uint64_t *ino)
{
	struct object_name name = name_of(object);

	*ino = bbfs_find_object(g_target.store->fs, name.text);
	if (*ino != 0 || !makes) {
		return 0;
	}
	gc_note_new_object();
	return bbfs_make_object(g_target.store->fs, name.text, ino);
}

int
objects_admit(struct data *context_, struct call *call, uint32_t needed_bits)
{
	const struct bb_file *file = &call->wire->file;
	const struct bb_object object = {
		.ino = file->ino & LOW_BITS,
		.epoch = (file->handle & LOW_BITS) >> 8,
		.origin = (uint32_t)(file->ino >> 48 << 16 | file->handle >> 48),
	};
	uint16_t op = call->wire->op;

	if (cluster_self(g_target.cluster) == 0 ||
	    (op != BB_OP_READ && op != BB_OP_WRITE && op != BB_OP_SEEK && op != BB_OP_PLACE)) {
		return -EINVAL;
	}
	/* Most likely it is for a store that was here before this one, and whose data is lost. */
	if (file->ticket != ticket_for(file, cluster_self(g_target.cluster),
				       cluster_incarnation(g_target.cluster), call->caller.uid)) {
		return -EIO;
	}
	if ((file->handle & needed_bits) != needed_bits) {
		return -EBADF;
	}
	call->ino = object.ino;
	return object.epoch == OWN_INODE ? 0 : find_or_make(&object, op == BB_OP_WRITE, &call->ino);
}

/* ---- Their homes' orders ---- */

int
objects_trim(struct data *context_, const struct bb_object *object)
{
	struct object_name name = name_of(object);
	uint64_t ino = bbfs_find_object(g_target.store->fs, name.text);

	if (ino == 0 || object->keep_bytes == BB_KEEP_ALL) {
		return 0;
	}
	int rc = object->keep_bytes == 0 ? bbfs_remove_object(g_target.store->fs, name.text)
					 : bbfs_shed(g_target.store->fs, ino, object->keep_bytes);

	return rc == -EBUSY ? 0 : rc;
}

int
op_drop(struct data *context_, struct call *call)
{
	const struct bb_object *objects = call->request->payload.data;
	int rc = 0;

	/*
	 * What is meant for a target that has retired comes to its heir, whose objects have the same names.
	 */
	if (call->wire->arg.uid != cluster_self(g_target.cluster)) {
		return 0;
	}
	for (size_t i = 0; i < call->request->payload.data_bytes / sizeof(*objects) && rc == 0; i++) {
		if (objects[i].ino == BB_ANY_OBJECT) {
			sweep_again();
		} else {
			rc = objects_trim(g_target.data, &objects[i]);
		}
	}
	return rc;
}

static uint64_t
blocks_of(uint64_t ino)
{
	struct bbfs_attr attr;

	return bbfs_getattr(g_target.store->fs, ino, &attr) == 0 ? attr.allocated_bytes / BBFS_BLOCK_SIZE : 0;
}

static int
raise_fence(struct bbfs_io *io)
{
	const uint64_t generation = request_of_io(io)->wire.size;

	return bbfs_set_private(g_target.store->fs, io->ino, FENCE_ATTRIBUTE, &generation,
				sizeof(generation));
}

static void
on_cut(struct bbfs_io *io, int status)
{
	request_of_io(io)->reply.value = blocks_of(io->ino);
	request_return(request_of_io(io), status != 0 ? -EBADMSG : 0);
}

int
op_truncate_object(struct data *context_, struct call *call)
{
	const struct bb_object *object = call->request->payload.arguments;
	bool cuts = object->keep_bytes != BB_KEEP_ALL;
	uint64_t ino, fence = 0;
	int rc = find_or_make(object, cuts, &ino);

	/* A store that is too full to make the object cannot be written to either. */
	if (rc != 0) {
		return rc == -ENOSPC ? 0 : rc;
	}
	/* With no way to tell a late copy of a cut, this one might remove what has been written since. */
	if (cuts && private_load(g_target.store, ino, FENCE_ATTRIBUTE, &fence, sizeof(fence)) == -EIO) {
		return -EBADMSG;
	}
	if (!cuts || call->wire->size <= fence) {
		call->request->reply.value = blocks_of(ino);
		return call_sync(call);
	}
	/* The whole blocks go first, so that they are freed even if the last cannot be rewritten. */
	if (bbfs_shed(call->fs, ino, bb_round_up(object->keep_bytes, BBFS_BLOCK_SIZE)) == -EAGAIN) {
		return -EAGAIN;
	}
	struct bbfs_io *io = &call->request->buffer->io;

	*io = (struct bbfs_io){
		.ino = ino, .offset = object->keep_bytes, .buffer = call->result, .done = on_cut};
	if (call->wire->arg.flags & BB_CUT_FORCE) {
		bbfs_truncate_by_force(call->fs, io, raise_fence);
	} else {
		bbfs_truncate_along(call->fs, io, raise_fence);
	}
	return OP_PENDING;
}

/* ---- Listing ---- */

struct listing {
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
			g_target.store, ino,
			"it holds stripes under a name that this version cannot read; they are kept");
	}
	return listing->count < BB_OBJECTS_MAX;
}

unsigned
objects_list(struct data *context_, uint64_t *cookie, struct bb_object *objects)
{
	struct listing listing = {objects, 0, *cookie};

	bbfs_readdir(g_target.store->fs, BBFS_OBJECTS, bb_max(*cookie, BBFS_AFTER_DOTS), list_one, &listing);
	*cookie = listing.cookie;
	return listing.count;
}
