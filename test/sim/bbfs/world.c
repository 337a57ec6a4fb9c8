/* Sets up a run, and crashes and restarts its store. */
#include "sim/bbfs/world.h"

#include <stdarg.h>
#include <stdio.h>

#include "bbfs/store.h"
#include "util/random.h"

#define BALLAST_BYTE 0xba
#define BALLAST_STEP (16 * BLOCK)

const struct bbfs_caller world_root = {0};

bool
expect(struct world *world, bool condition, const char *format, ...)
{
	if (!condition && !world->failed) {
		va_list arguments;

		va_start(arguments, format);
		vsnprintf(world->error->text, sizeof(world->error->text), format, arguments);
		va_end(arguments);
		world->failed = true;
	}
	return condition;
}

uint64_t
world_draw(struct world *world, uint64_t bound)
{
	return bb_random_below(&world->rig->random, bound);
}

static void
add_disk(struct world *world)
{
	rig_add_disk(world->rig, (16 + world_draw(world, 3)) * BB_MIB, world_draw(world, 5) != 0);
}

void
world_crash(struct world *world)
{
	const struct bbfs *fs = world->rig->fs;
	struct world_counts *counts = world->counts;

	counts->crashes++;
	counts->during_mount += fs == NULL;
	counts->when_full += world->met_enospc;
	if (fs != NULL) {
		counts->during_checkpoint +=
			fs->log.tail != fs->log.sealed_tail && (fs->log.committing || fs->labeller.busy);
	}
	world->met_enospc = false;
	rig_crash(world->rig, world_draw(world, 4) != 0);
}

bool
world_mount(struct world *world, bool with_crashes)
{
	struct rig *rig = world->rig;

	while (with_crashes && world_draw(world, 4) == 0) {
		rig_start_mount(rig, UINT32_MAX, false);
		for (uint64_t steps = world_draw(world, 16 + 10 * rig->disk_count);
		     steps > 0 && rig->mounting; steps--) {
			rig_step(rig);
		}
		world_crash(world);
	}
	rig->failing_ops = 0;
	return expect(world, rig_mount(rig) == 0, "%s", rig->error.text);
}

/* ---- Setting up ---- */

static uint64_t
create(struct world *world, const char *name, uint32_t mode)
{
	struct bbfs_place place;
	uint64_t ino = 0;

	bbfs_resolve(world->rig->fs, &world_root, BBFS_ROOT, name, BBFS_ENTRY_ONLY, &place);
	expect(world, bbfs_create(world->rig->fs, &world_root, &place, mode, NULL, &ino) == 0,
	       "cannot make %s", name);
	return ino;
}

static void
cramp_space(struct world *world, uint64_t ino)
{
	struct bbfs_info info;

	bbfs_get_info(world->rig->fs, &info);
	memset(world->calls[0].buffer, BALLAST_BYTE, BALLAST_STEP);
	for (; world->ballast_bytes + 4 * BALLAST_STEP < info.total_bytes;
	     world->ballast_bytes += BALLAST_STEP) {
		expect(world, round_transfer(world, bbfs_write, ino, world->ballast_bytes, BALLAST_STEP) == 0,
		       "cannot write the ballast");
	}
	world->cramped = true;
}

static void
cramp_log(struct world *world, uint64_t ino)
{
	char name[32] = "";
	int status = 0;

	for (int i = 0; status == 0; i++) {
		snprintf(name, sizeof(name), "user.%d", i);
		status = bbfs_setxattr(world->rig->fs, &world_root, ino, name, world->calls[0].buffer, 9000,
				       0);
		rig_settle(world->rig);
	}
	expect(world, status == -ENOSPC, "filling the log gave %d", status);
	bbfs_removexattr(world->rig->fs, &world_root, ino, "user.0");
	world->cramped = true;
}

static uint64_t
furnish(struct world *world)
{
	uint64_t ballast = create(world, "ballast", S_IFREG);

	world->ballast_inodes = 1;
	world->tree.nodes[MODEL_TOP] = (struct node){.ino = create(world, "top", S_IFDIR), .mode = S_IFDIR};
	if (world_draw(world, 3) == 0) {
		cramp_space(world, ballast);
	}
	if (world_draw(world, 3) == 0) {
		cramp_log(world, ballast);
	}
	rig_settle(world->rig);
	return ballast;
}

static void
check_ballast(struct world *world, uint64_t ino)
{
	const struct call *call = &world->calls[0];

	for (uint64_t at = 0; at < world->ballast_bytes && !world->failed; at += BALLAST_STEP) {
		expect(world,
		       round_transfer(world, bbfs_read, ino, at, BALLAST_STEP) == 0 &&
			       call->io.length == BALLAST_STEP && rig_crcs_match(&call->io) &&
			       call->buffer[0] == BALLAST_BYTE,
		       "the ballast is damaged");
	}
}

