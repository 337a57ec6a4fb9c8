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

/* What the handle of an open with these flags allows. */
uint32_t files_handle_bits(uint32_t open_flags);

/* The handle that this call of this session always gets. */
struct bb_file files_name(const struct session *session, uint64_t token, uint64_t ino, uint32_t bits);

/* Makes that handle, and opens it unless `bits` is 0. */
int files_open(struct session *session, uint64_t token, uint64_t ino, uint32_t bits, struct bb_file *file);

/* Returns 0 if the session may use the handle for what `needed_bits` say, -EBADF if not, or -ESTALE. */
int files_check(struct session *session, const struct bb_file *file, uint32_t needed_bits);

/* If the request says that its file has come from another process, the session takes it up, even if it once
 * closed it. */
void files_receive(struct session *session, const struct bb_request *wire);

/* What holds the locks that belong to an open file, which has been checked. */
struct lock_holder *files_lock_holder(struct session *session, const struct bb_file *file);

/*
 * -EIO if the request uses its file, which has been checked for `needed_bits`, under a lock that has been
 * lost. Setting a lock does not count, nor does a call that only names the file.
 */
int files_check_locks(struct session *session, const struct bb_request *wire, uint32_t needed_bits);

void files_close(struct session *session, const struct bb_file *file, bool keep_locks);
void files_close_all(struct session *session);
int files_inherit(struct session *child, const struct session *parent);

unsigned files_open_count(void);
