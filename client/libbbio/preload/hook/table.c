/* Every hooked system call. A site that can make none of them is not patched. */
#include <stdio.h>

#include "filters.h"
#include "preload/calls/calls.h"
#include "signals.h"

#define AT_LOOKUP (AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)
#define AT_STAT (AT_LOOKUP | AT_NO_AUTOMOUNT | AT_STATX_SYNC_TYPE)

#define TYPE(...) (&(const struct call_type){__VA_ARGS__})
#define ON_FDS(handler, ...) TYPE(filter_descriptors, prepare_descriptors, handler, __VA_ARGS__)
#define ON_FD(handler, ...) ON_FDS(handler, .fd = {1}, __VA_ARGS__)
#define ON_PATHS(handler, ...) TYPE(filter_paths, prepare_paths, handler, __VA_ARGS__)
#define ON_PATH(handler, ...) ON_PATHS(handler, .path = {1}, __VA_ARGS__)
#define ON_LINK(handler, ...) ON_PATH(handler, .follow = FOLLOW_BEFORE_SLASH, __VA_ARGS__)
#define ON_ENTRY(handler) ON_PATH(handler, .follow = FOLLOW_NEVER)
#define AT_PATH(handler, ...) ON_PATHS(handler, .fd = {1}, .path = {2}, __VA_ARGS__)
#define AT_ENTRY(handler, ...) AT_PATH(handler, .follow = FOLLOW_NEVER, __VA_ARGS__)
#define FLAGS(position, valid) .flags = (position), .valid_flags = (valid)
#define OPENS .follow = FOLLOW_AS_OPEN, .traits = MAKES_DESCRIPTOR

static const struct call_type CLONE = {filter_clone, .serve = serve_fork};
static const struct call_type IDENTITY = {filter_identity, .serve = serve_identity};
static const struct call_type CREATION = {.traits = MAKES_DESCRIPTOR};

