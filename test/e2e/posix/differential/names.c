/* The calls on paths, and those that take a path or a descriptor. */
#include <sys/xattr.h>

#include "differential.h"
#include "util/crc32c.h"

static int
draw_nofollow(void)
{
	return sometimes(30, AT_SYMLINK_NOFOLLOW);
}

static void
call_mkdir(void)
{
	struct path path = draw_path_at(A_DIRECTORY);
	mode_t mode = draw_mode();

	report(path.at == AT_FDCWD ? mkdir(path.text, mode) : mkdirat(path.at, path.text, mode),
	       "mkdir(%s, %#o)", path.shown, mode);
}

static void
call_mknod(void)
{
	struct path path = draw_path_at(A_FILE);
	mode_t mode = draw_mode() | sometimes(50, S_IFREG);

	report(mknodat(path.at, path.text, mode, 0), "mknod(%s, %#o)", path.shown, mode);
}

static void
call_rmdir(void)
{
	struct path path = draw_path_at(A_DIRECTORY);

	report(path.at == AT_FDCWD ? rmdir(path.text) : unlinkat(path.at, path.text, AT_REMOVEDIR),
	       "rmdir(%s)", path.shown);
}

static void
call_unlink(void)
{
	struct path path = draw_path_at(ANYTHING);

	report(path.at == AT_FDCWD ? unlink(path.text) : unlinkat(path.at, path.text, 0), "unlink(%s)",
	       path.shown);
}

static bool
ends_in_slash(const struct path *path)
{
	return path->text[strlen(path->text) - 1] == '/';
}

static void
call_rename(void)
{
	enum likely likely = ONE_OF(ANYTHING, A_FILE, A_DIRECTORY);
	struct path from = draw_paired_path(likely);
	struct path to = draw_paired_path(likely);
	unsigned flags =
		side.features & RENAME_FLAGS ? ONE_OF(0, 0, 0, RENAME_NOREPLACE, RENAME_EXCHANGE) : 0;
	bool plain = from.at == AT_FDCWD && to.at == AT_FDCWD && flags == 0;
	int result =
		plain ? rename(from.text, to.text) : renameat2(from.at, from.text, to.at, to.text, flags);

	/* Kernels differ on whether a slash after a file, or a move onto its own ancestor, is noticed first.
	 */
	if (result != 0 && (errno == ENOTEMPTY || errno == EINVAL) &&
	    (ends_in_slash(&from) || ends_in_slash(&to))) {
		errno = ENOTDIR;
	}
	report(result, "rename(%s, %s, %u)", from.shown, to.shown, flags);
}

static bool
may_try_link(int at, const char *path, bool follow)
{
	struct stat st;

	return (side.features & FOREIGN_LINKS) ||
	       fstatat(at, path, &st, follow ? 0 : AT_SYMLINK_NOFOLLOW) != 0 || st.st_uid == geteuid();
}

static void
call_link(void)
{
	struct path from = draw_paired_path(ONE_OF(A_FILE, A_FILE, A_LINK));
	struct path to = draw_paired_path(A_FILE);
	int flags = sometimes(30, AT_SYMLINK_FOLLOW);
	bool plain = from.at == AT_FDCWD && to.at == AT_FDCWD && flags == 0;

	if (may_try_link(from.at, from.text, flags != 0)) {
		report(plain ? link(from.text, to.text) : linkat(from.at, from.text, to.at, to.text, flags),
		       "link(%s, %s, %#x)", from.shown, to.shown, flags);
	}
}

/* How a file from O_TMPFILE gets a name. */
static void
call_link_descriptor(void)
{
	struct path to = draw_paired_path(A_FILE);
	char from[32];

	snprintf(from, sizeof(from), "/proc/self/fd/%d", draw_fd());
	if (may_try_link(AT_FDCWD, from, true)) {
		report(linkat(AT_FDCWD, from, to.at, to.text, AT_SYMLINK_FOLLOW), "link(%s, %s)", from,
		       to.shown);
	}
}

