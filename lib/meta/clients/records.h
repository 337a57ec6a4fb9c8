/*
 * What the store keeps of clients, their open files and their locks, so that those outlast a restart however
 * long their process then stays idle. Each has one record, which is a row of bbfs.
 *
 * Changes wait in a queue and reach the log in the order in which they were made. So after a crash the store
 * never shows a lock without the unlock that made way for it. On the store's reactor.
 */
#pragma once

#include "bbfs/bbfs.h"
#include "env/env.h"
#include "proto/proto.h"

#define RECORD_VERSION 1

/* In the order in which they are restored: each refers only to the types before it. */
enum record_type {
	RECORD_OF_CLIENT = 1,
	RECORD_OF_OPEN,
	RECORD_OF_LOCK,
};

/* As it is stored, and as a draining target sends it. */
struct record {
	uint32_t version;
	uint32_t type;
	uint64_t client_id; /* 0 for a lock that an open file holds */
	union {
		struct {
			struct bb_listener listener;
			uint32_t incarnation;
			uint32_t job_crc;
		} client;
		struct bb_file open;
		struct {
			uint64_t ino;
			uint64_t handle; /* of the open file that holds it, or 0 */
			struct bb_lock range;
		} lock;
	};
};

STAILQ_HEAD(record_changes, record_change);

/* Starts zeroed, and keeps nothing until records_start(). */
struct records {
	struct env *env;
	struct bbfs *fs; /* NULL unless records are kept */
	struct record_changes queue;
	struct timer write_timer;
	uint64_t change_count; /* rises with each change that joins the queue */
	uint64_t last_number;
	uint64_t count;	 /* once the queue has been written */
	bool incomplete; /* from when a record has found no room, until all have gone */
	bool has_warned;
	bool is_grouping;
	struct record_change *latest; /* of the group that is being made */
};

typedef void record_visitor(void *context, const struct record *record);

/*
 * Starts to keep records in `fs`. Those of the last run are given to `restore` in the order of their types,
 * and then dropped: it puts anew the ones that still hold.
 */
int records_start(struct records *records, struct env *env, struct bbfs *fs, record_visitor *restore,
		  void *context);

/* What the store has stays there. */
void records_stop(struct records *records);

static inline bool
records_are_kept(const struct records *records)
{
	return records->fs != NULL;
}

/* Whether there is room for more than locks, for which the last quarter is set aside. */
bool records_have_room(const struct records *records);

/* Tells the operator, once, that something has found no room for its record. */
void records_warn_of_shortage(struct records *records);

/* `*number` is 0 for what has no record. It stays 0 if there is no room. */
void records_put(struct records *records, uint64_t *number, struct record record);
void records_drop(struct records *records, uint64_t *number);

/* A crash keeps all the changes that are made between these, or none, if there are at most 32. */
void records_begin_group(struct records *records);
void records_end_group(struct records *records);

/* Moves the queue to the log now, which a timer would do within 10 ms. -EAGAIN if the log is busy. If the
   store has failed, the queue is discarded. */
int records_write(struct records *records);
