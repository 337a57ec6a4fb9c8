/*
 * The objects that hold stripes here, for files whose home may be any target. One is named by its file, an
 * epoch of that file's layout, and the shard that made the layout. On the store's reactor.
 */
#pragma once

#include "meta/layout/zone.h"
#include "meta/meta.h"
#include "proto/spread.h"

/* In place of an epoch: the file's own inode at its home, whatever its layout says. */
#define OWN_INODE 0

/* What lets `uid` read or write the object at its holder, as far as `handle` allows that of the file. */
struct bb_stripe objects_grant(struct cluster *cluster, struct bb_object object, const struct holder *holder,
			       uint32_t uid, uint64_t handle);

/* Frees what lies from keep_bytes on. It passes over an object that is being written. */
int objects_trim(struct data *data, const struct bb_object *object);

/* Lists up to BB_OBJECTS_MAX from `*cookie` (0 for the start) on, advances that, and returns how many. */
unsigned objects_list(struct data *data, uint64_t *cookie, struct bb_object *objects);
