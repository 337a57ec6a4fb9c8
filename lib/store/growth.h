/*
 * Which part of a file's size one write alone is responsible for. On the store's reactor.
 *
 * A write goes in pieces. If one fails after a later one has extended the file, its client takes that growth
 * back. Meanwhile another process may have written below the new end, without changing the size, and
 * truncating would then destroy its data. So each file has a note of the write that changed it last, and of
 * the size that this write found. Files share notes, and a restart forgets them: nothing is then taken back.
 */
#pragma once

#include "store/store.h"

/* Before a piece of a write begins. `request_id` is the client's, which all the pieces share. */
void growth_note_write(struct store *store, const struct bbfs_attr *file, uint64_t request_id,
		       uint64_t offset, uint64_t bytes);

/* Before any other call begins that sets the file's size, or relies on it. */
void growth_forget(struct store *store, uint64_t ino);

/* The least size that the write may take the file back to, or UINT64_MAX. */
uint64_t growth_floor(const struct store *store, uint64_t ino, uint64_t request_id);
