/* Calls that make, duplicate, examine and close descriptors. */
#include <errno.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "calls.h"
#include "core/process.h"
#include "preload/hook/memory.h"
#include "preload/map/image.h"
#include "preload/process/hidden.h"

#define KERNEL_O_LARGEFILE 0100000 /* the C library's is 0, but F_GETFL shows the kernel's */
#define O_PATH_FLAGS (O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
#define CREATION_FLAGS (O_CREAT | O_EXCL | O_NOCTTY | O_TRUNC | O_CLOEXEC)
#define UNSHARED_STATUS_FLAGS (O_DIRECT | O_NOATIME)
#define O_UNNAMED (O_TMPFILE & ~O_DIRECTORY)

#ifndef CLOSE_RANGE_UNSHARE
#define CLOSE_RANGE_UNSHARE 2
#endif

static int
take_files(struct call *call)
{
	const struct call_type *type = call->type;
	int status = 0;

	for (size_t i = 0; i < 2 && type->fd[i] && status == 0; i++) {
		if (i == 0 || !(type->traits & REPLACES_SECOND)) {
			status = descriptors_get(call->process, (int)call_argument(call, type->fd[i]),
						 &call->files[i]);
		}
		if (call->files[i] && call->files[i]->is.flags & O_PATH && !(type->traits & TAKES_O_PATH)) {
			status = -EBADF;
		}
	}
	return status;
}

long
prepare_descriptors(struct call *call)
{
	const struct call_type *type = call->type;
	long result = take_files(call);

	call->rest = &call->trap->args[type->fd[0]];
	call->at[0].base = call->files[0] ? &call->files[0]->is.file : NULL;
	if (result == 0 && (call->files[0] || call->files[1])) {
		result = process_need_client(call->process) ?: type->serve(call);
	} else if (result == 0 && type->traits & REPLACES_SECOND) {
		result = type->serve(call);
	} else if (result == 0) {
		result = type->on_local ? type->on_local(call, call->trap) : CALL_PASS;
	}
	file_put(call->process, call->files[0]);
	file_put(call->process, call->files[1]);
	return result;
}

/* An open that finds no free descriptor must change nothing, so one is set aside while the target acts. */
static int
open_on_target(struct call *call, struct placeholder *placeholder, mode_t mode, struct stat *st)
{
	bool may_change = placeholder->flags & (O_CREAT | O_TRUNC);
	int spare = may_change ? (int)raw(SYS_open, "/", O_PATH | O_CLOEXEC) : -1;
	int status;

	if (spare == -EMFILE || spare == -ENFILE) {
		return spare;
	}
	status = bbio_open(client_of(call), &call->at[0], placeholder->flags | BBIO_O_PIN, mode,
			   &placeholder->file, st);
	if (spare >= 0) {
		raw(SYS_close, spare);
	}
	return status;
}

static long
open_file(struct call *call, int flags, long mode)
{
	struct placeholder placeholder = {.flags = flags & O_PATH ? flags & O_PATH_FLAGS : flags};
	struct stat st;
	int status;
	int fd;

	flags = placeholder.flags;
	if ((flags & (O_CREAT | O_DIRECTORY)) == (O_CREAT | O_DIRECTORY) ||
	    (flags & O_UNNAMED && (!(flags & O_DIRECTORY) || (flags & O_ACCMODE) == O_RDONLY))) {
		return -EINVAL;
	}
	status = open_on_target(call, &placeholder, creation_mode(call, mode), &st);
	if (status != 0) {
		return status;
	}
	placeholder.type = st.st_mode & S_IFMT;
	fd = placeholder_open(&placeholder);
	status = fd < 0 ? fd : descriptors_add(call->process, fd, &placeholder, false);
	if (status != 0) {
		raw(SYS_close, fd);
		bbio_close(client_of(call), &placeholder.file);
		return status;
	}
	if (flags & O_TRUNC) {
		images_after_resize(call, BBIO_FILE(&placeholder.file));
	}
	return fd;
}

long
serve_open(struct call *call)
{
	return open_file(call, call->flags, call->rest[1]);
}

long
serve_creat(struct call *call)
{
	return open_file(call, O_CREAT | O_WRONLY | O_TRUNC, call->rest[0]);
}

