/* What a file's home tells those who read and write it: whether the data is here, and if not, where. */
#include <sys/stat.h>

#include "meta/layout/placement.h"

#define PLAIN_BYTES_MAX BB_MIB
#define SHORT_OF_SPACE_DIVISOR 32

static bool
is_held(const struct meta *meta, uint64_t ino, unsigned part)
{
	return meta->hold.ino == ino && meta->hold.part == part;
}

/* The value tells the client that the wait has an end, so it goes on trying beyond its timeout. */
static int
refuse_as_held(struct meta *meta, struct call *call)
{
	meta->hold.has_refused = true;
	call->request->reply.value = 1;
	return -BB_EBUSY;
}

/* ---- Requests to the file's own inode ---- */

static bool
wants_layout(struct meta *meta, const struct call *call)
{
	struct bbfs_info info;

	if (layout_is_barred(meta, call->ino)) {
		return false;
	}
	if (call->wire->op == BB_OP_WRITE && call->wire->offset + call->wire->size > PLAIN_BYTES_MAX) {
		return true;
	}
	bbfs_get_info(meta->fs, &info);
	return info.free_bytes < info.total_bytes / SHORT_OF_SPACE_DIVISOR ||
	       !cluster_takes_data(cluster_find(meta->cluster, cluster_self(meta->cluster)));
}

int
layout_check_plain(struct meta *meta, struct call *call)
{
	const struct bb_request *wire = call->wire;
	bool writes = wire->op == BB_OP_WRITE || wire->op == BB_OP_APPEND;
	struct layout layout;

	if (is_for_stripe(wire)) {
		return 0;
	}
	int rc = layout_load(meta, call->ino, &layout);

	if (rc == -ENODATA) {
		return writes && wire->size > 0 && wants_layout(meta, call) ? -BB_EELSEWHERE : 0;
	}
	if (rc != 0) {
		return rc;
	}
	if (wire->op == BB_OP_SEEK) {
		return wire->size == 1 ? 0 : -BB_EELSEWHERE;
	}
	if (wire->op == BB_OP_APPEND || wire->offset + wire->size > layout.head_bytes) {
		return -BB_EELSEWHERE;
	}
	return writes && is_held(meta, call->ino, PART_HEAD) ? refuse_as_held(meta, call) : 0;
}

/* ---- PLACE ---- */

/*
 * What a write adds is known only when it settles, and by then the blocks with which it has filled a hole
 * cannot be taken back. So such a write is refused here, if the quota has been passed already.
 */
static int
check_quota(struct meta *meta, const struct call *call, const struct bbfs_attr *attr)
{
	if (bbfs_quota_room(meta->fs, attr->ino) != UINT64_MAX &&
	    garbage_is_recounting(&meta->garbage, attr->ino)) {
		return -BB_EBUSY;
	}
	bool may_fill_hole = call->wire->offset < attr->size && attr->allocated_bytes < attr->size;

	return may_fill_hole && bbfs_is_over_quota(meta->fs, attr->ino) ? -EDQUOT : 0;
}

/* Narrows the answer to the side of `bound` that has `offset`. */
static void
split_at(struct bb_segment *answer, uint64_t offset, uint64_t bound)
{
	if (offset < bound) {
		answer->end = bb_min(answer->end, bound);
	} else {
		answer->start = bb_max(answer->start, bound);
	}
}

static int
answer_from_segment(struct meta *meta, struct call *call, struct layout *layout, const struct bbfs_attr *attr,
		    struct bb_segment *answer)
{
	bool writes = call->wire->arg.flags & BB_PLACE_WRITE;
	uint64_t ino = call->ino, offset = call->wire->offset;
	struct segment_span span = segment_span_at(offset, layout->stripe_bytes);
	struct segment segment;
	int rc = writes ? check_quota(meta, call, attr) : 0;

	answer->start = bb_max(span.start, layout->head_bytes);
	answer->end = span.end;
	rc = rc ?: layout_load_segment(meta, ino, layout, span.index, &segment);
	if (rc == -ENODATA && !writes) {
		return 0; /* a hole */
	}
	if (rc == -ENODATA) {
		rc = placement_place_segment(meta, ino, layout, span, &segment);
	}
	if (rc != 0) {
		return rc;
	}
	if (segment.leaving != 0) {
		if (offset >= segment.moved_to && is_held(meta, ino, span.index)) {
			return refuse_as_held(meta, call);
		}
		split_at(answer, offset, segment.moved_to);
	}
	unsigned first = segment_slot_at(&segment, span, layout->stripe_bytes, answer->start);

