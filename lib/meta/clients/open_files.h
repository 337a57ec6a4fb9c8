/*
 * Open files, which clients share after a fork, and the handles that name them. On the store's reactor.
 *
 * A handle is a capability: it comes with the target's signature, in its `capability`. That lets a process
 * use a file that another has sent it, or that had no record yet at a crash, and keeps a guessed inode number
 * from being of any use. Under MUNGE the signature covers the user too.
 */
#pragma once

#include "meta/clients/locks.h"
#include "proto/proto.h"

struct client;
struct clients;
struct session;

/* What keeps an open file in being: the store, or on an I/O node a descriptor. lib/target sets them. */
struct file_hooks {
	void *context;
	/* A first client has it open. May be NULL. */
	int (*hold)(void *context, const struct bb_file *file);
	/* No client has it open any more. */
	void (*release)(void *context, const struct bb_file *file);
	/* A client has closed a file of this inode, which may have ended locks on it. May be NULL. */
	void (*closed)(void *context, uint64_t ino);
};

struct file_table {
	struct file_hooks hooks;
	struct open_file *by_name;
	unsigned use_count;		   /* an open file has one use for each client that shares it */
	TAILQ_HEAD(, file_use) unrecorded; /* that wait for their records, oldest first */
	struct timer record_timer;
};

/* ---- Opening and closing ---- */

/* What the handle of an open with these flags allows. */
uint32_t files_handle_bits(uint32_t open_flags);

/* The handle that this request always gets, also when its client resends it in another session. */
struct bb_file files_name(struct clients *clients, const struct session *session, uint64_t request_id,
			  uint64_t ino, uint32_t bits);

/* Makes that handle, and opens it unless `bits` is 0. */
int files_open(struct clients *clients, struct session *session, uint64_t request_id, uint64_t ino,
	       uint32_t bits, struct bb_file *file);

/*
 * For a resent open: the inode that an earlier copy has opened, which stays open as by files_open(), or 0.
 */
uint64_t files_resume_open(struct clients *clients, struct session *session, uint64_t request_id,
			   uint32_t bits);

/* Repeating it adds only what is new. */
int files_inherit(struct clients *clients, struct client *child, const struct client *parent);

void files_close(struct clients *clients, struct session *session, const struct bb_file *file,
		 bool keep_locks);
void files_close_all(struct clients *clients, struct client *client);

unsigned files_open_count(const struct clients *clients);

/* ---- Using a handle ---- */

/*
 * If the request says that its file has come from another process, the client takes it up, even if it once
 * closed it.
 */
void files_receive(struct clients *clients, struct session *session, const struct bb_request *wire);

/* Returns 0 if the session may use the handle for what `needed_bits` say, -EBADF if not, or -ESTALE. */
int files_check(struct clients *clients, struct session *session, const struct bb_file *file,
		uint32_t needed_bits);

/*
 * -EIO if the request uses its file, which has been checked for `needed_bits`, under a lock that has been
 * lost. Setting a lock does not count, nor does a call that only names the file.
 */
int files_check_locks(struct clients *clients, struct session *session, const struct bb_request *wire,
		      uint32_t needed_bits);

/* The owner of the locks that belong to an open file. NULL unless some client has it open. */
struct lock_owner *files_lock_owner(const struct clients *clients, const struct bb_file *file);

/* ---- Records ---- */

/*
 * Most files are closed again within moments, and a commit for each open would double its cost. So an open
 * file gets its record only within 20 ms, or when this is called because something is to depend on it. That
 * is as far as there is room.
 */
void files_record_all(struct clients *clients);

/* Before a lock is set through a file that has been checked. That one is recorded even if room is short. */
void files_record_for_lock(struct clients *clients, struct session *session, const struct bb_file *file);

/* Opens a file again from its record, if it still exists. */
void files_restore(struct clients *clients, struct client *client, const struct bb_file *file);
void files_each_record(const struct client *client, record_visitor *visit, void *context);
