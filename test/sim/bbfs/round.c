/* Draws a round's calls, makes them, and accounts for them. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "bbfs/mirror.h"
#include "bbfs/shard.h"
#include "sim/bbfs/world.h"

#define APPEND_MAX 9000
#define WRITE_END_MAX (MODEL_FILE_MAX - ROUND_CALLS * APPEND_MAX)

/* Returns false once it is time to crash. */
static bool
step(struct world *world, bool expects_progress)
{
	if (world->steps_left == 0 || world->failed) {
		return false;
	}
	world->steps_left--;
	return expect(world, rig_step(world->rig) || !expects_progress, "the store is stuck");
}

static bool
is_fair_refusal(struct world *world, int status)
{
	world->met_enospc |= status == -ENOSPC;
	return (status == -ENOSPC && world->cramped) || (status == -EIO && world->rig->failure_count > 0);
}

/* A live node of this type, or of any if it is 0; else 0. */
static uint8_t
draw_node(struct world *world, uint32_t type)
{
	uint64_t first = world_draw(world, MODEL_NODES);

	for (uint64_t i = 0; i < MODEL_NODES; i++) {
		uint8_t index = (first + i) % MODEL_NODES;
		const struct node *node = &world->latest.nodes[index];

		if (node->ino != 0 && (type == 0 || (node->mode & S_IFMT) == type) &&
		    (model_nlink(&world->latest, index) > 0 || (node->held && type != S_IFDIR))) {
			return index;
		}
	}
	return 0;
}

/* ---- Calls on the tree ---- */

static bool
draw_tree_action(struct world *world, struct action *action)
{
	static const uint32_t types[] = {S_IFREG, S_IFREG, S_IFREG, S_IFDIR, S_IFLNK};
	uint32_t type = types[world_draw(world, BB_COUNT_OF(types))];

	action->directory = draw_node(world, S_IFDIR);
	action->to_directory = draw_node(world, S_IFDIR);
	action->name = world_draw(world, MODEL_NAMES);
	action->to_name = world_draw(world, MODEL_NAMES);
	action->mode = type | (type == S_IFLNK ? ACCESSPERMS : world_draw(world, ACCESSPERMS));
	action->length =
		world_draw(world, 3) == 0 ? 0 : 1 + world_draw(world, BBFS_XATTR_MAX >> world_draw(world, 8));
	action->node = action->kind == CREATE ? 1 : draw_node(world, 0);
	while (action->kind == CREATE && action->node < MODEL_NODES &&
	       world->latest.nodes[action->node].ino != 0) {
		action->node++;
	}
	return action->node < MODEL_NODES;
}

static void
locate(struct world *world, uint8_t directory, uint8_t name, struct bbfs_place *place)
{
	char path[] = {(char)('a' + name), '\0'};
	int status = bbfs_resolve(world->rig->fs, &world_root, world->latest.nodes[directory].ino, path,
				  BBFS_ENTRY_ONLY, place);

	expect(world, status == 0, "resolving gave %d", status);
}

static int
call_on_tree(struct world *world, struct call *call)
{
	struct bbfs *fs = world->rig->fs;
	struct bbfs_caller caller = {.request_id = call->token};
	struct action *action = &call->action;
	uint64_t ino = world->latest.nodes[action->node].ino;
	struct bbfs_place from, to;

	locate(world, action->directory, action->name, &from);
	locate(world, action->to_directory, action->to_name, &to);
	switch (action->kind) {
	case CREATE:
		return bbfs_create(fs, &caller, &from, action->mode, LINK_TARGET, &action->ino);
	case LINK:
		return bbfs_link(fs, &caller, ino, &from);
	case UNLINK:
	case RMDIR:
		return bbfs_remove(fs, &caller, &from, action->kind == RMDIR);
	case RENAME:
	case EXCHANGE:
		return bbfs_rename(fs, &caller, &from, &to, action->kind == EXCHANGE ? RENAME_EXCHANGE : 0);
	case CHMOD:
		return bbfs_setattr(fs, &caller, ino, BBFS_SET_MODE,
				    &(struct bbfs_attr){.mode = action->mode});
	default:
		memset(call->buffer, (uint8_t)action->seed, action->length);
		return action->length == 0
			       ? bbfs_removexattr(fs, &caller, ino, XATTR_NAME)
			       : bbfs_setxattr(fs, &caller, ino, XATTR_NAME, call->buffer, action->length, 0);
	}
}

