/* What is known about a file, by path or by descriptor. */
#include <errno.h>
#include <linux/limits.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/time.h>
#include <unistd.h>
#include <utime.h>

#include "calls.h"
#include "preload/hook/memory.h"

#define STATFS_FLAGS_VALID 0x20
#define US_PER_SEC 1000000

long
serve_stat(struct call *call)
{
	struct stat *result = (struct stat *)call->rest[0];
	struct stat st;
	int status = bbio_stat(client_of(call), &call->at[0], &st);

	if (status != 0 || !memory_is_writable(result, sizeof(*result))) {
		return status ?: -EFAULT;
	}
	*result = st;
	return 0;
}

static struct statx_timestamp
timestamp_of(struct timespec time)
{
	return (struct statx_timestamp){.tv_sec = time.tv_sec, .tv_nsec = time.tv_nsec};
}

long
serve_statx(struct call *call)
{
	struct statx *result = (struct statx *)call->rest[2];
	struct stat st;
	int status = bbio_stat(client_of(call), &call->at[0], &st);

	if (status != 0 || !memory_is_writable(result, sizeof(*result))) {
		return status ?: -EFAULT;
	}
	*result = (struct statx){
		.stx_mask = STATX_BASIC_STATS,
		.stx_blksize = st.st_blksize,
		.stx_nlink = st.st_nlink,
		.stx_uid = st.st_uid,
		.stx_gid = st.st_gid,
		.stx_mode = st.st_mode,
		.stx_ino = st.st_ino,
		.stx_size = st.st_size,
		.stx_blocks = st.st_blocks,
		.stx_atime = timestamp_of(st.st_atim),
		.stx_ctime = timestamp_of(st.st_ctim),
		.stx_mtime = timestamp_of(st.st_mtim),
		.stx_dev_major = major(st.st_dev),
		.stx_dev_minor = minor(st.st_dev),
	};
	return 0;
}

long
serve_statfs(struct call *call)
{
	struct statfs *result = (struct statfs *)call->rest[0];
	struct stat st;
	int status = is_whole_file(&call->at[0]) ? 0 : bbio_stat(client_of(call), &call->at[0], &st);

	if (status != 0 || !memory_is_writable(result, sizeof(*result))) {
		return status ?: -EFAULT;
	}
	status = bbio_statfs(client_of(call), result);
	if (status == 0) {
		result->f_flags = STATFS_FLAGS_VALID | ST_NOSUID | ST_NODEV | ST_NOATIME;
	}
	return status;
}

long
serve_access(struct call *call)
{
	int mask = (int)call->rest[0];

	if (mask & ~(R_OK | W_OK | X_OK)) {
		return -EINVAL;
	}
	return bbio_access(client_of(call), &call->at[0], mask, !(call->flags & AT_EACCESS));
}

long
serve_chmod(struct call *call)
{
	return bbio_chmod(client_of(call), &call->at[0], call->rest[0] & ALLPERMS);
}

long
serve_chown(struct call *call)
{
	return bbio_chown(client_of(call), &call->at[0], (uid_t)call->rest[0], (gid_t)call->rest[1]);
}

long
serve_utime(struct call *call)
{
	const struct utimbuf *given = (const struct utimbuf *)call->rest[0];

	if (given && !memory_is_readable(given, sizeof(*given))) {
		return -EFAULT;
	}
	return bbio_utimens(client_of(call), &call->at[0],
			    given ? (struct timespec[]){{.tv_sec = given->actime}, {.tv_sec = given->modtime}}
				  : NULL);
}

long
serve_utimes(struct call *call)
{
	const struct timeval *given = (const struct timeval *)call->rest[0];
	struct timespec times[2];

	if (given && !memory_is_readable(given, 2 * sizeof(*given))) {
		return -EFAULT;
	}
	for (size_t i = 0; given && i < 2; i++) {
		if (given[i].tv_usec < 0 || given[i].tv_usec >= US_PER_SEC) {
			return -EINVAL;
		}
		TIMEVAL_TO_TIMESPEC(&given[i], &times[i]);
	}
	return bbio_utimens(client_of(call), &call->at[0], given ? times : NULL);
}

long
serve_utimens(struct call *call)
{
	const struct timespec *given = (const struct timespec *)call->rest[0];

	if (given && !memory_is_readable(given, 2 * sizeof(*given))) {
		return -EFAULT;
	}
	if (given && given[0].tv_nsec == UTIME_OMIT && given[1].tv_nsec == UTIME_OMIT) {
		return 0;
	}
	return bbio_utimens(client_of(call), &call->at[0], given);
}

static bool
has_attribute_name(const struct call *call)
{
	return memory_string_length((const char *)call->rest[0], XATTR_NAME_MAX + 1) >= 0;
}

long
serve_getxattr(struct call *call)
{
	void *value = (void *)call->rest[1];
	size_t size = bb_min(call->rest[2], XATTR_SIZE_MAX);

	if (!has_attribute_name(call) || !memory_is_writable(value, size)) {
		return -EFAULT;
	}
	return bbio_getxattr(client_of(call), &call->at[0], (const char *)call->rest[0], value, size);
}

long
serve_listxattr(struct call *call)
{
	char *names = (char *)call->rest[0];
	size_t size = bb_min(call->rest[1], XATTR_LIST_MAX);

	return memory_is_writable(names, size) ? bbio_listxattr(client_of(call), &call->at[0], names, size)
					       : -EFAULT;
}

long
serve_setxattr(struct call *call)
{
	const void *value = (const void *)call->rest[1];
	size_t size = call->rest[2];

	if (!has_attribute_name(call) || (size <= XATTR_SIZE_MAX && !memory_is_readable(value, size))) {
		return -EFAULT;
	}
	return bbio_setxattr(client_of(call), &call->at[0], (const char *)call->rest[0], value, size,
			     (int)call->rest[3]);
}

long
serve_removexattr(struct call *call)
{
	if (!has_attribute_name(call)) {
		return -EFAULT;
	}
	return bbio_removexattr(client_of(call), &call->at[0], (const char *)call->rest[0]);
}
