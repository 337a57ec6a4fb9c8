/*
 * What the store keeps of clients, their open files and their locks, so that those outlast a restart however
 * long their process then stays idle. Each has one record, which is a row of bbfs.
 *
 * Changes wait in a queue and reach the log in the order in which they were made. So after a crash the store
 * never shows a lock without the unlock that made way for it. On the store's reactor.
 */
#pragma once

struct clients;

#include "bbfs/bbfs.h"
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

typedef void record_visitor(void *context, const struct record *record);

/*
 * Starts to keep records in `fs`. Those of the last run are given to `restore` in the order of their types,
 * and then dropped: it puts anew the ones that still hold. Until this is called, nothing is kept.
 */
int records_start(struct bbfs *fs, record_visitor *restore);

/* What the store has stays there. */
void records_stop(void);

bool records_are_kept(struct clients *clients);

/* Whether there is room for more than locks, for which the last quarter is set aside. */
bool records_have_room(void);

/* `*number` is 0 for what has no record. It stays 0 if there is no room. */
void records_put(uint64_t *number, struct record record);
void records_drop(uint64_t *number);

/* A crash keeps all the changes that are made between these, or none, if there are at most 32. */
void records_begin_group(void);
void records_end_group(void);

/* Rises with each change that joins the queue. */
uint64_t records_change_count(struct clients *clients);

/* False from when a record has found no room, until all have gone. */
bool records_are_complete(struct clients *clients);

/* Moves the queue to the log. -EAGAIN if that is busy. If the store has failed, the queue is discarded. */
int records_write(struct clients *clients);
