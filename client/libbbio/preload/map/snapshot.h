/* A private copy of a file's bytes, for a private map or a program that is to run. */
#pragma once

#include "preload/hook/call.h"

#define SNAPSHOT_NAME_MAX 249 /* Linux's, for a memfd */

/* A new close-on-exec memfd with a copy of this range, at the same offsets. It ends where the file does. */
int snapshot_take(struct call *call, const struct bbio_file *file, const char *name, off_t start, off_t end);
