/*
 * Reading the records that the target keeps in private attributes. One that cannot be understood, because it
 * is damaged or a later version wrote it, is never taken for one that is absent: it gives -EIO, and whoever
 * reads it must then free nothing. On the store's reactor.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "store/store.h"

/* Reads a record of exactly `size` bytes. -ENODATA if the attribute or the inode is not there; or -EIO. */
int private_load(struct store *store, uint64_t ino, const char *name, void *value, size_t size);

/* Logs that this record is malformed, or is missing where there must be one. Returns -EIO. */
int private_reject(struct store *store, uint64_t ino, const char *name);

/*
 * Says why the target cannot start, when the record that was rejected concerns the whole store. Returns -EIO.
 */
int private_refuse_store(struct store *store, struct bb_error *error);

/* Logs the file's path and `what`. A file gets one such line in ten seconds, however often it is tried. */
void private_complain(struct store *store, uint64_t ino, const char *what);
