#include "hidden.h"

#include <errno.h>
#include <pthread.h>
#include <sys/resource.h>
#include <time.h>

#include "core/process.h"
#include "preload/hook/thread.h"

/* Where the limit allows, above all that select() can watch. Higher still would make every fork slower. */
#define FIRST_HIDDEN 1024
#define GIVE_WAY_ATTEMPTS 1000

static _Atomic bool fabric_forbidden;
static _Atomic unsigned threads_in_fabric;

int
hidden_duplicate(int fd)
{
	struct rlimit limit = {0};
	long moved = -EMFILE;

	raw(SYS_getrlimit, RLIMIT_NOFILE, &limit);
	for (long floor = bb_min(FIRST_HIDDEN, limit.rlim_cur - limit.rlim_cur / 8);
	     floor > 2 && moved == -EMFILE; floor = floor * 3 / 4) {
		moved = raw(SYS_fcntl, fd, F_DUPFD_CLOEXEC, floor);
	}
	return (int)moved;
}

void
hidden_mark(struct process *process, int fd, enum holder holder)
{
	process_lock(process);
	if (descriptors_reserve(process, fd) == 0) {
		descriptors_set(process, fd, holder, NULL);
	}
	process_unlock(process);
}

int
hidden_place(struct process *process, int fd, enum holder holder)
{
	int moved;

	/*
	 * Under the mutex, so that neither fork nor close_range in another thread finds the duplicate
	 * unmarked.
	 */
	process_lock(process);
	moved = hidden_duplicate(fd);
	if (moved >= 0) {
		raw(SYS_close, fd);
		fd = moved;
	} else {
		raw(SYS_fcntl, fd, F_SETFD, FD_CLOEXEC);
	}
	if (descriptors_reserve(process, fd) == 0) {
		descriptors_set(process, fd, holder, NULL);
	}
	process_unlock(process);
	return fd;
}

void
hidden_close(struct process *process, int fd)
{
	process_lock(process);
	descriptors_set(process, fd, HELD_BY_NOBODY, NULL);
	raw(SYS_close, fd);
	process_unlock(process);
}

void
hidden_close_inherited(struct process *process)
{
	threads_in_fabric = 0;
	for (int fd = 0; fd < (int)process->descriptors.capacity; fd++) {
		enum holder holder = descriptors_holder(process, fd);

		if (holder == HELD_BY_CLIENT || holder == HELD_BY_FABRIC) {
			descriptors_set(process, fd, HELD_BY_NOBODY, NULL);
			raw(SYS_close, fd);
		}
	}
}

long
hidden_serve_creation(struct call *call)
{
	long result = call_kernel(call->trap);
	int *pair;

	if (result < 0 || call->type->traits & MAKES_DESCRIPTOR) {
		return result < 0 ? result : hidden_place(call->process, (int)result, HELD_BY_FABRIC);
	}
	pair = (int *)call_argument(call, call->type->fd[0]);
	pair[0] = hidden_place(call->process, pair[0], HELD_BY_FABRIC);
	pair[1] = hidden_place(call->process, pair[1], HELD_BY_FABRIC);
	return result;
}

long
hidden_serve_close(struct call *call)
{
	hidden_close(call->process, (int)call->trap->args[0]);
	return 0;
}

/* ---- The core's hooks. No call is being served when it works for a program that uses bbio.h itself. ---- */

/* Also a destructor, since programs still write after libfabric's has run: stdio is flushed last of all. */
__attribute__((destructor)) void
hidden_forbid_fabric(void)
{
	fabric_forbidden = true;
}

bool
hidden_fabric_is_busy(void)
{
	return threads_in_fabric > 0;
}

static bool
enter_fabric(void)
{
	struct call *call = this_thread.call;
	int cancel_state;

	if (!call) {
		return true;
	}
	call->in_fabric = call->fabric_allowed && !fabric_forbidden;
	if (!call->in_fabric) {
		return false;
	}
	threads_in_fabric++;
	/*
	 * libfabric passes cancellation points. Enabling it again may cancel, so that is left to the call's
	 * end.
	 */
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	call->owes_cancellation |= cancel_state == PTHREAD_CANCEL_ENABLE;
	return true;
}

static void
leave_fabric(void)
{
	if (this_thread.call) {
		this_thread.call->in_fabric = false;
		threads_in_fabric--;
	}
}

static int
place_descriptor(int fd)
{
	return this_thread.call ? hidden_place(this_thread.call->process, fd, HELD_BY_CLIENT) : fd;
}

static void
forget_descriptor(int fd)
{
	if (this_thread.call) {
		hidden_mark(this_thread.call->process, fd, HELD_BY_NOBODY);
	}
}

static void
tell(const char *line)
{
	if (this_thread.call) {
		process_tell(line);
	}
}

static void
tell_loss(const char *line)
{
	if (this_thread.call) {
		process_tell_loss(line);
	}
}

void
hidden_init(void)
{
	static const struct bbio_hooks hooks = {
		.enter_fabric = enter_fabric,
		.leave_fabric = leave_fabric,
		.place_descriptor = place_descriptor,
		.forget_descriptor = forget_descriptor,
		.tell = tell,
		.tell_loss = tell_loss,
	};

	bbio_set_hooks(&hooks);
}

/* libfabric cannot be told a new number, so its connections are closed, each once no call is using it. */
int
hidden_close_fabric_descriptor(struct process *process, int fd)
{
	for (int attempt = 0; attempt < GIVE_WAY_ATTEMPTS && enter_fabric(); attempt++) {
		bbio_close_idle_queues(process->client);
		leave_fabric();
		if (descriptors_holder(process, fd) != HELD_BY_FABRIC) {
			return 0;
		}
		raw(SYS_nanosleep, &(struct timespec){.tv_nsec = BB_NS_PER_MS}, NULL);
	}
	return -EBUSY;
}
