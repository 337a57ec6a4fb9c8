/*
 * A target's store: its bbfs, mounted on its drives. It belongs to the first reactor, "the store's reactor".
 */
#pragma once

#include "bbfs/bbfs.h"
#include "env/env.h"
#include "store/drive.h"
#include "util/pool.h"
#include "util/util.h"

#define STORE_DRIVES_MAX 64

/*
 * How long a file with no name waits to be held again after a restart. That matters only if its client had no
 * record yet: one that has is given its files back at the start.
 */
#define STORE_GRACE_NS (60 * BB_NS_PER_SEC)

#define STORE_COMPLAINT_SLOTS 256
#define STORE_GROWTH_SLOTS 1021

struct store_config {
	struct drive *drives[STORE_DRIVES_MAX]; /* they outlive the store */
	unsigned drive_count;			/* 0 on an I/O node, whose store is never mounted */
	uint64_t drive_timeout_ns;
	bool erase;
};

struct store {
	struct env *env;
	struct store_config config;
	struct bbfs *fs; /* NULL unless it is mounted */
	/* The key that signs handles. It is the same after a restart, except on an I/O node. */
	uint8_t secret[16];

	/* The rest is this library's own. */
	bool keeps_orphans;
	bool has_hung;
	struct bb_pool commands;
	struct timer watchdog;
	uint64_t quiet_until_ns[STORE_COMPLAINT_SLOTS];
	struct growth_note {
		uint64_t request_id;
		uint64_t size_before;
	} growths[STORE_GROWTH_SLOTS]; /* see growth.h */
};

/* NULL if memory is short. */
struct store *store_create(struct env *env, const struct store_config *config);
void store_destroy(struct store *store);

/* On a fiber. Unmounting is harmless if it is not mounted. */
int store_mount(struct store *store, struct bb_error *error);
int store_unmount(struct store *store, struct bb_error *error);

/* What messages call it: the name of its first drive. */
static inline const char *
store_name(const struct store *store)
{
	return store->config.drives[0]->name;
}

/* Whether it will be there after a restart. */
static inline bool
store_is_persistent(const struct store *store)
{
	return store->config.drive_count > 0 && !store->config.drives[0]->is_volatile;
}

/* Whether any drive has been timed out. It may yet write to a buffer that it was given. */
static inline bool
store_has_hung(const struct store *store)
{
	return store->has_hung;
}

/* An open file outlives its last name. */
int store_hold(struct store *store, uint64_t ino);
void store_release(struct store *store, uint64_t ino);

/*
 * As the target stops: from now on such files stay when they are released, for their clients to come back to.
 */
void store_keep_orphans(struct store *store);