/* Returns whether it made a change. */
static bool
start_on_tree(struct world *world, struct call *call)
{
	uint64_t changes;

	do {
		changes = bbfs_change_count(world->rig->fs);
		call->status = call_on_tree(world, call);
	} while (call->status == -EAGAIN && step(world, true));
	call->finished = true;
	if (call->status == -EAGAIN || is_fair_refusal(world, call->status)) {
		return false;
	}
	int due = model_change_tree(&world->latest, &call->action);

	expect(world, call->status == due, "a call of kind %d gave %d, not %d", call->action.kind,
	       call->status, due);
	return bbfs_change_count(world->rig->fs) != changes;
}

/* ---- Calls on contents ---- */

static bool
is_whole_blocks(const struct action *action)
{
	return action->kind == WRITE && (action->offset | action->length) % RIG_BLOCK == 0;
}

/*
 * Overlapping writes of whole blocks may land in either order, and a call that takes effect at once would
 * overtake others. A fill has no request id, so only its data tells whether it was kept. All else keeps its
 * order.
 */
static bool
has_one_outcome(const struct world *world, const struct action *action)
{
	for (uint32_t i = 0; i < world->call_count; i++) {
		const struct action *other = &world->calls[i].action;

		if (other->node == action->node && other->kind >= WRITE && other->kind != READ &&
		    (action->kind >= FILL || other->kind == FILL)) {
			return false;
		}
		if (is_whole_blocks(action) && is_whole_blocks(other) && other->node == action->node &&
		    other->offset < action->offset + action->length &&
		    action->offset < other->offset + other->length) {
			return false;
		}
	}
	return true;
}

/* Within a file that was there before this round, and long enough to be recognised. */
static bool
fit_fill(const struct world *world, struct action *action)
{
	uint64_t size = world->contents[action->node].size;

	action->length = bb_min(action->length, size - bb_min(action->offset, size));
	return world->tree.nodes[action->node].ino != 0 && action->length >= sizeof(uint64_t);
}

static bool
draw_content_action(struct world *world, struct action *action)
{
	uint64_t unit = world_draw(world, 2) ? RIG_BLOCK : 1;

	action->node = draw_node(world, S_IFREG);
	action->offset = bb_round_down(world_draw(world, (WRITE_END_MAX / 2) >> world_draw(world, 6)), unit);
	action->length = bb_round_up(
		1 + world_draw(world, (WRITE_END_MAX / 2 - RIG_BLOCK) >> world_draw(world, 8)), unit);
	if (action->kind == APPEND) {
		action->offset = 0;
		action->length = 1 + action->length % APPEND_MAX;
	} else if (action->kind == TRUNCATE) {
		action->seed *= world_draw(world, 2);
	} else if (action->kind == EVICT) {
		action->offset = world_draw(world, 2) * BBFS_EVICT_UNIT;
		action->length = (1 + world_draw(world, 2)) * BBFS_EVICT_UNIT;
	} else if (action->kind == SHED) {
		action->offset = bb_round_down(action->offset, RIG_BLOCK);
	} else if (action->kind == WROTE_ELSEWHERE) {
		action->length = world_draw(world, 8);
	}
	return action->node != 0 && has_one_outcome(world, action) &&
	       (action->kind != FILL || fit_fill(world, action)) &&
	       (action->kind != APPEND || world->contents[action->node].size <= WRITE_END_MAX);
}

static void
transferred(struct bbfs_io *io, int status)
{
	struct call *call = BB_CONTAINER_OF(io, struct call, io);

	call->finished = true;
	call->status = status;
}

static void
prepare_io(struct call *call, uint64_t ino, uint64_t offset, uint64_t length)
{
	call->finished = false;
	call->io = (struct bbfs_io){.ino = ino,
				    .offset = offset,
				    .length = length,
				    .buffer = call->buffer,
				    .crcs = call->crcs,
				    .request_id = call->token,
				    .origin = call,
				    .done = transferred};
}

/* The store that leave_note() is for, since `along` is given none. */
static struct bbfs *noted_fs;

