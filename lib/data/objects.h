/*
 * The objects that hold stripes here, for files whose home may be any target. One is named by its file, an
 * epoch of that file's layout, and the shard that made the layout. On the store's reactor.
 */
#pragma once

#include "data/data.h"
#include "proto/spread.h"

/* Frees what lies from keep_bytes on. It passes over an object that is being written. */
int objects_trim(struct data *data, const struct bb_object *object);

/* Lists up to BB_OBJECTS_MAX from `*cookie` (0 for the start) on, advances that, and returns how many. */
unsigned objects_list(struct data *data, uint64_t *cookie, struct bb_object *objects);