long
prepare_openat2(struct call *call)
{
	const struct open_how *how = (const struct open_how *)call->trap->args[2];

	if ((size_t)call->trap->args[3] < sizeof(*how) || !memory_is_readable(how, sizeof(*how))) {
		return CALL_PASS;
	}
	call->flags = (int)how->flags;
	return prepare_paths(call);
}

/* The target cannot restrict a walk. Callers know ENOSYS from older kernels, and fall back on openat. */
long
serve_openat2(struct call *call)
{
	const struct open_how *how = (const struct open_how *)call->rest[0];

	return how->resolve ? -ENOSYS : open_file(call, call->flags, (long)how->mode);
}

static long
close_descriptor(struct process *process, int fd)
{
	struct open_file *file;
	long result;

	process_lock(process);
	file = descriptors_set(process, fd, HELD_BY_NOBODY, NULL);
	result = raw(SYS_close, fd);
	process_unlock(process);
	file_put_descriptor(process, file);
	return result;
}

long
serve_close(struct call *call)
{
	return close_descriptor(call->process, (int)call->trap->args[0]);
}

/* Without close_range, glibc's closefrom() would try for ever to close the hidden descriptors. */
static void
close_local_range(unsigned first, unsigned last, long flags)
{
	struct rlimit limit = {0};

	if (first <= last && raw(SYS_close_range, first, last, flags) == -ENOSYS) {
		raw(SYS_getrlimit, RLIMIT_NOFILE, &limit);
		for (uint64_t fd = first; fd <= last && fd < limit.rlim_cur; fd++) {
			raw(SYS_close, fd);
		}
	}
}

long
serve_close_range(struct call *call)
{
	struct process *process = call->process;
	unsigned first = call->trap->args[0];
	unsigned last = call->trap->args[1];
	unsigned flags = call->trap->args[2];

	if (first > last || flags & ~CLOSE_RANGE_UNSHARE) {
		return CALL_PASS;
	}
	for (unsigned fd = first; fd <= last && fd < process->descriptors.capacity; fd++) {
		if (descriptors_holder(process, (int)fd) == HELD_BY_PROGRAM) {
			close_descriptor(process, (int)fd);
		}
	}
	process_lock(process);
	for (unsigned fd = first; fd <= last && fd < process->descriptors.capacity; fd++) {
		if (descriptors_holder(process, (int)fd) != HELD_BY_NOBODY) {
			if (fd > first) {
				close_local_range(first, fd - 1, flags);
			}
			first = fd + 1;
		}
	}
	close_local_range(first, last, flags);
	process_unlock(process);
	return 0;
}

/* The kernel makes the duplicate, and the table follows. */
long
serve_dup(struct call *call)
{
	struct process *process = call->process;
	struct open_file *displaced = NULL;
	long fd;

	process_lock(process);
	fd = call_kernel(call->trap);
	if (fd >= 0 && call->files[0] && descriptors_reserve(process, (int)fd) != 0) {
		raw(SYS_close, fd);
		fd = -ENOMEM;
	} else if (fd >= 0) {
		displaced = descriptors_set(
			process, (int)fd, call->files[0] ? HELD_BY_PROGRAM : HELD_BY_NOBODY, call->files[0]);
	}
	process_unlock(process);
	file_put_descriptor(process, displaced);
	return fd;
}

/*
 * The program wants the number `fd`. If the library has it, the library takes another, or this gives -EBUSY.
 */
static int
give_way(struct process *process, int fd)
{
	enum holder holder = descriptors_holder(process, fd);
	int moved;

	if (!holder_is_hidden(holder)) {
		return 0;
	}
	if (holder == HELD_BY_FABRIC) {
		return hidden_close_fabric_descriptor(process, fd);
	}
	moved = hidden_duplicate(fd);
	if (moved < 0) {
		return -EBUSY;
	}
	hidden_mark(process, moved, holder);
	if (holder == HELD_BY_CLIENT) {
		bbio_session_move(process->client, fd, moved);
	} else if (holder == HELD_BY_IMAGE) {
		images_move_descriptor(fd, moved);
	} else {
		raw(SYS_fcntl, moved, F_SETFD, 0);
	}
	hidden_close(process, fd);
	return 0;
}

