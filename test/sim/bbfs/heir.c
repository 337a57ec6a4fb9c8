/* Hands the world's names to a new store, which crashes as they arrive, and then goes on with that one. */
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "bbfs/shard.h"
#include "sim/bbfs/world.h"

#define SHIPMENTS_MAX (3 * MODEL_NODES * MODEL_NAMES)

static struct shipment {
	size_t size;
	uint64_t parcels[BBFS_PARCEL_MAX / sizeof(uint64_t)];
} shipments[SHIPMENTS_MAX];

static bool
is_top(uint64_t ino, void *world)
{
	return ino == ((struct world *)world)->tree.nodes[MODEL_TOP].ino;
}

static size_t
pack(struct world *world)
{
	struct bbfs_export export = {.takes = is_top, .argument = world};
	size_t count = 0;

	while (expect(world, count < SHIPMENTS_MAX, "the export does not end") &&
	       (shipments[count].size = bbfs_export(world->rig->fs, &export, shipments[count].parcels,
						    BBFS_PARCEL_MAX)) > 0) {
		count++;
	}
	return count;
}

/* Each attempt starts from the first parcel, whatever an earlier one has left. */
static void
deliver(struct world *world, size_t count)
{
	for (const struct shipment *shipment = shipments; shipment < shipments + count; shipment++) {
		size_t done = 0;
		int status;

		do {
			status =
				bbfs_import(world->rig->fs, shipment->parcels, shipment->size, &done, "mark");
		} while (status == -EAGAIN && rig_step(world->rig));
		expect(world, status == 0, "an import gave %d", status);
		while (world_draw(world, 4) != 0 && rig_step(world->rig)) {
		}
	}
}

/* As a target does with an attempt that it gives up. The top may not have come. */
static void
undo(struct world *world)
{
	int status;

	do {
		status = bbfs_clear(world->rig->fs, world->tree.nodes[MODEL_TOP].ino);
	} while (status == -EAGAIN && rig_step(world->rig));
	expect(world, status == 0 || status == -ESTALE, "clearing gave %d", status);
}

void
heir_take_over(struct world *world)
{
	size_t count = pack(world);
	struct rig *old = world->rig;

	world->rig = rig_new(world_draw(world, UINT64_MAX));
	for (uint32_t i = 0; i < old->disk_count; i++) {
		rig_add_disk(world->rig, old->disks[i].device.size_bytes, old->disks[i].device.needs_flush);
	}
	rig_free(old);
	while (world_mount(world, false) && !world->failed && world_draw(world, 4) != 0) {
		deliver(world, world_draw(world, count + 1));
		if (world_draw(world, 3) == 0) {
			undo(world);
			rig_step(world->rig);
		}
		world->counts->during_hand_over++;
		world_crash(world);
	}
	if (world->failed) {
		return;
	}
	deliver(world, count);
	for (uint8_t node = 1; node < MODEL_NODES; node++) {
		model_change_content(&world->contents[node], &(struct action){.kind = SHED});
		/* Of what has no name, only regular files are handed over. */
		world->tree.nodes[node].held &= S_ISREG(world->tree.nodes[node].mode);
	}
	model_collect(&world->tree);
	world->ballast_bytes = world->ballast_inodes = 0;
	world->cramped = false;
}
