/* What a client knows of its cluster. A client of a lone target has no members, and one target: the first. */
#pragma once

#include "core/lock.h"
#include "proto/cluster.h"
#include "util/address.h"

#define SERVERS_MAX 8
#define HOMES_MAX 512
#define MAP_FRESH_NS (500 * BB_NS_PER_MS)

struct bbio;
struct session;
struct target;

struct member {
	_Atomic uint32_t successor; /* 0 unless it is retired */
	_Atomic bool down;
	struct target *_Atomic target; /* made when it is first needed */
	union bb_address address;      /* guarded by the lock; its family is 0 if it is not known */
};

/* Those in the options. There are none until their names have been looked up. */
struct servers {
	unsigned count;
	union bb_address each[SERVERS_MAX];
};

/* Members are only ever added, so they are read without the lock. It is never held while waiting. */
struct members {
	struct lock lock;
	_Atomic bool alone;
	_Atomic uint32_t root; /* 0 until a map has been read */
	_Atomic uint64_t read_ns;
	_Atomic unsigned turn; /* of the one to ask first for a new map */
	_Atomic unsigned count;
	struct servers servers; /* guarded by the lock */
	_Atomic uint64_t
		homes[HOMES_MAX]; /* a hash of a top-level name, and the shard last seen to have it */
	_Atomic uint32_t shards[BB_MEMBERS_MAX];
	struct member each[BB_MEMBERS_MAX];
};

/* NULL if the table has no such shard. `likely` is the index to try first. */
struct member *members_find(struct members *members, uint32_t shard, unsigned likely);

/* Needs the lock. NULL if the table is full. */
struct member *members_find_or_add(struct members *members, uint32_t shard, unsigned likely);

/* The shard that has now what `shard` had. */
uint32_t members_successor(struct bbio *client, uint32_t shard);

/* The target of a shard's successor, or the first for 0. NULL if memory is short. */
struct target *members_target(struct bbio *client, uint32_t shard);

/* Visits the targets that have been made, from a cursor of 0. */
struct target *members_next_target(struct bbio *client, unsigned *cursor);

/* Whether a map that was read just now says so. */
bool members_is_down(struct bbio *client, uint32_t shard);

/* The target that an inherited session is with. */
struct target *members_adopt(struct bbio *client, const struct session *session);

void members_destroy(struct bbio *client);
