/* The program's shared maps of files on the mount. A private map is a snapshot, and needs no record. */
#pragma once

#include "preload/hook/call.h"

/* As msync on each map of the file. */
int mappings_sync_file(struct call *call, const struct bbio_file *file);

/* Before exec, which may fail. */
void mappings_write_back(struct call *call);

/* At exit: writes them back, and lets go of their files. */
void mappings_end(struct call *call);