static int
leave_note(struct bbfs_io *io)
{
	const struct action *action = &BB_CONTAINER_OF(io, struct call, io)->action;

	return bbfs_set_private(noted_fs, io->ino, NOTE_NAME, &action->seed, sizeof(action->seed));
}

static void
start_truncation(struct bbfs *fs, struct bbfs_io *io)
{
	bbfs_truncate_along(fs, io,
			    BB_CONTAINER_OF(io, struct call, io)->action.seed != 0 ? leave_note : NULL);
}

/* As caches and clusters do it: the call, a private attribute and a request id, as one change. */
static int
change_at_once(struct bbfs *fs, struct call *call)
{
	const struct action *action = &call->action;
	uint64_t ino = call->io.ino;
	int status = bbfs_begin(fs, 3 * BBFS_CALL_BYTES, 0);

	if (status != 0) {
		return status;
	}
	status = action->kind == EVICT	? bbfs_evict(fs, ino, action->offset, action->length)
		 : action->kind == SHED ? bbfs_shed(fs, ino, action->offset)
					: bbfs_wrote_elsewhere(fs, ino, action->offset, action->length, 0);
	leave_note(&call->io);
	bbfs_note(fs, call->token, 0);
	bbfs_end(fs);
	return status;
}

static bool
is_at_once(enum action_kind kind)
{
	return kind < WRITE || (kind >= EVICT && kind != READ);
}

/* Returns whether it has started. */
static bool
start_on_content(struct world *world, struct call *call)
{
	static void (*const starts[])(struct bbfs *, struct bbfs_io *) = {[WRITE] = bbfs_write,
									  [APPEND] = bbfs_append,
									  [TRUNCATE] = start_truncation,
									  [FILL] = bbfs_fill,
									  [READ] = bbfs_read};
	const struct action *action = &call->action;

	prepare_io(call, world->latest.nodes[action->node].ino, action->offset, action->length);
	noted_fs = world->rig->fs;
	if (is_at_once(action->kind)) {
		do {
			call->status = change_at_once(world->rig->fs, call);
		} while (call->status == -EAGAIN && step(world, true));
		call->finished = true;
		return call->status != -EAGAIN;
	}
	if (action->kind == WRITE || action->kind == APPEND || action->kind == FILL) {
		model_data(action, call->buffer + action->offset % RIG_BLOCK);
	}
	if (action->kind == WRITE || action->kind == FILL) {
		rig_set_crcs(&call->io);
	}
	if (action->kind == WRITE) {
		call->io.spent_request_id = call->write_token;
		call->write_token = call->token;
	}
	starts[action->kind](world->rig->fs, &call->io);
	return true;
}

int
round_transfer(struct world *world, void (*start)(struct bbfs *, struct bbfs_io *), uint64_t ino,
	       uint64_t offset, uint64_t length)
{
	struct call *call = &world->calls[0];

	call->token = 0;
	prepare_io(call, ino, offset, length);
	if (start == bbfs_write) {
		rig_set_crcs(&call->io);
	}
	start(world->rig->fs, &call->io);
	while (!call->finished && expect(world, rig_step(world->rig), "the store is stuck")) {
	}
	return call->status;
}

/* ---- The round ---- */

static void
add_call(struct world *world, enum action_kind kind)
{
	struct call *call = &world->calls[world->call_count];

	call->action = (struct action){.kind = kind, .seed = world_draw(world, UINT64_MAX)};
	call->token = ++world->last_token;
	world->counts->calls++;
	if (kind < WRITE) {
		world->call_count += draw_tree_action(world, &call->action) && start_on_tree(world, call);
	} else if (draw_content_action(world, &call->action)) {
		world->call_count += start_on_content(world, call);
	}
}

static void
synced(struct bbfs_waiter *waiter, int status)
{
	BB_CONTAINER_OF(waiter, struct world, waiter)->sync_status = status;
}