static void
call_symlink(void)
{
	struct path target = draw_link_target();
	struct path path = draw_path_at(A_LINK);

	report(path.at == AT_FDCWD ? symlink(target.text, path.text)
				   : symlinkat(target.text, path.at, path.text),
	       "symlink(%s, %s)", target.shown, path.shown);
}

static void
call_readlink(void)
{
	struct path path = draw_path_at(A_LINK);
	char target[PATH_MAX];
	size_t room = chance(15) ? below(2) : sizeof(target);
	ssize_t length = path.at == AT_FDCWD ? readlink(path.text, target, room)
					     : readlinkat(path.at, path.text, target, room);

	if (report(length, "readlink(%s, %zu)", path.shown, room)) {
		describe_link(target, (size_t)length);
	}
}

static void
call_realpath(void)
{
	struct path path = draw_path(ANYTHING);
	char real[PATH_MAX];

	if (report(realpath(path.text, real) != NULL ? 0 : -1, "realpath(%s)", path.shown)) {
		describe_link(real, strlen(real));
	}
}

static void
call_stat(void)
{
	struct path path = draw_path_at(ANYTHING);
	int flags = draw_nofollow() | sometimes(20, AT_EMPTY_PATH);
	struct stat st;

	if (report(fstatat(path.at, path.text, &st, flags), "stat(%s, %#x)", path.shown, flags)) {
		describe(&st);
	}
}

static void
call_statx(void)
{
	struct path path = draw_path_at(ANYTHING);
	int flags = draw_nofollow() | sometimes(20, AT_EMPTY_PATH);
	struct statx st;

	if (report(statx(path.at, path.text, flags, STATX_BASIC_STATS, &st), "statx(%s, %#x)", path.shown,
		   flags)) {
		describe(&(struct stat){.st_mode = st.stx_mode,
					.st_nlink = st.stx_nlink,
					.st_uid = st.stx_uid,
					.st_gid = st.stx_gid,
					.st_size = (off_t)st.stx_size,
					.st_mtim = {st.stx_mtime.tv_sec, st.stx_mtime.tv_nsec}});
	}
}

static void
call_access(void)
{
	struct path path = draw_path_at(ANYTHING);
	int mask = (int)below(8);
	int flags = draw_nofollow() | sometimes(30, AT_EACCESS);

	report(path.at == AT_FDCWD && flags == 0 ? access(path.text, mask)
						 : faccessat(path.at, path.text, mask, flags),
	       "access(%s, %d, %#x)", path.shown, mask, flags);
}

static void
call_chmod(void)
{
	struct path path = draw_path_at(ANYTHING);
	int flags = sometimes(10, AT_SYMLINK_NOFOLLOW);
	/* Kernels differ on when a set-group-id bit goes that has no execute bit beside it. */
	mode_t set_id = sometimes(15, S_ISUID) | sometimes(15, S_ISGID | S_IXGRP);
	mode_t mode = draw_mode() | (side.features & SET_ID ? set_id : 0);
	int fd = draw_fd();

	if (chance(25)) {
		report(fchmod(fd, mode), "fchmod(%d, %#o)", fd, mode);
	} else {
		report(path.at == AT_FDCWD && flags == 0 ? chmod(path.text, mode)
							 : fchmodat(path.at, path.text, mode, flags),
		       "chmod(%s, %#o, %#x)", path.shown, mode, flags);
	}
}

static void
call_chown(void)
{
	struct path path = draw_path_at(ANYTHING);
	uid_t uid = ONE_OF(-1, -1, geteuid(), FIRST_ID);
	gid_t gid = ONE_OF(-1, getegid(), FIRST_ID, FIRST_ID + 1, FIRST_ID + 2);
	int flags = draw_nofollow() | sometimes(10, AT_EMPTY_PATH);
	int fd = draw_fd();

	if (chance(25)) {
		report(fchown(fd, uid, gid), "fchown(%d, %d, %d)", fd, (int)uid, (int)gid);
	} else if (path.at == AT_FDCWD && !(flags & AT_EMPTY_PATH)) {
		report((flags != 0 ? lchown : chown)(path.text, uid, gid), "chown(%s, %d, %d, %#x)",
		       path.shown, (int)uid, (int)gid, flags);
	} else {
		report(fchownat(path.at, path.text, uid, gid, flags), "fchownat(%s, %d, %d, %#x)", path.shown,
		       (int)uid, (int)gid, flags);
	}
}

