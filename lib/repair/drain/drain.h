/*
 * Emptying a target. Every home moves its files' stripes off it, and it turns the data in its own inodes into
 * stripes elsewhere. Then it stops serving for a moment, and hands its names to an heir, who retires it.
 * On the store's reactor, unless it says otherwise.
 */
#pragma once

#include "cluster/cluster.h"
#include "meta/meta.h"
#include "proto/spread.h"
#include "repair/janitor.h"

/* ---- drain.c ---- */

int drain_start(struct bb_error *error);
void drain_note_member(const struct cluster_member *member);
void drain_wake(void);

/* Whether this target is being emptied. */
bool drain_is_on(void);

/* Whether this target has something that cannot be moved. */
int drain_check_movable(struct bb_error *error);

/* Any thread: what the drain is doing or waiting for, for the operator. */
__attribute__((format(printf, 1, 2))) void drain_report(const char *format, ...);

struct bb_error drain_last_report(void);

/* ---- leavers.c ---- */

struct holder;

void leavers_note_member(const struct cluster_member *member);

/* Files have come here that the porter has not seen. */
void leavers_start_over(void);

/* Whether its data must be moved. */
bool leavers_have(const struct holder *holder);

/* Round a pass over all files, as a janitor's steps. The first returns 1 if there is need of one. */
int leavers_begin_pass(void *unused);
int leavers_end_pass(void *unused);

/* The pass has left something on that target. */
void leavers_note_left_over(uint32_t shard);

/* ---- porter.c ---- */

/* While it copies part of a file, that part is not written, nor a zone read. */
bool porter_holds(uint64_t ino);
bool porter_holds_head(uint64_t ino);
bool porter_holds_zone(uint64_t ino, unsigned index);

/* Returns -BB_EBUSY, and has the porter leave a gap for the caller's next try. */
int porter_turn_away(struct call *call);

uint64_t porter_copied_bytes(void);

/* Whether this store may have any of the file's data, as its home or as a holder. */
bool porter_finds_here(uint64_t ino);

/* On the janitor's thread: goes over the files, if need be. Returns 0 if none is left to move. */
int porter_pass(struct janitor *janitor);

/* ---- copy.c, on the janitor's thread ---- */

struct copy {
	struct bb_stripe from;
	struct bb_stripe to[BB_PATTERN_MAX]; /* by slot; a shard of 0 for those that stay */
	unsigned width;
	uint32_t stripe_bytes;
	uint64_t pattern_start; /* the offset of a stripe in slot 0 */
	uint64_t offset;	/* how far it has come */
	uint64_t end;
	uint64_t copied_bytes;
};

/* Copies the data and leaves the holes. It stops between stripes once `deadline_ns` has passed. */
int copy_stripes(struct janitor *janitor, struct copy *copy, uint64_t deadline_ns);

/* ---- handover.c: the side that leaves ---- */

/* The heir keeps each request's records of clients as one attribute. */
#define RECORDS_PER_REQUEST (BBFS_XATTR_MAX / sizeof(struct record))

int handover_load(void);
bool handover_is_frozen(void);
bool handover_is_getting_on(void);

/* On the janitor's thread. Returns 0 once this target is retired. */
int handover_run(struct janitor *janitor);

/* ---- arrival.c: the heir's side ---- */

int arrival_load(void);
bool arrival_is_under_way(void);

/* Whether a top-level entry has come in a hand-over that is not over; and that has not taken effect. */
bool arrival_marks(uint64_t ino);
bool arrival_hides(uint64_t ino);

/* On the janitor's thread: finishes or undoes one. Returns 0 if there is none. */
int arrival_tend(void);