/* The read comes first, so it must see the round's start whatever overtakes it. */
bool
round_run(struct world *world)
{
	static const enum action_kind kinds[] = {
		CREATE,	  CREATE,   CREATE,    LINK,  UNLINK, UNLINK, RMDIR,	      RENAME, RENAME,
		EXCHANGE, CHMOD,    SET_XATTR, WRITE, WRITE,  WRITE,  WRITE,	      WRITE,  APPEND,
		APPEND,	  TRUNCATE, FILL,      FILL,  EVICT,  SHED,   WROTE_ELSEWHERE};

	world->latest = world->tree;
	world->call_count = 0;
	world->sync_status = 1;
	add_call(world, READ);
	for (uint64_t left = world_draw(world, ROUND_CALLS); left > 0 && world->steps_left > 0; left--) {
		add_call(world, kinds[world_draw(world, BB_COUNT_OF(kinds))]);
		while (world_draw(world, 2) && step(world, false)) {
		}
	}
	for (uint32_t i = 0; i < world->call_count; i++) {
		while (!world->calls[i].finished && step(world, true)) {
		}
	}
	world->waiter.done = synced;
	bbfs_sync(world->rig->fs, &world->waiter);
	while (world->sync_status == 1 && step(world, true)) {
	}
	return world->sync_status == 0;
}

static void
check_read(struct world *world, const struct call *call)
{
	const struct action *action = &call->action;
	const struct content *content = &world->contents[action->node];
	uint64_t length = bb_min(action->length, content->size - bb_min(action->offset, content->size));

	expect(world,
	       call->io.length == length && rig_crcs_match(&call->io) &&
		       memcmp(call->buffer + action->offset % RIG_BLOCK, content->bytes + action->offset,
			      length) == 0,
	       "a read of node %d gave wrong data", action->node);
}

static void
apply(struct world *world, const struct call *call, uint64_t result)
{
	const struct action *action = &call->action;
	struct content *content = &world->contents[action->node];
	uint64_t due = action->kind == CREATE	  ? action->ino
		       : action->kind == APPEND	  ? content->size
		       : action->kind == TRUNCATE ? call->io.ino
		       : action->kind == WRITE	  ? bbfs_blocks_gained(&call->io)
						  : 0;

	expect(world, result == due, "a token recalls %" PRIu64 ", not %" PRIu64, result, due);
	if (action->kind >= WRITE) {
		model_change_content(content, action);
		return;
	}
	model_change_tree(&world->tree, action);
	if (action->kind == CREATE) {
		model_change_content(content, action);
	}
}

static bool
is_kept(struct world *world, const struct call *call, bool crashed, uint64_t *result)
{
	static uint8_t data[MODEL_FILE_MAX];
	const struct action *action = &call->action;

	if (action->kind != FILL) {
		return bbfs_recall(world->rig->fs, call->token, result);
	}
	/* Its file may be gone. */
	if (!crashed || round_transfer(world, bbfs_read, call->io.ino, action->offset, action->length) != 0) {
		return call->finished && call->status == 0;
	}
	model_data(action, data);
	return memcmp(world->calls[0].buffer + action->offset % RIG_BLOCK, data, action->length) == 0;
}

void
round_settle(struct world *world, bool crashed)
{
	bool tree_change_lost = false;

	for (uint32_t i = 0; i < world->call_count; i++) {
		const struct call *call = &world->calls[i];
		bool on_tree = call->action.kind < WRITE;
		bool succeeded = call->finished && call->status == 0;
		bool acknowledged = succeeded && (!is_at_once(call->action.kind) || world->sync_status == 0);
		uint64_t result = 0;
		bool kept = is_kept(world, call, crashed, &result);

		expect(world, !call->finished || succeeded || is_fair_refusal(world, call->status),
		       "a call of kind %d gave %d", call->action.kind, call->status);
		if (call->action.kind == READ) {
			if (succeeded) {
				check_read(world, call);
			}
			continue;
		}
		expect(world, kept || !acknowledged, "an acknowledged call of kind %d is lost",
		       call->action.kind);
		expect(world, !kept || succeeded || (crashed && !(call->finished && call->status == -ENOSPC)),
		       "a refused call took effect");
		expect(world, !(kept && on_tree && tree_change_lost),
		       "changes to names were kept out of order");
		tree_change_lost |= on_tree && !kept;
		world->counts->kept_unacknowledged += kept && !acknowledged;
		world->counts->lost_unacknowledged += crashed && !kept;
		if (kept) {
			world->counts->kept_by_kind[call->action.kind]++;
			apply(world, call, result);
		}
	}
	world->call_count = 0;
	model_collect(&world->tree);
}