static struct timespec
draw_time(void)
{
	long nsec = chance(75) ? (long)below(BB_NS_PER_SEC) : ONE_OF(UTIME_NOW, UTIME_OMIT, UTIME_OMIT);

	return (struct timespec){(time_t)below(OLD_TIME_MAX), nsec};
}

/* Old times are what lets describe() show which later calls change them. */
static void
call_utimens(void)
{
	struct path path = draw_path_at(ANYTHING);
	const struct timespec times[] = {draw_time(), draw_time()};
	const struct timespec *given =
		chance(10) || (times[0].tv_nsec == UTIME_OMIT && times[1].tv_nsec == UTIME_OMIT) ? NULL
												 : times;
	int flags = draw_nofollow();
	int fd = chance(40) ? draw_fd() : -1;
	int result = fd >= 0 ? futimens(fd, given) : utimensat(path.at, path.text, given, flags);
	struct stat st;

	if (report(result, "utimens(%d, %s, %ld, %ld, %#x)", fd, fd >= 0 ? "" : path.shown,
		   given != NULL ? times[0].tv_nsec : -1, given != NULL ? times[1].tv_nsec : -1, flags) &&
	    given != NULL && times[0].tv_nsec < (long)BB_NS_PER_SEC &&
	    (fd >= 0 ? fstat(fd, &st) : fstatat(path.at, path.text, &st, flags)) == 0 &&
	    !S_ISLNK(st.st_mode)) {
		printf("  accessed %ld.%09ld\n", st.st_atim.tv_sec, st.st_atim.tv_nsec);
	}
}

static void
call_with_bad_argument(void)
{
	const struct timespec times[] = {{0, 0}, {0, BB_NS_PER_SEC}};

	if (access(".", X_OK) == 0) {
		report(utimensat(AT_FDCWD, ".", times, 0), "utimens(., a second too many)");
		report(renameat2(AT_FDCWD, "f", AT_FDCWD, "g", RENAME_NOREPLACE | RENAME_EXCHANGE),
		       "rename(f, g, both flags)");
		report(unlinkat(AT_FDCWD, "f", AT_EMPTY_PATH), "unlink(f, a foreign flag)");
		report(access(".", 8), "access(., 8)");
		report(open(".", O_TMPFILE | O_RDONLY, 0), "open(., O_TMPFILE | O_RDONLY)");
	}
}

static void
call_truncate(void)
{
	struct path path = draw_path(A_FILE);
	off_t size = path.text[0] != '\0' ? draw_offset() : 0;
	struct stat st;

	/* File systems differ on whether the same size is a change. */
	size += stat(path.text, &st) == 0 && S_ISREG(st.st_mode) && st.st_size == size;
	report(truncate(path.text, size), "truncate(%s, %ld)", path.shown, size);
}

static void
call_chdir(void)
{
	struct path path = draw_path(A_DIRECTORY);
	int fd = draw_fd();

	if (chance(60)) {
		report(chdir(side.root), "chdir($ROOT)");
	} else if (chance(50)) {
		report(fchdir(fd), "fchdir(%d)", fd);
	} else {
		report(chdir(path.text), "chdir(%s)", path.shown);
	}
}

static void
call_getcwd(void)
{
	char path[PATH_MAX];
	size_t room = chance(15) ? strlen(side.root) + below(4) : sizeof(path);

	if (report(getcwd(path, room) != NULL ? 0 : -1, "getcwd(%s)", room < sizeof(path) ? "short" : "")) {
		describe_link(path, strlen(path));
	}
}