	for (; answer->width < segment.width; answer->width++) {
		const struct storage_target *target =
			segment_target(&segment, (first + answer->width) % segment.width, offset);

		answer->pattern[answer->width] =
			layout_grant(meta, ino, layout, target, call->caller.uid, call->wire->file.handle);
	}
	return 0;
}

/*
 * The file has been truncated, and its objects still have the old bytes beyond the new end. Readers are told
 * that those are a hole. Writers wait for the storage targets, from the start of the block that the end falls
 * in. No answer may be kept, or a client would write to that block by what it was told for a read.
 */
static int
answer_during_truncation(struct meta *meta, struct call *call, struct layout *layout,
			 const struct bbfs_attr *attr, struct bb_segment *answer)
{
	bool writes = call->wire->arg.flags & BB_PLACE_WRITE;
	uint64_t end =
		writes ? bb_round_down(layout->truncate_offset, BBFS_BLOCK_SIZE) : layout->truncate_offset;
	int rc = 0;

	if (call->wire->offset < end) {
		rc = answer_from_segment(meta, call, layout, attr, answer);
		answer->end = bb_min(answer->end, end);
		answer->flags = BB_SEGMENT_ONCE;
	} else if (writes) {
		garbage_force_truncation(&meta->garbage, call->ino);
		rc = -BB_EBUSY;
	} else {
		answer->start = end;
		answer->end = ENDLESS;
	}
	garbage_recount(&meta->garbage, call->ino);
	return rc;
}

static int
answer_from_layout(struct meta *meta, struct call *call, struct layout *layout, const struct bbfs_attr *attr,
		   struct bb_segment *answer)
{
	*answer = (struct bb_segment){.generation = layout->generation, .stripe_bytes = layout->stripe_bytes};
	if (call->wire->offset < layout->head_bytes) {
		answer->end = layout->head_bytes;
		answer->flags = BB_SEGMENT_HEAD;
		return 0;
	}
	if (layout->truncate_offset != NO_TRUNCATION) {
		return answer_during_truncation(meta, call, layout, attr, answer);
	}
	return answer_from_segment(meta, call, layout, attr, answer);
}

static void
set_result(struct call *call, const struct bb_segment *answer, uint64_t file_bytes)
{
	call->request->reply.value = file_bytes;
	request_set_result(call->request,
			   offsetof(struct bb_segment, pattern) + answer->width * sizeof(answer->pattern[0]));
}

static int
check_request(const struct bb_request *wire)
{
	if ((wire->arg.flags & ~(BB_PLACE_WRITE | BB_PLACE_FIX)) || wire->offset > INT64_MAX) {
		return -EINVAL;
	}
	if (wire->arg.flags != 0 && !(wire->file.handle & BB_HANDLE_WRITE)) {
		return -EBADF;
	}
	return (wire->arg.flags & BB_PLACE_WRITE) && wire->offset >= BBFS_FILE_SIZE_MAX ? -EFBIG : 0;
}

int
op_place(struct meta *meta, struct call *call)
{
	const struct bb_request *wire = call->wire;
	const struct bb_payload *payload = &call->request->payload;
	struct bb_segment *answer = call->result;
	struct bbfs_attr attr = {0};
	struct layout layout;
	int rc = check_request(wire);

	if (rc == 0 && !is_for_stripe(wire)) {
		rc = bbfs_getattr(meta->fs, call->ino, &attr);
	}
	if (rc != 0) {
		return rc;
	}
	rc = S_ISREG(attr.mode) ? layout_load(meta, call->ino, &layout) : -ENODATA;
	if (rc == -ENODATA) {
		if (!S_ISREG(attr.mode) || wire->arg.flags == 0 || layout_is_barred(meta, call->ino)) {
			*answer = (struct bb_segment){.end = ENDLESS,
						      .stripe_bytes = BB_STRIPE_BYTES_DEFAULT,
						      .flags = BB_SEGMENT_HEAD};
			set_result(call, answer, attr.size);
			return 0;
		}
		rc = layout_create(meta, call->ino, *(const struct bb_placement *)payload->arguments,
				   payload->strings[0], &layout);
	}
	call->request->reply.value = 0;
	rc = rc ?: answer_from_layout(meta, call, &layout, &attr, answer);
	if (rc != 0) {
		return layout_without_waiting(rc);
	}
	set_result(call, answer, attr.size);
	/*
	 * Another request may have placed the segment a moment ago. If this client wrote to it and a crash
	 * then undid the placing, the data would be lost, so the answer waits for the log even if this
	 * request changed nothing.
	 */
	return call_sync(call);
}
