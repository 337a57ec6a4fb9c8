/* flock and fcntl locks. One that must wait gives CALL_WAIT, and is served again after a sleep. */
#include <errno.h>
#include <sys/file.h>
#include <unistd.h>

#include "calls.h"
#include "core/lock_wait.h"
#include "preload/hook/memory.h"

static long
set_lock(struct call *call, const struct bbio_lock *lock, bool waits)
{
	int status;

	call->process->has_locked = true;
	status = lock_wait_try(client_of(call), call->at[0].base, lock, call->lock_wait);
	return status == -EAGAIN && waits ? CALL_WAIT : status;
}

long
serve_flock(struct call *call)
{
	int operation = (int)call->rest[0] & ~LOCK_NB;
	struct bbio_lock lock = {.kind = BBIO_LOCK_FLOCK, .end = INT64_MAX, .pid = call->process->pid};

	if (operation != LOCK_SH && operation != LOCK_EX && operation != LOCK_UN) {
		return -EINVAL;
	}
	lock.type = operation == LOCK_SH ? F_RDLCK : operation == LOCK_EX ? F_WRLCK : F_UNLCK;
	return set_lock(call, &lock, !(call->rest[0] & LOCK_NB));
}

static long
origin_of(struct call *call, int whence)
{
	struct stat st;

	switch (whence) {
	case SEEK_SET:
		return 0;
	case SEEK_CUR:
		return raw(SYS_lseek, call->trap->args[0], 0, SEEK_CUR);
	case SEEK_END:
		return bbio_stat(client_of(call), &call->at[0], &st) ?: st.st_size;
	default:
		return -EINVAL;
	}
}

static int
read_range(struct call *call, const struct flock *given, struct bbio_lock *lock)
{
	long start = origin_of(call, given->l_whence);

	if (start < 0) {
		return (int)start;
	}
	if (given->l_start > INT64_MAX - start) {
		return -EOVERFLOW;
	}
	start += given->l_start;
	if (start < 0 || (given->l_len < 0 && start + given->l_len < 0)) {
		return -EINVAL;
	}
	if (given->l_len > 0 && given->l_len - 1 > INT64_MAX - start) {
		return -EOVERFLOW;
	}
	lock->start = given->l_len < 0 ? start + given->l_len : start;
	lock->end = given->l_len < 0 ? start - 1 : given->l_len > 0 ? start + (given->l_len - 1) : INT64_MAX;
	return 0;
}

static long
test_lock(struct call *call, struct bbio_lock *lock, struct flock *result)
{
	int status = lock->type == F_UNLCK ? -EINVAL : bbio_getlk(client_of(call), call->at[0].base, lock);

	if (status != 0) {
		return status;
	}
	result->l_type = (short)lock->type;
	if (lock->type != F_UNLCK) {
		result->l_whence = SEEK_SET;
		result->l_start = (off_t)lock->start;
		result->l_len = lock->end == INT64_MAX ? 0 : (off_t)(lock->end - lock->start + 1);
		result->l_pid = lock->kind == BBIO_LOCK_OPEN ? -1 : lock->pid;
	}
	return 0;
}

long
serve_fcntl_lock(struct call *call)
{
	int command = (int)call->rest[0];
	struct flock *given = (struct flock *)call->rest[1];
	bool tests = command == F_GETLK || command == F_OFD_GETLK;
	bool of_process = command == F_GETLK || command == F_SETLK || command == F_SETLKW;
	struct bbio_lock lock = {.kind = of_process ? BBIO_LOCK_PROCESS : BBIO_LOCK_OPEN,
				 .pid = call->process->pid};
	int status;

	if (memory_usable_bytes(given, sizeof(*given), tests) != sizeof(*given)) {
		return -EFAULT;
	}
	lock.type = given->l_type;
	if ((lock.type != F_RDLCK && lock.type != F_WRLCK && lock.type != F_UNLCK) ||
	    (!of_process && given->l_pid)) {
		return -EINVAL;
	}
	status = read_range(call, given, &lock);
	if (status != 0 || tests) {
		return status ?: test_lock(call, &lock, given);
	}
	if ((lock.type == F_RDLCK && !file_is_readable(call->files[0])) ||
	    (lock.type == F_WRLCK && !file_is_writable(call->files[0]))) {
		return -EBADF;
	}
	return set_lock(call, &lock, command == F_SETLKW || command == F_OFD_SETLKW);
}
