/*
 * Reading, writing and seeking. For each segment of a striped file: PLACE asks the home where the segment is,
 * the requests go to its stripes one after another, and SETTLE asks the home whether the layout still holds.
 * Nothing is locked, so if a truncation or a drain has changed the layout meanwhile, that segment is done
 * again.
 */
#include <string.h>
#include <unistd.h>

#include "namespace/internal.h"
#include "proto/stripes.h"

/* ---- Layouts ---- */

struct placed {
	struct bb_segment segment;
	uint64_t file_size;
};

static bool
prescribes_layout(const struct ns *ns)
{
	return ns->placement.stripe_count != 0 || ns->placement.stripe_bytes != 0 || ns->targets[0] != '\0';
}

static int
place(struct ns *ns, const struct ns_file *file, uint64_t offset, uint32_t flags, struct placed *placed)
{
	struct peer_call call = {.request = {.op = BB_OP_PLACE, .offset = offset, .arg.flags = flags},
				 .arguments = {&ns->placement, sizeof(ns->placement)},
				 .strings = {flags != 0 ? ns->targets : ""},
				 .result = {&placed->segment, sizeof(placed->segment)}};
	int rc = ns_call_file(ns, file, &call);

	placed->file_size = call.reply.value;
	return rc == 0 && !bb_segment_is_valid(&placed->segment, &call.request, &call.reply) ? -EIO : rc;
}

/*
 * Gives -BB_EELSEWHERE if the layout has changed since the PLACE. It is sent after a failed transfer too,
 * which may have failed only because its stripes had moved. `written_end` is 0 if nothing was written.
 */
static int
settle(struct ns *ns, const struct ns_file *file, struct placed *placed, uint64_t written_end,
       uint32_t blocks_gained)
{
	struct peer_call call = {
		.request = {.op = BB_OP_SETTLE,
			    .offset = written_end,
			    .size = placed->segment.generation,
			    .arg = {.flags = written_end != 0 ? BB_SETTLE_WROTE : 0, .mode = blocks_gained}}};
	int rc = ns_call_file(ns, file, &call);

	placed->file_size = call.reply.value;
	return rc;
}

/* To a stripe's object, or for NULL to the file's own inode. */
static int
call_stripe(struct ns *ns, const struct ns_file *file, const struct bb_stripe *stripe, struct peer_call *call)
{
	if (stripe == NULL) {
		return ns_call_file(ns, file, call);
	}
	call->request.flags |= BB_FLAG_STRIPE;
	call->request.file = stripe->file;

	int rc = ns_call_shard(ns, stripe->shard, call);

	return rc == -BB_EREFERRED ? -BB_EELSEWHERE : rc;
}

static bool
may_restart(const struct ns *ns, struct bb_restarts *restarts, const struct placed *placed)
{
	return bb_restarts_allow(restarts, placed->segment.generation, ns->env->now_ns, ns->timeout_ns);
}

int
ns_check_targets(const struct ns *ns)
{
	const char *name = ns->targets;

	for (size_t length; cluster_self(ns->cluster) != 0 && *name != '\0';
	     name += length + (name[length] == ',')) {
		length = strcspn(name, ",");
		if (cluster_find_name(ns->cluster, name, length) == NULL) {
			return -EINVAL;
		}
	}
	return 0;
}

int
ns_fix_layout(struct ns *ns, const struct ns_file *file)
{
	struct placed placed;

	return file->shard != 0 && prescribes_layout(ns) ? place(ns, file, 0, BB_PLACE_FIX, &placed) : 0;
}

/* ---- Reads and writes ---- */

struct transfer {
	struct ns *ns;
	const struct ns_file *file;
	bool writes;
	char *buffer;
	uint64_t start; /* the offset of the buffer's first byte */
	uint64_t end;	/* a read lowers it to the end of the file */

	uint64_t next; /* all before it is done */
	uint32_t blocks_gained;
};

/*
 * Moves the bytes from `next` to `end`, all of which are on one stripe, or for NULL in the file's own inode.
 */
static int
move(struct transfer *transfer, const struct bb_stripe *stripe, uint64_t end)
{
	while (transfer->next < bb_min(end, transfer->end)) {
		uint64_t done = transfer->next - transfer->start;
		struct iovec bytes = {transfer->buffer + done,
				      bb_min(bb_min(end, transfer->end) - transfer->next, PEER_TRANSFER_MAX)};
		struct peer_call call = {
			.request = {.op = transfer->writes ? BB_OP_WRITE : BB_OP_READ,
				    .flags = done % BB_MIB >= bytes.iov_len ? BB_FLAG_CONTINUES : 0,
				    .offset = transfer->next}};

		*(transfer->writes ? &call.data : &call.result) = bytes;

		int rc = call_stripe(transfer->ns, transfer->file, stripe, &call);

		if (rc != 0) {
			return rc;
		}
		if (transfer->writes) {
			transfer->blocks_gained += stripe != NULL ? (uint32_t)call.reply.value : 0;
		} else if (stripe != NULL) {
			/* An object ends with its last data, and the rest of its stripe is a hole. */
			memset((char *)bytes.iov_base + call.reply.value, 0,
			       bytes.iov_len - call.reply.value);
		} else if (call.reply.value < bytes.iov_len) {
			transfer->end = transfer->next + call.reply.value;
		}
		transfer->next = bb_min(transfer->next + bytes.iov_len, transfer->end);
	}
	return 0;
}

