/*
 * Open files, which clients share after a fork, and the handles that name them. On the store's reactor.
 *
 * A handle comes with a ticket, the target's signature on it. That lets a process use a file that another has
 * sent it, or that had no record yet at a crash, and keeps a guessed inode number from being of any use.
 * Under MUNGE the signature covers the user too.
 */
#pragma once

struct clients;

#include "meta/clients/locks.h"
#include "proto/proto.h"

struct client;
struct session;

/* What the handle of an open with these flags allows. */
uint32_t files_handle_bits(uint32_t open_flags);

/* The handle that this call always gets, also when its client resends it in another session. */
struct bb_file files_name(const struct session *session, uint64_t token, uint64_t ino, uint32_t bits);

/* Makes that handle, and opens it unless `bits` is 0. */
int files_open(struct session *session, uint64_t token, uint64_t ino, uint32_t bits, struct bb_file *file);

/* Returns 0 if the session may use the handle for what `needed_bits` say, -EBADF if not, or -ESTALE. */
int files_check(struct clients *clients, struct session *session, const struct bb_file *file,
		uint32_t needed_bits);

/*
 * If the request says that its file has come from another process, the client takes it up, even if it once *
 * closed it.
 */
void files_receive(struct clients *clients, struct session *session, const struct bb_request *wire);

/* What holds the locks that belong to an open file. NULL unless some client has it open. */
struct lock_holder *files_lock_holder(const struct bb_file *file);

/*
 * -EIO if the request uses its file, which has been checked for `needed_bits`, under a lock that has been
 * lost. Setting a lock does not count, nor does a call that only names the file.
 */
int files_check_locks(struct clients *clients, struct session *session, const struct bb_request *wire,
		      uint32_t needed_bits);

void files_close(struct session *session, const struct bb_file *file, bool keep_locks);
void files_close_all(struct client *client);

/* Repeating it adds only what is new. */
int files_inherit(struct clients *clients, struct client *child, const struct client *parent);

/*
 * Most files are closed again within moments, and a commit for each open would double its cost. So an open
 * file gets its record only when this is called: soon after, and before anything comes to depend on it. False
 * if there is no room for all.
 */
bool files_record_opened_by(struct clients *clients, uint64_t time_ns);

/* Before a lock is set through a file that has been checked. That one is recorded even if room is short. */
void files_record_for_lock(struct session *session, const struct bb_file *file);

/* Opens a file again from its record, if it still exists. */
void files_restore(struct client *client, const struct bb_file *file);
void files_each_record(const struct client *client, record_visitor *visit, void *context);

unsigned files_open_count(struct clients *clients);
