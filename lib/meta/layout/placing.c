/*
 * What a file's home tells those who read and write it: where its zones are, and whether that still holds.
 */
#include "cluster/capability.h"
#include "cluster/cluster.h"
#include "legacy.h"
#include "meta/layout/layout.h"
#include "repair/drain/drain.h"
#include "repair/gc/tidy.h"
#include "rpc/session.h"

#define PLAIN_BYTES_MAX BB_MIB
#define SHORT_OF_SPACE_DIVISOR 32

/* ---- Requests to the file itself ---- */

static bool
wants_layout(const struct call *call, uint64_t ino)
{
	struct bbfs_info info;

	if (layout_is_barred(ino)) {
		return false;
	}
	if (call->wire->op == BB_OP_WRITE && call->wire->offset + call->wire->size > PLAIN_BYTES_MAX) {
		return true;
	}
	bbfs_get_info(call->fs, &info);
	return info.free_bytes < info.total_bytes / SHORT_OF_SPACE_DIVISOR ||
	       !cluster_takes_data(cluster_find(g_target.cluster, cluster_self(g_target.cluster)));
}

int
placing_check_plain(struct meta *context_, struct call *call)
{
	const struct bb_request *wire = call->wire;
	bool writes = wire->op == BB_OP_WRITE || wire->op == BB_OP_APPEND;
	struct layout layout;

	if (is_for_stripe(wire)) {
		return 0;
	}
	int rc = layout_load(call->ino, &layout);

	if (rc == -ENODATA) {
		return writes && wire->size > 0 && wants_layout(call, call->ino) ? -BB_EELSEWHERE : 0;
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
	return writes && porter_holds_head(call->ino) ? porter_turn_away(call) : 0;
}

/* ---- PLACE ---- */

/* So that these requests, which do not wait their turn, never wait for the log while they hold a buffer. */
static int
without_waiting(int rc)
{
	return rc == -EAGAIN ? -BB_EBUSY : rc;
}

static void
set_zone_result(struct call *call, const struct bb_zone *answer)
{
	request_set_result(call->request,
			   offsetof(struct bb_zone, pattern) + answer->width * sizeof(answer->pattern[0]));
}

/* What a write adds is known only when it settles. This stops one that could not be undone then. */
static int
check_quota(struct call *call, const struct bbfs_attr *attr)
{
	if (bbfs_quota_room(call->fs, attr->ino) != UINT64_MAX && tidy_is_recounting(attr->ino)) {
		return -BB_EBUSY;
	}
	bool may_fill_hole = call->wire->offset < attr->size && attr->allocated_bytes < attr->size;

	return may_fill_hole && bbfs_is_over_quota(call->fs, attr->ino) ? -EDQUOT : 0;
}

/* Narrows the answer to the side of `bound` that has `offset`. */
static void
split_at(struct bb_zone *answer, uint64_t offset, uint64_t bound)
{
	if (offset < bound) {
		answer->end = bb_min(answer->end, bound);
	} else {
		answer->start = bb_max(answer->start, bound);
	}
}

static int
describe_zone(struct call *call, struct layout *layout, struct bb_zone *answer)
{
	uint64_t ino = call->ino, offset = call->wire->offset;
	struct zone_span span = zone_span_at(offset, layout->stripe_bytes);
	struct zone zone;
	int rc = layout_load_zone(ino, layout, span.index, &zone);

	answer->start = bb_max(span.start, layout->head_bytes);
	answer->end = span.end;
	if (rc == -ENODATA && (call->wire->arg.flags & BB_PLACE_WRITE)) {
		rc = layout_place_zone(ino, layout, span, &zone);
	}
	if (rc != 0) {
		return rc == -ENODATA ? 0 : rc;
	}
	if (zone.leaving != 0) {
		if (offset >= zone.moved_to && porter_holds_zone(ino, span.index)) {
			return porter_turn_away(call);
		}
		split_at(answer, offset, zone.moved_to);
	}
	unsigned first = zone_slot_at(&zone, span, layout->stripe_bytes, answer->start);

	for (; answer->width < zone.width; answer->width++) {
		const struct holder *holder =
			zone_holder(&zone, (first + answer->width) % zone.width, offset);

		answer->pattern[answer->width] = capability_grant(
			g_target.cluster, layout_object(ino, layout, holder->epoch, 0), holder->shard,
			holder->incarnation, call->caller.uid, call->wire->file.handle);
	}
	return 0;
}

static int
place_in_zone(struct call *call, struct layout *layout, const struct bbfs_attr *attr, struct bb_zone *answer)
{
	int rc = call->wire->arg.flags & BB_PLACE_WRITE ? check_quota(call, attr) : 0;

	return rc ?: describe_zone(call, layout, answer);
}

/*
 * The file has been truncated, and the holders still have what was cut off. Readers are told that it is a
 * hole. Writers wait for the holders, from the start of the block that the cut falls in. No answer may be
 * kept, or a client would write to that block by what it was told for a read.
 */
static int
place_before_cut(struct call *call, struct layout *layout, const struct bbfs_attr *attr,
		 struct bb_zone *answer)
{
	bool writes = call->wire->arg.flags & BB_PLACE_WRITE;
	uint64_t end = writes ? bb_round_down(layout->cut_offset, BBFS_BLOCK_SIZE) : layout->cut_offset;
	int rc = 0;

	if (call->wire->offset < end) {
		rc = place_in_zone(call, layout, attr, answer);
		answer->end = bb_min(answer->end, end);
		answer->flags = BB_ZONE_ONCE;
	} else if (writes) {
		tidy_force_cut(call->ino);
		rc = -BB_EBUSY;
	} else {
		answer->start = end;
		answer->end = ENDLESS;
	}
	tidy_recount(call->ino);
	return rc;
}

static int
place(struct call *call, struct layout *layout, const struct bbfs_attr *attr, struct bb_zone *answer)
{
	*answer = (struct bb_zone){.generation = layout->generation, .stripe_bytes = layout->stripe_bytes};
	if (call->wire->offset < layout->head_bytes) {
		answer->end = layout->head_bytes;
		answer->flags = BB_ZONE_HEAD;
		return 0;
	}
	if (layout->cut_offset != NO_CUT) {
		return place_before_cut(call, layout, attr, answer);
	}
	return place_in_zone(call, layout, attr, answer);
}

int
op_place(struct meta *context_, struct call *call)
{
	const struct bb_request *wire = call->wire;
	const struct bb_payload *payload = &call->request->payload;
	struct bb_zone *answer = call->result;
	struct bbfs_attr attr = {0};
	struct layout layout;

	if ((wire->arg.flags & ~(BB_PLACE_WRITE | BB_PLACE_FIX)) || wire->offset > INT64_MAX) {
		return -EINVAL;
	}
	if (wire->arg.flags != 0 && !(wire->file.handle & BB_HANDLE_WRITE)) {
		return -EBADF;
	}
	if ((wire->arg.flags & BB_PLACE_WRITE) && wire->offset >= BBFS_FILE_SIZE_MAX) {
		return -EFBIG;
	}
	int rc = is_for_stripe(wire) ? 0 : bbfs_getattr(call->fs, call->ino, &attr);
	int loaded = S_ISREG(attr.mode) ? layout_load(call->ino, &layout) : -ENODATA;
	bool is_striped = loaded == 0;

	if (loaded == -EIO) {
		return loaded;
	}
	call->request->reply.value = attr.size;
	if (!is_striped && (!S_ISREG(attr.mode) || wire->arg.flags == 0 || layout_is_barred(call->ino))) {
		*answer = (struct bb_zone){
			.end = ENDLESS, .stripe_bytes = BB_STRIPE_BYTES_DEFAULT, .flags = BB_ZONE_HEAD};
		set_zone_result(call, answer);
		return rc;
	}
	if (!is_striped) {
		rc = layout_create(call->ino, *(const struct bb_placement *)payload->arguments,
				   payload->strings[0], &layout);
	}
	call->request->reply.value = 0;
	rc = rc ?: place(call, &layout, &attr, answer);
	if (rc != 0) {
		return without_waiting(rc);
	}
	call->request->reply.value = attr.size;
	set_zone_result(call, answer);
	/*
	 * Also if it is another request that has placed the zone: nothing may be written to one that a crash
	 * * undoes.
	 */
	return call_sync(call);
}

/* ---- SETTLE ---- */

/* The blocks of an earlier try have been counted already. */
static bool
passes_quota(struct call *call, const struct bbfs_attr *attr)
{
	return (uint64_t)call->wire->arg.mode * BBFS_BLOCK_SIZE > bbfs_quota_room(call->fs, call->ino) ||
	       (call->wire->offset > bb_round_up(attr->size, BBFS_BLOCK_SIZE) &&
		bbfs_is_over_quota(call->fs, call->ino));
}

/* What has been written beyond the end is cut off again. What has filled a hole stays, and is charged. */
static int
settle_over_quota(struct call *call, struct layout *layout, const struct bbfs_attr *attr)
{
	int rc = bbfs_begin(call->fs, BBFS_ALONG_BYTES, 0);

	if (rc != 0) {
		return rc;
	}
	if (call->wire->offset > attr->size) {
		rc = layout_cut(call->ino, layout, attr->size);
	} else {
		bbfs_wrote_elsewhere(call->fs, call->ino, 0, call->wire->arg.mode, call->caller.uid);
	}
	bbfs_end(call->fs);
	return rc ?: -EDQUOT;
}

static int
settle_write(struct call *call, struct layout *layout, const struct bbfs_attr *attr)
{
	uint64_t gained = call->wire->arg.mode, end = call->wire->offset;

	if (passes_quota(call, attr)) {
		return settle_over_quota(call, layout, attr);
	}
	int rc = bbfs_wrote_elsewhere(call->fs, call->ino, end, gained, call->caller.uid);

	if (rc != 0) {
		return rc;
	}
	if (gained > 0 && (call->wire->flags & BB_FLAG_RESENT)) {
		tidy_doubt_count(call->ino);
	}
	call->request->reply.value = bb_max(attr->size, end);
	/* The size that covers this write may be another's doing, and not yet durable. */
	return gained > 0 || (attr->mode & (S_ISUID | S_ISGID)) || !bbfs_sizes_are_durable(call->fs)
		       ? call_sync(call)
		       : 0;
}

static int
settle_short_write(struct call *call, struct layout *layout, const struct bbfs_attr *attr)
{
	uint64_t gained = call->wire->arg.mode, end = call->wire->offset;

	if (passes_quota(call, attr)) {
		return settle_over_quota(call, layout, attr);
	}
	int rc = bbfs_begin(call->fs, BBFS_ALONG_BYTES + BBFS_CALL_BYTES, 0);

	if (rc != 0) {
		return rc;
	}
	if (call->wire->arg.flags & BB_SETTLE_WROTE) {
		rc = bbfs_wrote_elsewhere(call->fs, call->ino, end, gained, call->caller.uid);
	}
	call->request->reply.value =
		rc == 0 && (call->wire->arg.flags & BB_SETTLE_WROTE) ? bb_max(attr->size, end) : attr->size;

	int cut = layout_cut(call->ino, layout, call->request->reply.value);

	bbfs_end(call->fs);
	return rc ?: cut ?: call_sync(call);
}

int
op_settle(struct meta *context_, struct call *call)
{
	const struct bb_request *wire = call->wire;
	bool wrote = wire->arg.flags != 0;
	struct layout layout;
	struct bbfs_attr attr;
	int rc = wire->arg.flags & ~(BB_SETTLE_WROTE | BB_SETTLE_FELL_SHORT)
			 ? -EINVAL
			 : bbfs_getattr(call->fs, call->ino, &attr);

	if (rc != 0 || (wrote && !(wire->file.handle & BB_HANDLE_WRITE))) {
		return rc ?: -EBADF;
	}
	rc = layout_load(call->ino, &layout);
	if (rc == -ENODATA) {
		call->request->reply.value = attr.size;
		return wrote || wire->size != 0 ? -BB_EELSEWHERE : 0;
	}
	if (rc != 0) {
		return rc;
	}
	if (wire->size != 0 && wire->size != layout.generation) {
		/* If those blocks have stayed, the write gains none when it is made again. */
		if (wrote && wire->arg.mode > 0) {
			tidy_doubt_count(call->ino);
		}
		return -BB_EELSEWHERE;
	}
	if (!wrote) {
		call->request->reply.value = attr.size;
		return 0;
	}
	return without_waiting((wire->arg.flags & BB_SETTLE_FELL_SHORT ? settle_short_write
								       : settle_write)(call, &layout, &attr));
}
