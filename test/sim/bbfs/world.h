/*
 * One seeded run of a store beside the model. It goes in rounds of a few calls that overlap. After a crash
 * the store's request ids say which calls of the round it kept. Those must include all that were
 * acknowledged, and the store must then hold exactly what the model makes of them.
 */
#pragma once

#include "sim/bbfs/model.h"
#include "sim/bbfs/rig.h"

#define ROUND_CALLS 12
#define XATTR_NAME "user.x"
#define NOTE_NAME "note"
#define LINK_TARGET "some/where"

struct world_options {
	uint32_t restarts;
	bool clean_stops; /* unmount in place of crashing, on devices that never fail */
	uint32_t skip_flush_one_in;
};

struct world_counts {
	uint64_t calls;
	uint64_t crashes;
	uint64_t during_mount;
	uint64_t during_checkpoint;
	uint64_t during_hand_over;
	uint64_t when_full;
	uint64_t device_failures;
	uint64_t kept_unacknowledged;
	uint64_t lost_unacknowledged;
	uint64_t kept_by_kind[READ];
};

/* Returns false, with `error` set, if the store and the model part ways. Adds to `counts`. */
bool world_run(uint64_t seed, const struct world_options *options, struct world_counts *counts,
	       struct bb_error *error);

/* ---- Shared by world.c, round.c, heir.c and check.c ---- */

struct call {
	struct action action;
	uint64_t token;
	uint64_t write_token; /* of the latest write that had this place in a round */
	bool finished;
	int status;
	struct bbfs_io io;
	uint32_t crcs[MODEL_FILE_MAX / BBFS_BLOCK_SIZE + 1];
	uint8_t buffer[MODEL_FILE_MAX + BBFS_BLOCK_SIZE];
};

struct world {
	struct rig *rig;
	struct world_counts *counts;
	struct bb_error *error;
	bool failed;
	bool cramped; /* so ENOSPC is a fair answer */
	bool met_enospc;
	uint64_t steps_left; /* until the crash */
	uint64_t ballast_bytes;
	uint64_t ballast_inodes;

	struct tree tree; /* as at the start of the round, like the contents */
	struct content contents[MODEL_NODES];
	struct tree latest;
	struct call calls[ROUND_CALLS];
	uint32_t call_count;
	uint64_t last_token;
	struct bbfs_waiter waiter;
	int sync_status; /* 1 while it is awaited */
};

extern const struct bbfs_caller world_root;

/* Records the first failure. Returns the condition. */
__attribute__((format(printf, 3, 4))) bool expect(struct world *world, bool condition, const char *format,
						  ...);

uint64_t world_draw(struct world *world, uint64_t bound);

void world_crash(struct world *world);
bool world_mount(struct world *world, bool with_crashes);

/* The files keep their sizes and lose their data, and the ballast stays behind. */
void heir_take_over(struct world *world);

/* Runs a round. Returns false if the store must restart before it is known what the round did. */
bool round_run(struct world *world);

/* Brings the model up to the calls that the store kept. */
void round_settle(struct world *world, bool crashed);

/* Runs one read or write to its end. */
int round_transfer(struct world *world, void (*start)(struct bbfs *, struct bbfs_io *), uint64_t ino,
		   uint64_t offset, uint64_t length);

void check_store(struct world *world);
