/*
 * Advisory locks: byte ranges as fcntl has them, and flock's, which do not meet those. Each has a record
 * in the store. On the store's reactor.
 */
#pragma once

#include <sys/queue.h>

#include "meta/clients/records.h"
#include "proto/proto.h"

/* Starts zeroed, but for `records`. */
struct lock_table {
	struct records *records;
	struct locked_file *files; /* those that have any lock, by inode */
	unsigned lost_count;	   /* see locks_claim() */
};

/* A client or an open file. Starts zeroed, but for the one of the first two members that names it. */
struct lock_owner {
	uint64_t client_id;
	uint64_t handle;
	LIST_HEAD(, lock) locks;
	unsigned count;
};

/* Takes, changes or gives up a range. -EAGAIN on a conflict. */
int locks_set(struct lock_table *table, struct lock_owner *owner, uint64_t ino, const struct bb_lock *wanted);

/* Whether the owner has locks of this kind on the file, be they lost ones. */
bool locks_are_held(const struct lock_table *table, const struct lock_owner *owner, uint64_t ino,
		    enum bb_lock_kind kind);

/*
 * The owner believes that it has such locks. If not, this gives -ENOLCK and they count as lost. Until the
 * owner unlocks or closes, each call to set one gives -ENOLCK too, and so does that unlocking.
 */
int locks_claim(struct lock_table *table, struct lock_owner *owner, uint64_t ino, enum bb_lock_kind kind);
bool locks_are_lost(const struct lock_table *table, const struct lock_owner *owner, uint64_t ino);

/* Replaces `lock` with one that conflicts with it, or sets its type to BB_LOCK_NONE. */
void locks_test(const struct lock_table *table, const struct lock_owner *owner, uint64_t ino,
		struct bb_lock *lock);

/* A process that closes any descriptor of a file loses its locks on that file. */
void locks_drop_on_close(struct lock_table *table, struct lock_owner *owner, uint64_t ino);

void locks_drop_all(struct lock_table *table, struct lock_owner *owner);

void locks_each_record(const struct lock_table *table, record_visitor *visit, void *context);
