/* The second stage of each hooked call. Each returns a result, a negative errno or a verdict. */
#pragma once

#include "preload/process/process.h"

/* paths.c: sorts a call's paths into local ones and those on the mount, which go into `at`. */
call_fn prepare_paths;

/* The absolute path of something on the mount, as the program sees it. Returns its length. */
long paths_name(struct call *call, const struct bbio_at *at, char path[BBIO_PATH_MAX]);

/* opening.c */
call_fn prepare_descriptors, prepare_openat2;
call_fn serve_open, serve_creat, serve_openat2, serve_close, serve_close_range, serve_dup, serve_dup_onto;
call_fn serve_fcntl, serve_ioctl, serve_received_descriptors;

/* data.c */
call_fn serve_read, serve_pread, serve_readv, serve_preadv, serve_preadv2;
call_fn serve_write, serve_pwrite, serve_writev, serve_pwritev, serve_pwritev2;
call_fn serve_lseek, serve_fsync, serve_advice, serve_truncate, serve_ftruncate, serve_fallocate;

/* copies.c */
call_fn serve_sendfile, serve_copy_file_range, serve_splice;

/* locks.c */
call_fn serve_flock, serve_fcntl_lock;

/* names.c */
call_fn serve_mkdir, serve_mknod, serve_rmdir, serve_unlink, serve_rename, serve_link, serve_symlink;
call_fn serve_readlink, serve_getdents64, serve_getdents, serve_chdir, serve_getcwd, serve_unsupported;
local_fn serve_local_chdir;

/* attributes.c */
call_fn serve_stat, serve_statx, serve_statfs, serve_access, serve_chmod, serve_chown;
call_fn serve_utime, serve_utimes, serve_utimens;
call_fn serve_getxattr, serve_listxattr, serve_setxattr, serve_removexattr;

/* exec.c */
call_fn serve_exec;
local_fn serve_local_exec, serve_local_readlink;

/* map/mappings.c */
call_fn serve_mmap, serve_munmap, serve_mremap, serve_mprotect, serve_msync;

/* fork.c */
call_fn serve_fork, vfork_set_up, vfork_clean_up, serve_identity, serve_exit;

/* Mends the process's state if this is the child of a fork that was not served. */
void fork_notice(struct process *process);

static inline struct bbio *
client_of(const struct call *call)
{
	return call->process->client;
}

static inline mode_t
creation_mode(const struct call *call, long mode)
{
	return mode & ALLPERMS & ~call->process->umask;
}

static inline bool
is_whole_file(const struct bbio_at *at)
{
	return at->base && (!at->path || at->path[0] == '\0');
}
