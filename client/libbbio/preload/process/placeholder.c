#include "placeholder.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "preload/hook/raw.h"
#include "util/util.h"

#define PREFIX "bbio-file"
#define SEALS (F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE)

struct text {
	char chars[PLACEHOLDER_LINK_MAX];
};

static struct text
name_of(const struct placeholder *placeholder)
{
	struct text name;

	snprintf(name.chars, sizeof(name.chars), PREFIX ".%" PRIx64 ".%" PRIx64 ".%" PRIx64 ".%x.%x.%x",
		 placeholder->file.ino, placeholder->file.handle, placeholder->file.ticket,
		 placeholder->file.shard, placeholder->flags, placeholder->type);
	return name;
}

static struct text
link_of(int fd)
{
	struct text path;

	snprintf(path.chars, sizeof(path.chars), "/proc/thread-self/fd/%d", fd);
	return path;
}

int
placeholder_reopen(int fd, int flags)
{
	return (int)raw(SYS_open, link_of(fd).chars, flags | O_CLOEXEC);
}

bool
placeholder_parse(const char *link, struct placeholder *placeholder)
{
	char *at = strstr(link, PREFIX ".");
	uint64_t fields[6];

	if (!at) {
		return false;
	}
	at += strlen(PREFIX);
	for (size_t i = 0; i < BB_COUNT_OF(fields); i++) {
		if (*at != '.') {
			return false;
		}
		fields[i] = strtoull(at + 1, &at, 16);
	}
	*placeholder = (struct placeholder){
		{fields[0], fields[1], fields[2], (uint32_t)fields[3], 0}, (int)fields[4], (mode_t)fields[5]};
	return strcmp(at, " (deleted)") == 0;
}

int
placeholder_seal(int fd)
{
	return (int)raw(SYS_fcntl, fd, F_ADD_SEALS, SEALS);
}

bool
placeholder_read_link(int fd, char link[PLACEHOLDER_LINK_MAX])
{
	long seals = raw(SYS_fcntl, fd, F_GET_SEALS);
	long length;

	if (seals < 0 || (seals & SEALS) != SEALS) {
		return false;
	}
	length = raw(SYS_readlink, link_of(fd).chars, link, PLACEHOLDER_LINK_MAX - 1);
	link[length > 0 ? length : 0] = '\0';
	return length > 0;
}

int
placeholder_open(const struct placeholder *placeholder)
{
	int status_flags = placeholder->flags & PLACEHOLDER_STATUS_FLAGS;
	int fd = (int)raw(SYS_memfd_create, name_of(placeholder).chars,
			  MFD_ALLOW_SEALING | (placeholder->flags & O_CLOEXEC ? MFD_CLOEXEC : 0));
	long useless;

	if (fd < 0) {
		return fd;
	}
	placeholder_seal(fd);
	useless = placeholder_reopen(fd, O_ACCMODE | status_flags);
	if (useless >= 0) {
		raw(SYS_dup3, useless, fd, placeholder->flags & O_CLOEXEC);
		raw(SYS_close, useless);
	} else {
		raw(SYS_fcntl, fd, F_SETFL, status_flags);
	}
	raw(SYS_fchmod, fd, 0);
	return fd;
}

/* The outer directory keeps the name from other users, and makes ".." lead nowhere, nor through it. */
static int
enter_under(const char *place, const struct placeholder *placeholder)
{
	char outer[64];
	char inner[sizeof(outer) + PLACEHOLDER_LINK_MAX];
	long status;

	snprintf(outer, sizeof(outer), "%s/bbio-%lx-%llx", place, raw(SYS_gettid), __builtin_ia32_rdtsc());
	snprintf(inner, sizeof(inner), "%s/%s", outer, name_of(placeholder).chars);
	status = raw(SYS_mkdir, outer, S_IRWXU);
	if (status != 0) {
		return (int)status;
	}
	/* The umask may have taken anything away. */
	raw(SYS_chmod, outer, S_IRWXU);
	status = raw(SYS_mkdir, inner, S_IRWXU) ?: raw(SYS_chmod, inner, S_IRWXU) ?: raw(SYS_chdir, inner);
	raw(SYS_rmdir, inner);
	raw(SYS_chmod, outer, 0);
	raw(SYS_rmdir, outer);
	return (int)status;
}

int
placeholder_enter_directory(const struct bbio_file *directory)
{
	static const char *const PLACES[] = {"/dev/shm", "/tmp", "/var/tmp"};
	const struct placeholder placeholder = {*directory, O_PATH, S_IFDIR};
	int status = -ENOENT;

	for (size_t i = 0; i < BB_COUNT_OF(PLACES) && status != 0; i++) {
		status = enter_under(PLACES[i], &placeholder);
	}
	return status;
}
