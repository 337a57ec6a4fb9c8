/* The metadata service's handlers, and what they share. On the store's reactor. */
#pragma once

#include "rpc/call.h"

struct meta;

typedef int meta_handler(struct meta *meta, struct call *call);

meta_handler op_open, op_path_of, op_mkdir, op_mknod, op_symlink, op_link, op_unlink, op_rmdir, op_rename,
	op_readlink, op_readdir;
meta_handler op_stat, op_statfs, op_access, op_setattr, op_getxattr, op_listxattr, op_setxattr,
	op_removexattr;
meta_handler op_reserve, op_truncate, op_retract, op_allocate, op_sync;

/* Walks the request's first or second path. An escape is made the reply. */
int call_resolve(struct meta *meta, struct call *call, unsigned which, enum bbfs_follow follow,
		 struct bbfs_place *place);

/* The inode that the first path names, which must exist. */
int call_find(struct meta *meta, struct call *call, uint64_t *ino);

int call_describe(struct call *call, uint64_t ino, struct bb_attr *attr);

/* Starts a change of size, and has `done` called with the request's bbfs_io. */
void call_truncate(struct meta *meta, struct call *call, uint64_t ino, uint64_t size,
		   void (*done)(struct bbfs_io *io, int status));
