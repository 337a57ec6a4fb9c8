/*
 * A lane carries one piece between the store and the backing file system:
 *
 *     outward:  its job's turn -> read from the store -> check -> write
 *     inward:   read -> look at the version -> its job's turn -> fill the store
 *
 * A short append is not written, but gathered in the duty's text.
 * It is on the scheduler's budget only while the store has it. Lanes have buffers of their own.
 */
#include <stdlib.h>

#include "spdk/env.h"

#include "cache/duties/home.h"
#include "legacy.h"
#include "util/crc32c.h"

static void on_picked(struct own_request *picked);

#define LANE_BYTES (256 * BB_KIB)
#define LANES_PER_CACHE 16 /* in each direction */
#define LANES_MAX 64

struct lane {
	struct own_request own;
	LIST_ENTRY(lane) link; /* among the free, or those that wait their turn */
	enum direction direction;
	struct duty *duty;
	struct backing_io transfer;
	struct backing_job look;
	struct iovec part;
	struct bbfs_io io;
	uint32_t crcs[LANE_BYTES / BBFS_BLOCK_SIZE];
};

static struct {
	LIST_HEAD(, lane) free;
	unsigned count;
	struct duty_list hungry;
} pools[DIRECTIONS] = {{.hungry = TAILQ_HEAD_INITIALIZER(pools[OUTWARD].hungry)},
		       {.hungry = TAILQ_HEAD_INITIALIZER(pools[INWARD].hungry)}};

static LIST_HEAD(, lane) queued;

static void feed(enum direction direction);

static void
finish(struct lane *lane, int status)
{
	struct duty *duty = lane->duty;

	duty->status = duty->status ?: status;
	duty->lanes--;
	duty->cache->lanes[lane->direction]--;
	LIST_INSERT_HEAD(&pools[lane->direction].free, lane, link);
	if (duty->lanes == 0 && !duty->is_hungry) {
		duty->after_data(duty);
	}
	feed(lane->direction);
}

static void
await_turn(struct lane *lane)
{
	lane->own.scheduled = (struct fairshare_request){
		.job = lane->duty->cache->job,
		.kind = lane->direction == OUTWARD ? FAIRSHARE_READ : FAIRSHARE_WRITE,
		.bytes = lane->io.length,
	};
	lane->own.start = on_picked;
	cache_must(own_request_enqueue(reactor_of_store(), &lane->own) == 0 ? lane : NULL);
	LIST_INSERT_HEAD(&queued, lane, link);
}

static void
transfer(struct lane *lane, enum backing_op op, void (*done)(struct backing_io *io, ssize_t result))
{
	lane->part =
		(struct iovec){(char *)lane->io.buffer + lane->io.offset % BBFS_BLOCK_SIZE, lane->io.length};
	lane->transfer = (struct backing_io){.user = lane->duty->job.user,
					     .op = op,
					     .fd = lane->duty->fd,
					     .parts = &lane->part,
					     .part_count = 1,
					     .offset = lane->io.offset,
					     .done = done};
	backing_transfer(g_caches.port, &lane->transfer);
}

/* Returns whether the lane goes on. */
static bool
leave_store(struct lane *lane, int status)
{
	fairshare_complete(reactor_of_store()->queue, &lane->own.scheduled, status == 0 ? lane->io.length : 0,
			   caches_now_ns());
	g_caches.store_calls--;
	reactor_of_store()->stirred = true;
	return !g_caches.stopping;
}

/* ---- Outward ---- */

static void
on_written(struct backing_io *io, ssize_t result)
{
	struct lane *lane = BB_CONTAINER_OF(io, struct lane, transfer);

	lane->duty->cache->drained_bytes += result > 0 ? (uint64_t)result : 0;
	lane->duty->written_end = bb_max(lane->duty->written_end, result > 0 ? io->offset + result : 0);
	finish(lane, result < 0 ? (int)result : 0);
}

static bool
is_sound(const struct bbfs_io *io)
{
	for (uint64_t at = 0; at < io->offset % BBFS_BLOCK_SIZE + io->length; at += BBFS_BLOCK_SIZE) {
		if (bb_crc32c(0, (char *)io->buffer + at, BBFS_BLOCK_SIZE) !=
		    io->crcs[at / BBFS_BLOCK_SIZE]) {
			return false;
		}
	}
	return true;
}

static void
on_read_from_store(struct bbfs_io *io, int status)
{
	struct lane *lane = BB_CONTAINER_OF(io, struct lane, io);

	if (!leave_store(lane, status)) {
		return;
	}
	if (status != 0 || io->length == 0 || !is_sound(io)) {
		finish(lane, status ?: io->length == 0 ? 0 : -EUCLEAN);
	} else if (!lane->duty->is_bulk) {
		memcpy(lane->duty->text + (io->offset - lane->duty->backed_bytes),
		       (char *)io->buffer + io->offset % BBFS_BLOCK_SIZE, io->length);
		finish(lane, 0);
	} else {
		transfer(lane, BACKING_WRITE, on_written);
	}
}

/* ---- Inward ---- */

static void
on_filled(struct bbfs_io *io, int status)
{
	struct lane *lane = BB_CONTAINER_OF(io, struct lane, io);

	if (!leave_store(lane, status)) {
		return;
	}
	if (status == 0) {
		slices_note_present(lane->duty->node, io->offset, io->offset + io->length, true);
		lane->duty->cache->fetched_bytes += io->length;
	}
	finish(lane, status);
}

/*
 * A writer sets the times before the data. So if they stand after the read, all that was read is of the
 * version.
 */
