/* A mount in progress, shared by its parts. Each step ends by starting I/O or by calling the next. */
#pragma once

#include "bbfs/store.h"

#define WINDOW_BLOCKS (BB_MIB / BLOCK)

/* What was found on a device. */
struct survey {
	struct bbfs_device *device;
	bool labelled;
	bool placed;
	struct label label;
};

struct replay {
	uint64_t window_start; /* a position */
	uint64_t window_blocks;
	uint64_t position;
	uint64_t sequence;	/* expected there; 0 at the tail, where any will do */
	uint64_t held_position; /* of the batch in log.sealed, which is not yet applied */
	uint64_t checked_bytes; /* of the held batch */
	uint32_t crc_count;
	uint32_t crcs[WINDOW_BLOCKS];
};

struct found_batch {
	uint64_t sequence;
	uint64_t position;
};

struct salvage {
	uint64_t position; /* of the search */
	struct found_batch *found;
	size_t count, capacity, next;
	uint64_t sequence; /* that should be applied next */
};

struct mount {
	bbfs_mounted_fn done;
	void *argument;
	bool erase;
	enum bbfs_mount_mode mode;
	struct bb_error error;

	char *window;
	struct group group;
	void (*after_io)(struct bbfs *fs);
	uint32_t step;
	uint32_t cursor; /* a device or a member, within a step */

	struct survey surveys[MEMBERS_MAX];
	uint32_t device_count;
	uint32_t old_member_count; /* 0 when formatting */
	uint64_t forming_members;
	struct replay replay;
	struct salvage salvage;
};

/* Goes on to the next step; or gives up, with mount->error set, unless `status` is 0. */
void bbfs_mount_next(struct bbfs *fs, int status);

/* The group for I/O that `then` follows. If any of it fails, so does the mount. */
struct group *bbfs_mount_io(struct bbfs *fs, void (*then)(struct bbfs *fs));

/* The steps of survey.c, replay.c and salvage.c. */
void bbfs_survey(struct bbfs *fs);
void bbfs_enrol_blank_devices(struct bbfs *fs);
void bbfs_replay(struct bbfs *fs);
void bbfs_salvage(struct bbfs *fs);

/* Reading the ring, in replay.c. The window has a batch if it has room for the largest at that position. */
bool bbfs_can_hold_batch(const struct bbfs *fs, uint64_t position);
void bbfs_read_window(struct bbfs *fs, uint64_t position, void (*then)(struct bbfs *fs));
const struct batch *bbfs_batch_in_window(const struct bbfs *fs, uint64_t position);
bool bbfs_batch_is_whole(const struct bbfs *fs, const struct batch *batch);

#define DAMAGE_REMEDY "save its files with bbctl fsck --salvage, then erase it with --format"

/* After replay: checks that the state is whole, marks its blocks as used, and holds its orphans. */
bool bbfs_audit(struct bbfs *fs);