long
serve_dup_onto(struct call *call)
{
	int from = (int)call->trap->args[0];
	int onto = (int)call->trap->args[1];

	return from == onto ? CALL_PASS : give_way(call->process, onto) ?: serve_dup(call);
}

static long
get_status_flags(const struct call *call)
{
	int flags = call->files[0]->is.flags & ~(CREATION_FLAGS | PLACEHOLDER_STATUS_FLAGS);

	return flags & O_PATH
		       ? flags
		       : flags | KERNEL_O_LARGEFILE | (call_kernel(call->trap) & PLACEHOLDER_STATUS_FLAGS);
}

static long
set_status_flags(struct call *call, int flags)
{
	struct placeholder *placeholder = &call->files[0]->is;

	process_lock(call->process);
	placeholder->flags = (placeholder->flags & ~UNSHARED_STATUS_FLAGS) | (flags & UNSHARED_STATUS_FLAGS);
	process_unlock(call->process);
	return raw(SYS_fcntl, call->trap->args[0], F_SETFL, flags & PLACEHOLDER_STATUS_FLAGS);
}

long
serve_fcntl(struct call *call)
{
	bool only_path = call->files[0]->is.flags & O_PATH;

	switch ((int)call->rest[0]) {
	case F_DUPFD:
	case F_DUPFD_CLOEXEC:
		return serve_dup(call);
	case F_GETFD:
	case F_SETFD:
		return CALL_PASS;
	case F_GETFL:
		return get_status_flags(call);
	case F_SETFL:
		return only_path ? -EBADF : set_status_flags(call, (int)call->rest[1]);
	case F_GETLK:
	case F_SETLK:
	case F_SETLKW:
	case F_OFD_GETLK:
	case F_OFD_SETLK:
	case F_OFD_SETLKW:
		return only_path ? -EBADF : serve_fcntl_lock(call);
	case F_SETLEASE:
	case F_NOTIFY:
	case F_ADD_SEALS:
	case F_GET_SEALS:
		return only_path ? -EBADF : -EINVAL;
	default:
		return only_path ? -EBADF : CALL_PASS;
	}
}

static long
count_unread(struct call *call, int *count)
{
	struct stat st;
	int status = memory_is_writable(count, sizeof(*count)) ? bbio_stat(client_of(call), &call->at[0], &st)
							       : -EFAULT;

	if (status == 0) {
		*count = (int)(st.st_size - raw(SYS_lseek, call->trap->args[0], 0, SEEK_CUR));
	}
	return status;
}

long
serve_ioctl(struct call *call)
{
	switch ((unsigned)call->rest[0]) {
	case FIOCLEX:
	case FIONCLEX:
	case FIONBIO:
		return CALL_PASS;
	case FIONREAD:
		return S_ISREG(call->files[0]->is.type) ? count_unread(call, (int *)call->rest[1]) : -ENOTTY;
	default:
		return -ENOTTY;
	}
}

static void
receive(struct call *call, int fd, const struct placeholder *placeholder)
{
	struct process *process = call->process;

	process_lock(process);

	bool is_new = descriptors_find(process, &placeholder->file) == NULL;

	process_unlock(process);
	if (descriptors_add(process, fd, placeholder, true) == 0 && is_new &&
	    process_need_client(process) == 0) {
		bbio_receive_file(client_of(call), &placeholder->file);
	}
}

long
serve_received_descriptors(struct call *call)
{
	struct msghdr *message = (struct msghdr *)call->trap->args[1];
	char link[PLACEHOLDER_LINK_MAX];
	struct placeholder placeholder;

	for (struct cmsghdr *part = CMSG_FIRSTHDR(message); part; part = CMSG_NXTHDR(message, part)) {
		const int *fd = (const int *)CMSG_DATA(part);
		const int *end = (const int *)((const char *)part + part->cmsg_len);

		for (; part->cmsg_level == SOL_SOCKET && part->cmsg_type == SCM_RIGHTS && fd < end; fd++) {
			if (placeholder_read_link(*fd, link) && placeholder_parse(link, &placeholder)) {
				receive(call, *fd, &placeholder);
			}
		}
	}
	return call->kernel_result;
}
