/* Takes a process's state through fork, vfork and changes of identity to its exit. */
#include <string.h>
#include <sys/mman.h>

#include "calls.h"
#include "core/process.h"
#include "preload/hook/thread.h"
#include "preload/map/image.h"
#include "preload/map/mappings.h"
#include "preload/process/hidden.h"

static const struct bbio_sessions NO_SESSIONS;

/* ---- fork ---- */

/* The calls that other threads were making will never drop their references. */
static void
recount_references(struct process *process)
{
	struct descriptor_table *table = &process->descriptors;
	struct open_file *file;

	LIST_FOREACH(file, &table->files, link) {
		file->references = 0;
	}
	for (unsigned fd = 0; fd < table->capacity; fd++) {
		if (table->entries[fd].file) {
			table->entries[fd].file->references++;
		}
	}
	images_after_fork_in_child();
}

static void
become_child(struct process *process, struct bbio_sessions *sessions)
{
	process->pid = (pid_t)raw(SYS_getpid);
	process->mutex.state = MUTEX_FREE;
	if (hidden_fabric_is_busy()) {
		hidden_forbid_fabric();
	}
	hidden_close_inherited(process);
	if (!process_is_vfork_child(process)) {
		recount_references(process);
	}
	if (process->client) {
		process_adopt_sessions(process, sessions);
	}
}

/* The kernel clears this page in a child, which spares each call a getpid. Before Linux 4.14 it cannot. */
static struct {
	_Alignas(PAGE_BYTES) _Atomic enum {
		UNCHECKED,
		SAME_PROCESS,
		NEVER_CLEARED
	} state;
} fork_detector;

void
fork_notice(struct process *process)
{
	bool can_detect = !process_is_vfork_child(process);
	struct bbio_sessions sessions;

	if (!process->used || (can_detect && fork_detector.state == SAME_PROCESS)) {
		return;
	}
	if (process->pid != raw(SYS_getpid)) {
		sessions.count = 0;
		/* The C library has not reset its locks either. */
		hidden_forbid_fabric();
		become_child(process, &sessions);
	}
	if (can_detect && fork_detector.state == UNCHECKED) {
		fork_detector.state =
			raw(SYS_madvise, &fork_detector, sizeof(fork_detector), MADV_WIPEONFORK) == 0
				? SAME_PROCESS
				: NEVER_CLEARED;
	}
}

long
serve_fork(struct call *call)
{
	struct process *process = call->process;
	struct bbio_sessions sessions;
	long pid;

	process_clone_sessions(process, process, &sessions);
	process_lock(process);
	images_before_fork();
	pid = call_kernel(call->trap);
	if (pid == 0) {
		become_child(process, &sessions);
		return 0;
	}
	for (unsigned i = 0; i < sessions.count; i++) {
		raw(SYS_close, sessions.each[i].fd);
	}
	process_unlock(process);
	return pid;
}

/* ---- vfork ---- */

long
vfork_set_up(struct call *call)
{
	struct bbio_file cwd;

	descriptors_copy(call->process, &main_process);
	if (process_cwd(&main_process, &cwd)) {
		process_set_cwd(call->process, &cwd);
	}
	return 0;
}

/* In the parent, which must not close what were the child's descriptors. */
long
vfork_clean_up(struct call *call)
{
	struct process *child = &this_thread.vfork_child;

	(void)call;
	if (child->client) {
		bbio_sessions_adopt(child->client, &NO_SESSIONS);
		bbio_destroy(child->client);
	}
	arena_destroy(&child->arena);
	memset(child, 0, sizeof(*child));
	return 0;
}

/* ---- The rest of its life ---- */

long
serve_identity(struct call *call)
{
	bbio_identity_changed(call->process->client);
	return call->kernel_result;
}

/* The target frees a dead process's locks by itself, but the parent might learn of the exit before it. */
static void
close_all_files(struct process *process)
{
	for (int fd = 0; fd < (int)process->descriptors.capacity; fd++) {
		struct open_file *file;

		if (descriptors_holder(process, fd) == HELD_BY_PROGRAM) {
			process_lock(process);
			file = descriptors_set(process, fd, HELD_BY_NOBODY, NULL);
			process_unlock(process);
			file_put_descriptor(process, file);
		}
	}
}

long
serve_exit(struct call *call)
{
	call->fabric_allowed = false;
	if (!process_is_vfork_child(call->process)) {
		mappings_end(call);
		if (call->process->has_locked) {
			close_all_files(call->process);
		}
	}
	return CALL_PASS;
}
