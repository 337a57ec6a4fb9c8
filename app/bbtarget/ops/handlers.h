/* The operations' handlers, and what they share. */
#pragma once

#include "serve/request.h"

/* One run of a handler. The request's own handle has been checked. */
struct call {
	struct request *request;
	const struct bb_request *wire;
	struct session *session;
	struct bbfs *fs;
	struct bbfs_caller caller;
	uint64_t ino; /* of the request's own file, or of the object that it names */
	void *result; /* the request's buffer */
	/* The request was resent, and its change had been made. `earlier_result` is as in bbfs_recall(). */
	bool repeated;
	uint64_t earlier_result;
};

/* A handler returns its status, or this if it will call request_return() itself. */
#define OP_PENDING 1

typedef int op_handler(struct call *call);

op_handler op_open, op_close, op_path_of, op_mkdir, op_mknod, op_symlink, op_link, op_unlink, op_rmdir,
	op_rename, op_readlink, op_readdir;
op_handler op_stat, op_statfs, op_access, op_setattr, op_getxattr, op_listxattr, op_setxattr, op_removexattr,
	op_setlk, op_getlk;
op_handler op_read, op_write, op_append, op_reserve, op_truncate, op_allocate, op_sync, op_seek;
op_handler op_retract;
op_handler op_map;
op_handler op_totals;

/* For bbfs_recall_write(). */
uint32_t witness_of_write(const struct bb_request *wire);

/* Walks the request's first or second path. An escape is made the reply. */
int call_resolve(struct call *call, unsigned which, enum bbfs_follow follow, struct bbfs_place *place);

/* The inode that the first path names, which must exist. */
int call_find(struct call *call, uint64_t *ino);

struct bb_attr call_attr_to_wire(const struct bbfs_attr *attr);
struct bbfs_attr call_attr_from_wire(const struct bb_attr *attr);
int call_describe(struct call *call, uint64_t ino, struct bb_attr *attr);

/* Starts a change of size, and has `done` called with the request's bbfs_io. */
void call_truncate(struct call *call, uint64_t ino, uint64_t size,
		   void (*done)(struct bbfs_io *io, int status));

/* Returns the request with success once all changes so far are durable. */
int call_sync(struct call *call);

static inline struct request *
request_of_io(struct bbfs_io *io)
{
	return ((struct buffer *)((char *)io - offsetof(struct buffer, io)))->request;
}
