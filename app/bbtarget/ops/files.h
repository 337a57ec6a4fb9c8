/*
 * Open files, which sessions share after a fork, and the handles that name them. On the store's reactor.
 *
 * A handle comes with a ticket, the target's signature on it. That lets a client keep using a file after the
 * target has restarted, with no record of it here, and keeps a guessed inode number from being of any use.
 * Under MUNGE the signature covers the user too.
 */
#pragma once

#include "ops/locks.h"
#include "proto/proto.h"

struct session;

/* Makes the handle that this call of this session always gets, and opens it unless `bits` is 0. */
int files_open(struct session *session, uint64_t token, uint64_t ino, uint32_t bits, struct bb_file *file);

/* Returns 0 if the session may use the handle for what `needed_bits` say, -EBADF if not, or -ESTALE. */
int files_check(struct session *session, const struct bb_file *file, uint32_t needed_bits);

/* What holds the locks that belong to an open file, which has been checked. */
struct lock_holder *files_lock_holder(struct session *session, const struct bb_file *file);

void files_close(struct session *session, const struct bb_file *file, bool keep_locks);
void files_close_all(struct session *session);
int files_inherit(struct session *child, const struct session *parent);

/* The target is stopping: from now on, files that are open and unlinked stay for their clients to come back
 * to. */
void files_keep_orphans(void);

unsigned files_open_count(void);
