/*
 * Keeps objects in step with their files. A home tells the holders what has gone, as best it can, and has
 * them cut what a truncation has left in part. A holder sweeps: it asks the homes about what it has, so that
 * neither a crash nor a late write leaks anything for good. On the store's reactor, unless it says otherwise.
 */
#pragma once

#include "cluster/cluster.h"
#include "proto/spread.h"
#include "repair/janitor.h"

int tidy_start(struct bb_error *error);
void tidy_note_member(const struct cluster_member *member);

/* Has the object trimmed, once all that the store holds now is durable. */
void tidy_drop(uint32_t shard, struct bb_object object);

/* The same for objects whose holders are not known: every member sweeps. */
void tidy_drop_unknown(void);

/* Has the file's objects cut, if its layout asks for that, and their blocks counted again. */
void tidy_recount(uint64_t ino);
bool tidy_is_recounting(uint64_t ino);

/*
 * The same, for a caller that cannot go on until the cut is made. It costs a last block that is unreadable.
 */
void tidy_force_cut(uint64_t ino);

/* As tidy_recount(), and a count that has begun will not do. */
void tidy_doubt_count(uint64_t ino);

/* ---- sweep.c ---- */

/* On the janitor's thread: one batch. Returns how long it may rest. */
uint64_t sweep_some(struct janitor *janitor);