static int
move_stripes(struct transfer *transfer, const struct placed *placed)
{
	const struct bb_segment *segment = &placed->segment;
	uint64_t end = bb_min(bb_min(segment->end, transfer->end),
			      transfer->writes ? UINT64_MAX : placed->file_size);
	int rc = 0;

	if (segment->width == 0 && transfer->next < end) {
		memset(transfer->buffer + (transfer->next - transfer->start), 0, end - transfer->next);
		transfer->next = end;
	}
	while (rc == 0 && transfer->next < end) {
		uint64_t stripe_end;
		const struct bb_stripe *stripe = bb_segment_stripe(segment, transfer->next, &stripe_end);

		rc = move(transfer, stripe, bb_min(stripe_end, end));
	}
	return rc;
}

/* Goes on as far as the end of one segment. After -BB_EELSEWHERE, `next` is where to begin again. */
static int
move_segment(struct transfer *transfer, struct placed *placed)
{
	uint64_t first = transfer->next;
	int rc = place(transfer->ns, transfer->file, first, transfer->writes ? BB_PLACE_WRITE : 0, placed);

	if (rc != 0) {
		return rc;
	}
	if (placed->segment.flags & BB_SEGMENT_HEAD) {
		return move(transfer, NULL, placed->segment.end);
	}
	transfer->blocks_gained = 0;
	rc = move_stripes(transfer, placed);
	if (rc != -BB_EELSEWHERE) {
		uint64_t written_end = transfer->writes && transfer->next > first ? transfer->next : 0;

		rc = settle(transfer->ns, transfer->file, placed, written_end, transfer->blocks_gained) ?: rc;
	}
	if (rc != 0) {
		transfer->next = first;
	} else if (!transfer->writes) {
		transfer->end = bb_min(transfer->end, bb_max(placed->file_size, first));
	}
	return rc;
}

static int
run(struct transfer *transfer)
{
	struct bb_restarts restarts = {0};
	struct placed placed = {0};
	int rc = 0;

	transfer->next = transfer->start;
	if (transfer->file->shard == 0 ||
	    bb_tries_home_first(transfer->writes, transfer->start, transfer->end - transfer->start,
				prescribes_layout(transfer->ns))) {
		rc = move(transfer, NULL, transfer->end);
	}
	while (rc == 0 ? transfer->next < transfer->end
		       : rc == -BB_EELSEWHERE && may_restart(transfer->ns, &restarts, &placed)) {
		rc = move_segment(transfer, &placed);
	}
	return rc == -BB_EELSEWHERE ? -EIO : rc;
}

ssize_t
ns_read(struct ns *ns, const struct ns_file *file, void *buffer, size_t size, uint64_t offset)
{
	struct transfer transfer = {
		.ns = ns, .file = file, .buffer = buffer, .start = offset, .end = offset + size};

	return run(&transfer) ?: (ssize_t)(transfer.end - offset);
}

int
ns_write(struct ns *ns, const struct ns_file *file, const void *buffer, size_t size, uint64_t offset)
{
	return run(&(struct transfer){.ns = ns,
				      .file = file,
				      .writes = true,
				      .buffer = (void *)buffer,
				      .start = offset,
				      .end = offset + size});
}

/* ---- Seeking ---- */

struct search {
	struct ns *ns;
	const struct ns_file *file;
	int whence;
};

/* A `size` of 1 has the home search its own blocks, although the file has a layout. */
static int64_t
seek_stripe(void *context, const struct bb_stripe *stripe, uint64_t offset)
{
	const struct search *search = context;
	struct peer_call call = {.request = {.op = BB_OP_SEEK,
					     .offset = offset,
					     .size = stripe == NULL,
					     .arg.flags = (uint32_t)search->whence}};

	return call_stripe(search->ns, search->file, stripe, &call) ?: (int64_t)call.reply.value;
}

static off_t
seek_segments(struct search *search, uint64_t start)
{
	struct bb_restarts restarts = {0};
	struct placed placed;

	for (uint64_t offset = start;;) {
		int rc = place(search->ns, search->file, offset, 0, &placed);
		uint64_t size = placed.file_size;

		if (rc != 0) {
			return rc;
		}
		if (offset >= size) {
			return start < size && search->whence == SEEK_HOLE ? (off_t)size : -ENXIO;
		}
		int64_t found =
			bb_segment_seek(&placed.segment, size, offset, search->whence, seek_stripe, search);

		found = settle(search->ns, search->file, &placed, 0, 0) ?: found;
		if (found == -BB_EELSEWHERE) {
			if (!may_restart(search->ns, &restarts, &placed)) {
				return -EIO;
			}
		} else if (found < 0 || (uint64_t)found < bb_min(placed.segment.end, size)) {
			return found;
		} else {
			offset = bb_min(placed.segment.end, size);
		}
	}
}

off_t
ns_seek(struct ns *ns, const struct ns_file *file, uint64_t offset, int whence)
{
	struct peer_call call = {
		.request = {.op = BB_OP_SEEK, .offset = offset, .arg.flags = (uint32_t)whence}};
	int rc = ns_call_file(ns, file, &call);

	if (rc == -BB_EELSEWHERE) {
		return seek_segments(&(struct search){ns, file, whence}, offset);
	}
	return rc ?: (off_t)call.reply.value;
}