static void
call_umask(void)
{
	mode_t mask = ONE_OF(0, 0, 0, 0, 002, 022, 077);

	report(umask(mask), "umask(%#o)", mask);
}

/* ---- Extended attributes: few and small, as some file systems have one block for them ---- */

struct xattr_call {
	struct path path;
	int fd; /* or -1 for the path */
	bool follow;
	const char *name;
	char value[200];
	size_t room;
	char shown[200];
};

#define XATTR_CALL(call, function, ...) \
	((call).fd >= 0 ? f##function((call).fd, __VA_ARGS__) \
			: ((call).follow ? function : l##function)((call).path.text, __VA_ARGS__))

static struct xattr_call
draw_xattr_call(void)
{
	static const char *const names[] = {"user.a", "user.a",	   "user.a", "user.b",
					    "user.b", "user.long", ""};
	struct xattr_call call = {.path = draw_path(ANYTHING)};

	call.fd = chance(50) ? draw_fd() : -1;
	call.follow = chance(70);
	call.name = names[below(BB_COUNT_OF(names))];
	/* Kernels differ on whether a bad name or a bad file is reported first. */
	if (call.name[0] == '\0') {
		call = (struct xattr_call){.path.text = ".", .path.shown = ".", .fd = -1, .name = ""};
	}
	call.room = ONE_OF(0, 8, sizeof(call.value), sizeof(call.value));
	snprintf(call.shown, sizeof(call.shown), "%d, %s, follow %d, %s, %zu", call.fd,
		 call.fd >= 0 ? "" : call.path.shown, call.follow, call.name, call.room);
	return call;
}

static void
call_setxattr(void)
{
	struct xattr_call call = draw_xattr_call();
	int flags = (int)ONE_OF(0, 0, 0, XATTR_CREATE, XATTR_REPLACE);

	draw_bytes(call.value, call.room);
	report(XATTR_CALL(call, setxattr, call.name, call.value, call.room, flags), "setxattr(%s, %d)",
	       call.shown, flags);
}

static void
call_getxattr(void)
{
	struct xattr_call call = draw_xattr_call();
	ssize_t length = XATTR_CALL(call, getxattr, call.name, call.value, call.room);

	if (report(length, "getxattr(%s)", call.shown) && call.room > 0) {
		printf("  value %08x\n", bb_crc32c(0, call.value, (size_t)length));
	}
}

static void
call_listxattr(void)
{
	struct xattr_call call = draw_xattr_call();
	ssize_t length = XATTR_CALL(call, listxattr, call.value, sizeof(call.value));

	if (report(length < 0 ? -1 : 0, "listxattr(%s)", call.shown)) {
		describe_xattr_names(call.value, (size_t)length);
	}
}

static void
call_removexattr(void)
{
	struct xattr_call call = draw_xattr_call();

	report(XATTR_CALL(call, removexattr, call.name), "removexattr(%s)", call.shown);
}

const struct call name_calls[] = {
	{call_mkdir, 10, 0},
	{call_mknod, 1, 0},
	{call_rmdir, 4, 0},
	{call_unlink, 6, 0},
	{call_rename, 10, 0},
	{call_link, 5, 0},
	{call_link_descriptor, 2, 0},
	{call_symlink, 5, 0},
	{call_readlink, 3, 0},
	{call_realpath, 2, 0},
	{call_stat, 10, 0},
	{call_statx, 3, 0},
	{call_access, 4, 0},
	{call_chmod, 6, 0},
	{call_chown, 4, 0},
	{call_utimens, 10, 0},
	{call_with_bad_argument, 1, 0},
	{call_truncate, 3, 0},
	{call_chdir, 4, 0},
	{call_getcwd, 2, 0},
	{call_umask, 1, 0},
	{call_setxattr, 5, XATTRS},
	{call_getxattr, 4, XATTRS},
	{call_listxattr, 2, XATTRS},
	{call_removexattr, 2, XATTRS},
	{0},
};
