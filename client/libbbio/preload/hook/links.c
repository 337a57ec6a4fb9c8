/*
 * Through a link into the mount the kernel finds nothing, or an unreadable placeholder. So only a failure
 * needs a second look, unless something local lies under the mount. A miss is plain if its path crosses no
 * link, or if its directory exists and its last component is no link.
 *
 * Programs miss in runs, as along a search path. In a run, the lookup that proves a miss plain is made first,
 * and may spare the other. A guess decides only the order, never the result.
 */
#include "links.h"

#include <errno.h>

#include "thread.h"

/* Filters may run on a small stack. A longer path takes the general way. */
#define DIRECTORY_MAX 256

/* After so many misses on end, what a wrong guess costs is small beside what they have. */
#define RUN_MISSES 4

static long
open_without_links(const struct call *call, size_t index)
{
	const struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS};
	long fd = raw(SYS_openat2, call_directory(call, index), call_argument(call, call->type->path[index]),
		      &how, sizeof(how));

	return fd >= 0 ? raw(SYS_close, fd) : fd;
}

/* Also true if the kernel cannot say. */
static bool
crosses_link(const struct call *call)
{
	for (size_t i = 0; i < 2 && call->type->path[i]; i++) {
		long status = open_without_links(call, i);

		if (status == -ELOOP || status == -ENOSYS || status == -EPERM) {
			return true;
		}
	}
	return false;
}

/* The cheapest lookup there is. -EINVAL means that it found something other than a link. */
static long
look_up(const struct call *call, const char *path)
{
	char first;

	return raw(SYS_readlinkat, call_directory(call, 0), path, &first, sizeof(first));
}

static const char *
path_of(const struct call *call)
{
	return (const char *)call_argument(call, call->type->path[0]);
}

/* A working directory on the mount is a local one too, which a link to /proc could lead to. */
static bool
directory_is_local(const struct call *call)
{
	const char *path = path_of(call);
	char directory[DIRECTORY_MAX];
	size_t end = 0;
	size_t at = 0;

	for (; at < DIRECTORY_MAX - 1 && path[at] != '\0'; at++) {
		directory[at] = path[at];
		end = path[at] == '/' ? at + 1 : end;
	}
	directory[end] = '\0';
	return path[at] == '\0' && !call->process->cwd_in_mount &&
	       (end == 0 || look_up(call, directory) == -EINVAL);
}

static bool
follows_last_link(const struct call *call)
{
	const struct call_type *type = call->type;

	if (type->follow == FOLLOW_UNLESS_TOLD) {
		return !type->flags || !(call_argument(call, type->flags) & AT_SYMLINK_NOFOLLOW);
	}
	return type->follow != FOLLOW_NEVER && type->follow != FOLLOW_BEFORE_SLASH;
}

/* After ENOENT. If `ends_plainly`, the last component is known to be no link that the call would follow. */
static bool
is_plain_beyond_link(const struct call *call, bool ends_plainly)
{
	return !call->type->path[1] && (ends_plainly || look_up(call, path_of(call)) < 0) &&
	       directory_is_local(call);
}

/* The way that settled the last miss is tried first. */
static bool
is_plain_miss(const struct call *call, bool ends_plainly)
{
	struct search *search = &this_thread.search;
	bool tried = search->beyond_links;

	if (tried && is_plain_beyond_link(call, ends_plainly)) {
		return true;
	}
	search->beyond_links = crosses_link(call);
	return !search->beyond_links || (!tried && is_plain_beyond_link(call, ends_plainly));
}

static bool
is_stat(const struct trap *trap)
{
	return trap->number == SYS_newfstatat || trap->number == SYS_statx || trap->number == SYS_stat;
}

/* Makes the stat without following a last link. False if it met one, so that the answer is not the call's. */
static bool
stat_without_following(struct call *call)
{
	struct trap trap = *call->trap;
	const void *result = (const void *)trap.args[trap.number == SYS_statx ? 4 : call->type->path[0]];

	if (trap.number == SYS_stat) {
		trap.number = SYS_lstat;
	} else {
		trap.args[call->type->flags - 1] |= AT_SYMLINK_NOFOLLOW;
	}
	call->kernel_result = call_kernel(&trap);
	return call->kernel_result != 0 ||
	       !S_ISLNK(trap.number == SYS_statx ? ((const struct statx *)result)->stx_mode
						 : ((const struct stat *)result)->st_mode);
}

/* A call that can give nothing but ENOENT where an O_PATH open does. */
static bool
only_looks_up(const struct call *call)
{
	long number = call->trap->number;
	int flags = call->type->flags ? (int)call_argument(call, call->type->flags) : 0;

	if (number == SYS_open || number == SYS_openat) {
		return !(flags & ~(O_ACCMODE | O_CLOEXEC | O_DIRECTORY | O_NOCTTY | O_NOFOLLOW | O_NONBLOCK));
	}
	return (number == SYS_newfstatat || number == SYS_stat || number == SYS_lstat) &&
	       !(flags & ~AT_SYMLINK_NOFOLLOW);
}

long
filter_links(struct call *call)
{
	struct search *search = &this_thread.search;
	bool ends_plainly = !follows_last_link(call);

	if (mount_point.covers_directory) {
		return crosses_link(call) ? CALL_SERVE : CALL_PASS;
	}
	if (search->misses >= RUN_MISSES && !search->beyond_links && only_looks_up(call) &&
	    open_without_links(call, 0) == -ENOENT) {
		return -ENOENT;
	}
	if (search->misses > 0 && search->beyond_links && !ends_plainly && is_stat(call->trap) &&
	    stat_without_following(call)) {
		ends_plainly = true;
	} else {
		call->kernel_result = call_kernel(call->trap);
	}
	search->misses = call->kernel_result == -ENOENT ? bb_min(search->misses + 1, RUN_MISSES) : 0;
	if (call->kernel_result == -ENOENT ? !is_plain_miss(call, ends_plainly)
					   : call->kernel_result == -EACCES && crosses_link(call)) {
		return CALL_SERVE;
	}
	return call->kernel_result;
}