static int
look_at_version(struct backing_job *job)
{
	return home_look(BB_CONTAINER_OF(job, struct lane, look)->duty);
}

static void
on_looked(struct backing_job *job, int status)
{
	struct lane *lane = BB_CONTAINER_OF(job, struct lane, look);

	if (status != 0) {
		finish(lane, status);
		return;
	}
	for (uint64_t i = 0; i < lane->io.length / BBFS_BLOCK_SIZE; i++) {
		lane->crcs[i] = bb_crc32c(0, (char *)lane->io.buffer + i * BBFS_BLOCK_SIZE, BBFS_BLOCK_SIZE);
	}
	await_turn(lane);
}

static void
on_read_from_backing(struct backing_io *io, ssize_t result)
{
	struct lane *lane = BB_CONTAINER_OF(io, struct lane, transfer);

	if (result != (ssize_t)lane->io.length) {
		finish(lane, result < 0 ? (int)result : -ESTALE);
		return;
	}
	lane->look =
		(struct backing_job){.user = lane->duty->job.user, .run = look_at_version, .done = on_looked};
	backing_submit(g_caches.port, &lane->look);
}

static void
on_picked(struct own_request *picked)
{
	struct lane *lane = BB_CONTAINER_OF(picked, struct lane, own);

	LIST_REMOVE(lane, link);
	g_caches.store_calls++;
	if (lane->direction == OUTWARD) {
		lane->io.done = on_read_from_store;
		bbfs_read(g_target.store->fs, &lane->io);
	} else {
		space_make(lane->io.ino, lane->duty->cache->lanes[INWARD] * LANE_BYTES);
		lane->io.done = on_filled;
		bbfs_fill(g_target.store->fs, &lane->io);
	}
}

/* ---- Giving out lanes ---- */

/* Finds the duty's next piece, and leaves its cursor there. Returns its end, or 0 if there is none. */
static uint64_t
find_piece(struct duty *duty, enum direction direction)
{
	uint64_t limit = direction == OUTWARD ? duty->attr.size : duty->node->fetch_limit;

	while (duty->status == 0 && duty->range_index < duty->range_count) {
		uint64_t end = bb_min(duty->ranges[duty->range_index].end, limit);
		bool is_data;

		if (duty->cursor >= end) {
			duty->cursor = ++duty->range_index < duty->range_count
					       ? duty->ranges[duty->range_index].start
					       : 0;
			continue;
		}
		end = bb_min(end, bb_round_down(duty->cursor, LANE_BYTES) + LANE_BYTES);
		end = bbfs_run_end(g_target.store->fs, duty->node->ino, duty->cursor, end, &is_data);
		if (is_data == (direction == OUTWARD)) {
			return end;
		}
		duty->cursor = end;
	}
	return 0;
}

static struct lane *
take_lane(enum direction direction)
{
	struct lane *lane = LIST_FIRST(&pools[direction].free);

	if (lane != NULL) {
		LIST_REMOVE(lane, link);
		return lane;
	}
	void *buffer = pools[direction].count < LANES_MAX ? spdk_dma_malloc(LANE_BYTES, BBFS_BLOCK_SIZE, NULL)
							  : NULL;

	if (buffer == NULL) {
		return NULL;
	}
	lane = cache_must(calloc(1, sizeof(*lane)));
	lane->direction = direction;
	lane->io.buffer = buffer;
	lane->io.crcs = lane->crcs;
	pools[direction].count++;
	return lane;
}

static void
set_off(struct lane *lane, struct duty *duty, uint64_t end)
{
	lane->duty = duty;
	lane->io.ino = duty->node->ino;
	lane->io.offset = duty->cursor;
	lane->io.length = end - duty->cursor;
	duty->cursor = end;
	duty->lanes++;
	duty->cache->lanes[lane->direction]++;
	if (lane->direction == OUTWARD) {
		await_turn(lane);
	} else {
		transfer(lane, BACKING_READ, on_read_from_backing);
	}
}

/* The oldest duty is served first, so that room is made, and readers go on, as soon as can be. */
static void
feed(enum direction direction)
{
	struct duty *duty, *next;

	TAILQ_FOREACH_SAFE(duty, &pools[direction].hungry, link, next) {
		uint64_t end;
		struct lane *lane;

		while ((end = find_piece(duty, direction)) != 0 &&
		       duty->cache->lanes[direction] < LANES_PER_CACHE &&
		       (lane = take_lane(direction)) != NULL) {
			set_off(lane, duty, end);
		}
		if (end != 0 && pools[direction].count > 0) {
			continue;
		}
		duty->status = duty->status ?: end != 0 ? -ENOMEM : 0;
		duty->is_hungry = false;
		TAILQ_REMOVE(&pools[direction].hungry, duty, link);
		if (duty->lanes == 0) {
			duty->after_data(duty);
			next = TAILQ_FIRST(&pools[direction].hungry); /* that may have changed the list */
		}
	}
}

void
lanes_move(struct duty *duty, void (*then)(struct duty *duty))
{
	enum direction direction = duty->kind == DUTY_DRAIN ? OUTWARD : INWARD;

	duty->after_data = then;
	duty->cursor = duty->ranges[0].start;
	duty->is_hungry = true;
	TAILQ_INSERT_TAIL(&pools[direction].hungry, duty, link);
	feed(direction);
}

void
lanes_stop(void)
{
	for (struct lane *lane; (lane = LIST_FIRST(&queued)) != NULL;) {
		LIST_REMOVE(lane, link);
		fairshare_cancel(reactor_of_store()->queue, &lane->own.scheduled);
	}
}
