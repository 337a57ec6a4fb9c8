/*
 * Composing a call and running it, for the synchronous calls of bbio.h. A call starts zeroed but for its
 * request and its result, and borrows all that is added to it.
 */
#pragma once

#include <errno.h>

#include "core/client.h"
#include "core/send/route.h"

void call_add_part(struct call *call, const void *bytes, size_t size);

/* A string that is too long marks the call as failed, which running it then reports. */
void call_add_string(struct call *call, const char *text);

/* `index` is 0, or 1 for the second path of a rename or a link. */
void call_add_path(struct call *call, const struct bbio_at *at, unsigned index);

/* Adds the first path, and whether its last link is followed. */
void call_aim(struct call *call, const struct bbio_at *at);

int call_run(struct bbio *client, struct call *call);
int call_run_at(struct bbio *client, struct call *call, const struct bbio_at *at);
int call_run_on(struct bbio *client, struct call *call, const struct bbio_file *file);

/* For the calls whose second string is not a path to resolve. */
int call_run_with_text(struct bbio *client, struct call *call, const struct bbio_at *at, const char *text);

/* The reply's value, unless `rc` is a failure. */
ssize_t call_value_or(const struct call *call, int rc);

/* In attributes.c. */
void stat_from_attr(struct bbio *client, const struct bb_attr *attr, struct stat *st);

/* In seek.c: SEEK_DATA or SEEK_HOLE in a file that has a layout. */
off_t stripes_seek(struct bbio *client, const struct bbio_file *file, off_t offset, int whence);