/* ---- From one restart to the next ---- */

static void
toggle_a_hold(struct world *world)
{
	struct node *node = &world->tree.nodes[world_draw(world, MODEL_NODES)];

	if (node->held) {
		bbfs_release(world->rig->fs, node->ino);
		node->held = false;
		model_collect(&world->tree);
	} else if (node->ino != 0 && world_draw(world, 2) == 0) {
		node->held = expect(world, bbfs_hold(world->rig->fs, node->ino) == 0, "cannot hold a node");
	}
}

/* A mount derives the free map afresh, so only a look inside can find a block that a running store has lost.
 */
static void
check_no_block_is_lost(struct world *world)
{
	const struct bbfs *fs = world->rig->fs;
	uint64_t blocks = fs->space.free_blocks + fs->space.mapped_blocks + fs->log.ring_blocks;
	const struct run *run;

	STAILQ_FOREACH(run, &fs->space.retired, link) {
		blocks += run->count;
	}
	for (uint32_t i = 0; i < fs->member_count; i++) {
		blocks -= fs->members[i].blocks - LABEL_COPIES;
	}
	expect(world, blocks == 0 && fs->space.promised_blocks == 0, "blocks have leaked");
}

static void
work_then_stop(struct world *world)
{
	world->steps_left = UINT64_MAX;
	for (uint64_t rounds = world_draw(world, 100); rounds > 0 && !world->failed; rounds--) {
		if (expect(world, round_run(world), "a round did not finish")) {
			round_settle(world, false);
			toggle_a_hold(world);
		}
	}
	if (!world->failed) {
		rig_settle(world->rig);
		check_store(world);
		check_no_block_is_lost(world);
		expect(world, rig_unmount(world->rig) == 0, "cannot unmount");
	}
}

static void
work_then_crash(struct world *world)
{
	struct rig *rig = world->rig;

	world->steps_left = 1 + world_draw(world, 400 >> world_draw(world, 4));
	rig->failing_ops = world_draw(world, 4) == 0 ? world_draw(world, 8) : 0;
	rig->fail_one_in = 2 + world_draw(world, 30);
	while (round_run(world)) {
		round_settle(world, false);
		toggle_a_hold(world);
		rig->now_ns += world_draw(world, 8) == 0 ? BB_NS_PER_SEC : 0;
	}
	world_crash(world);
}

/* As a target does for its clients' open files. The other orphans then expire. */
static void
resume(struct world *world)
{
	round_settle(world, true);
	world->counts->device_failures += world->rig->failure_count;
	world->rig->failure_count = 0;
	for (uint8_t index = 1; index < MODEL_NODES; index++) {
		const struct node *node = &world->tree.nodes[index];

		expect(world, !node->held || bbfs_hold(world->rig->fs, node->ino) == 0,
		       "an open file is gone");
	}
	world->rig->now_ns += 2 * BB_NS_PER_SEC;
	rig_settle(world->rig);
	check_store(world);
}

static void
live(struct world *world, const struct world_options *options)
{
	for (uint64_t count = 1 + world_draw(world, 3); count > 0; count--) {
		add_disk(world);
	}
	if (!world_mount(world, !options->clean_stops)) {
		return;
	}
	uint64_t ballast = furnish(world);

	world->rig->skip_flush_one_in = options->skip_flush_one_in;
	for (uint32_t i = 0; i < options->restarts && !world->failed; i++) {
		(options->clean_stops ? work_then_stop : work_then_crash)(world);
		if (world->rig->disk_count < RIG_DISKS_MAX && world_draw(world, 2 * options->restarts) == 0) {
			add_disk(world);
		}
		if (!world->failed && world_mount(world, !options->clean_stops)) {
			resume(world);
		}
		if (!world->failed && !options->clean_stops &&
		    world_draw(world, options->restarts / 2) == 0) {
			check_ballast(world, ballast);
			heir_take_over(world);
			world->rig->skip_flush_one_in = options->skip_flush_one_in;
			if (!world->failed) {
				resume(world);
			}
		}
	}
	check_ballast(world, ballast);
}

bool
world_run(uint64_t seed, const struct world_options *options, struct world_counts *counts,
	  struct bb_error *error)
{
	struct world *world = bbfs_must(calloc(1, sizeof(*world)));

	world->rig = rig_new(seed);
	world->counts = counts;
	world->error = error;
	live(world, options);

	bool agreed = !world->failed;

	rig_free(world->rig);
	free(world);
	return agreed;
}