static const struct call_type *const TYPES[] = {
	/* Data */
	[SYS_read] = ON_FD(serve_read),
	[SYS_pread64] = ON_FD(serve_pread),
	[SYS_readv] = ON_FD(serve_readv),
	[SYS_preadv] = ON_FD(serve_preadv),
	[SYS_preadv2] = ON_FD(serve_preadv2),
	[SYS_write] = ON_FD(serve_write),
	[SYS_pwrite64] = ON_FD(serve_pwrite),
	[SYS_writev] = ON_FD(serve_writev),
	[SYS_pwritev] = ON_FD(serve_pwritev),
	[SYS_pwritev2] = ON_FD(serve_pwritev2),
	[SYS_sendfile] = ON_FDS(serve_sendfile, .fd = {2, 1}),
	[SYS_copy_file_range] = ON_FDS(serve_copy_file_range, .fd = {1, 3}),
	[SYS_splice] = ON_FDS(serve_splice, .fd = {1, 3}),

	/* Open files */
	[SYS_open] = ON_PATH(serve_open, .flags = 2, OPENS),
	[SYS_openat] = AT_PATH(serve_open, .flags = 3, OPENS),
	[SYS_creat] = ON_PATH(serve_creat),
	[SYS_openat2] = TYPE(filter_paths, prepare_openat2, serve_openat2, .fd = {1}, .path = {2},
			     .follow = FOLLOW_AS_OPEN),
	[SYS_lseek] = ON_FD(serve_lseek),
	[SYS_getdents64] = ON_FD(serve_getdents64),
	[SYS_getdents] = ON_FD(serve_getdents),
	[SYS_fsync] = ON_FD(serve_fsync),
	[SYS_fdatasync] = ON_FD(serve_fsync),
	[SYS_syncfs] = ON_FD(serve_fsync),
	[SYS_sync_file_range] = ON_FD(serve_advice),
	[SYS_fadvise64] = ON_FD(serve_advice),
	[SYS_readahead] = ON_FD(serve_advice),
	[SYS_ftruncate] = ON_FD(serve_ftruncate),
	[SYS_fallocate] = ON_FD(serve_fallocate),
	[SYS_ioctl] = ON_FD(serve_ioctl),
	[SYS_flock] = ON_FD(serve_flock),

	/* Descriptors */
	[SYS_close] = ON_FD(serve_close, .traits = TAKES_O_PATH),
	[SYS_close_range] = TYPE(filter_if_used, .serve = serve_close_range),
	[SYS_dup] = ON_FD(serve_dup, .traits = TAKES_O_PATH),
	[SYS_dup2] = ON_FDS(serve_dup_onto, .fd = {1, 2}, .traits = TAKES_O_PATH | REPLACES_SECOND),
	[SYS_dup3] = ON_FDS(serve_dup_onto, .fd = {1, 2}, .traits = TAKES_O_PATH | REPLACES_SECOND),
	[SYS_fcntl] = ON_FD(serve_fcntl, .traits = TAKES_O_PATH),
	[SYS_recvmsg] = TYPE(filter_recvmsg, .serve = serve_received_descriptors),

	/* Names */
	[SYS_mkdir] = ON_ENTRY(serve_mkdir),
	[SYS_mkdirat] = AT_ENTRY(serve_mkdir),
	[SYS_mknod] = ON_ENTRY(serve_mknod),
	[SYS_mknodat] = AT_ENTRY(serve_mknod),
	[SYS_rmdir] = ON_ENTRY(serve_rmdir),
	[SYS_unlink] = ON_ENTRY(serve_unlink),
	[SYS_unlinkat] = AT_ENTRY(serve_unlink, FLAGS(3, AT_REMOVEDIR)),
	[SYS_rename] = ON_PATHS(serve_rename, .path = {1, 2}, .follow = FOLLOW_NEVER),
	[SYS_renameat] = ON_PATHS(serve_rename, .fd = {1, 3}, .path = {2, 4}, .follow = FOLLOW_NEVER),
	[SYS_renameat2] = ON_PATHS(serve_rename, .fd = {1, 3}, .path = {2, 4}, .follow = FOLLOW_NEVER,
				   FLAGS(5, RENAME_NOREPLACE | RENAME_EXCHANGE)),
	[SYS_link] = ON_PATHS(serve_link, .path = {1, 2}, .follow = FOLLOW_IF_TOLD),
	[SYS_linkat] = ON_PATHS(serve_link, .fd = {1, 3}, .path = {2, 4}, .follow = FOLLOW_IF_TOLD,
				FLAGS(5, AT_SYMLINK_FOLLOW | AT_EMPTY_PATH)),
	[SYS_symlink] = ON_PATHS(serve_symlink, .path = {2}, .follow = FOLLOW_NEVER),
	[SYS_symlinkat] = ON_PATHS(serve_symlink, .fd = {2}, .path = {3}, .follow = FOLLOW_NEVER),
	[SYS_readlink] = ON_LINK(serve_readlink, .traits = READS_LINK, .on_local = serve_local_readlink),
	[SYS_readlinkat] = AT_PATH(serve_readlink, .follow = FOLLOW_BEFORE_SLASH, .traits = READS_LINK,
				   .on_local = serve_local_readlink),
	[SYS_chdir] = TYPE(filter_chdir, prepare_paths, serve_chdir, serve_local_chdir, .path = {1}),
	[SYS_fchdir] = TYPE(filter_chdir, prepare_descriptors, serve_chdir, serve_local_chdir, .fd = {1},
			    .traits = TAKES_O_PATH),
	[SYS_getcwd] = TYPE(filter_getcwd, .serve = serve_getcwd),
	[SYS_inotify_add_watch] = ON_PATHS(serve_unsupported, .path = {2}),
	[SYS_name_to_handle_at] = AT_PATH(serve_unsupported),

	/* Attributes */
	[SYS_stat] = ON_PATH(serve_stat),
	[SYS_lstat] = ON_LINK(serve_stat),
	[SYS_fstat] = ON_FD(serve_stat, .traits = TAKES_O_PATH),
	[SYS_newfstatat] = AT_PATH(serve_stat, FLAGS(4, AT_STAT)),
	[SYS_statx] = AT_PATH(serve_statx, FLAGS(3, AT_STAT)),
	[SYS_statfs] = ON_PATH(serve_statfs),
	[SYS_fstatfs] = ON_FD(serve_statfs, .traits = TAKES_O_PATH),
	[SYS_access] = ON_PATH(serve_access),
	[SYS_faccessat] = AT_PATH(serve_access),
	[SYS_faccessat2] = AT_PATH(serve_access, FLAGS(4, AT_LOOKUP | AT_EACCESS)),
	[SYS_chmod] = ON_PATH(serve_chmod),
	[SYS_fchmod] = ON_FD(serve_chmod),
	[SYS_fchmodat] = AT_PATH(serve_chmod),
	[SYS_fchmodat2] = AT_PATH(serve_chmod, FLAGS(4, AT_LOOKUP)),
	[SYS_chown] = ON_PATH(serve_chown),
	[SYS_lchown] = ON_LINK(serve_chown),
	[SYS_fchown] = ON_FD(serve_chown),
	[SYS_fchownat] = AT_PATH(serve_chown, FLAGS(5, AT_LOOKUP)),
	[SYS_utime] = ON_PATH(serve_utime),
	[SYS_utimes] = ON_PATH(serve_utimes),
	[SYS_futimesat] = AT_PATH(serve_utimes, .traits = TAKES_NULL_PATH),
	[SYS_utimensat] = AT_PATH(serve_utimens, FLAGS(4, AT_LOOKUP), .traits = TAKES_NULL_PATH),
	[SYS_truncate] = ON_PATH(serve_truncate),
	[SYS_getxattr] = ON_PATH(serve_getxattr),
	[SYS_lgetxattr] = ON_LINK(serve_getxattr),
	[SYS_fgetxattr] = ON_FD(serve_getxattr),
	[SYS_listxattr] = ON_PATH(serve_listxattr),
	[SYS_llistxattr] = ON_LINK(serve_listxattr),
	[SYS_flistxattr] = ON_FD(serve_listxattr),
	[SYS_setxattr] = ON_PATH(serve_setxattr),
	[SYS_lsetxattr] = ON_LINK(serve_setxattr),
	[SYS_fsetxattr] = ON_FD(serve_setxattr),
	[SYS_removexattr] = ON_PATH(serve_removexattr),
	[SYS_lremovexattr] = ON_LINK(serve_removexattr),
	[SYS_fremovexattr] = ON_FD(serve_removexattr),

	/* Memory */
	[SYS_mmap] = TYPE(filter_mmap, .serve = serve_mmap, .fd = {5}),
	[SYS_munmap] = TYPE(filter_mapped_range, .serve = serve_munmap),
	[SYS_mremap] = TYPE(filter_mremap, .serve = serve_mremap),
	[SYS_mprotect] = TYPE(filter_mapped_range, .serve = serve_mprotect),
	[SYS_msync] = TYPE(filter_mapped_range, .serve = serve_msync),

	/* The process */
	[SYS_fork] = &CLONE,
	[SYS_vfork] = &CLONE,
	[SYS_clone] = &CLONE,
	[SYS_clone3] = &CLONE,
	[SYS_execve] = TYPE(filter_exec, prepare_paths, serve_exec, serve_local_exec, .path = {1}),
	[SYS_execveat] = TYPE(filter_exec, prepare_paths, serve_exec, serve_local_exec, .fd = {1},
			      .path = {2}, FLAGS(5, AT_LOOKUP)),
	[SYS_exit_group] = TYPE(filter_if_used, .serve = serve_exit),
	[SYS_rt_sigaction] = TYPE(.filter = signals_filter_action),
	[SYS_umask] = TYPE(.filter = filter_umask),
	[SYS_setuid] = &IDENTITY,
	[SYS_setreuid] = &IDENTITY,
	[SYS_setresuid] = &IDENTITY,
	[SYS_setgid] = &IDENTITY,
	[SYS_setregid] = &IDENTITY,
	[SYS_setresgid] = &IDENTITY,
	[SYS_setgroups] = &IDENTITY,

	/* Of interest only when the fabric makes them */
	[SYS_socket] = &CREATION,
	[SYS_accept] = &CREATION,
	[SYS_accept4] = &CREATION,
	[SYS_timerfd_create] = &CREATION,
	[SYS_epoll_create] = &CREATION,
	[SYS_epoll_create1] = &CREATION,
	[SYS_eventfd2] = &CREATION,
	[SYS_socketpair] = TYPE(.fd = {4}, .traits = MAKES_PAIR),
	[SYS_pipe] = TYPE(.fd = {1}, .traits = MAKES_PAIR),
	[SYS_pipe2] = TYPE(.fd = {1}, .traits = MAKES_PAIR),
};

const struct call_type *
call_type_of(long number)
{
	return (unsigned long)number < BB_COUNT_OF(TYPES) ? TYPES[number] : NULL;
}

bool
call_is_hooked(long number)
{
	return call_type_of(number) != NULL;
}
