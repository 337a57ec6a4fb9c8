/* A process's state, from its first use through fork, vfork and changes of identity to its exit. */
#include "process.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include "core/process.h"
#include "hidden.h"
#include "preload/calls/calls.h"
#include "preload/hook/thread.h"
#include "preload/map/image.h"
#include "preload/map/mappings.h"

struct process main_process;

static const struct bbio_sessions NO_SESSIONS;

void
process_lock(struct process *process)
{
	if (!process->used) {
		process->pid = (pid_t)raw(SYS_getpid);
		process->used = true;
	}
	mutex_lock(&process->mutex);
}

void
process_unlock(struct process *process)
{
	mutex_unlock(&process->mutex);
}

static void
tell_once(_Atomic bool *told, const char *line)
{
	const struct iovec parts[] = {{"libbbio: ", 9}, {(void *)line, strlen(line)}, {"\n", 1}};

	if (!atomic_exchange(told, true)) {
		raw(SYS_writev, STDERR_FILENO, parts, BB_COUNT_OF(parts));
	}
}

void
process_tell(const char *line)
{
	static _Atomic bool told;

	tell_once(&told, line);
}

void
process_tell_loss(const char *line)
{
	static _Atomic bool told;

	tell_once(&told, line);
}

static void
adopt(struct process *process, struct bbio_sessions *sessions)
{
	for (unsigned i = 0; i < sessions->count; i++) {
		sessions->each[i].fd = hidden_place(process, sessions->each[i].fd, HELD_BY_CLIENT);
	}
	bbio_sessions_adopt(process->client, sessions);
}

/* Second sessions on the open files, if there are any. Without them the child can still use them by ticket.
 */
static void
clone_sessions(struct process *parent, const struct process *child, struct bbio_sessions *sessions)
{
	sessions->count = 0;
	if (parent->client && !LIST_EMPTY(&child->descriptors.files)) {
		bbio_sessions_clone(parent->client, sessions);
	}
}

int
process_need_client(struct process *process)
{
	struct bbio_sessions sessions;

	if (process->client) {
		return 0;
	}
	if (mount_point.complaint.text[0] != '\0') {
		process_tell(mount_point.complaint.text);
	}
	process_lock(process);
	process->client = process->client ?: bbio_create(&mount_point.options);
	process_unlock(process);
	if (!process->client) {
		return -ENOMEM;
	}
	if (process_is_vfork_child(process)) {
		clone_sessions(&main_process, process, &sessions);
		adopt(process, &sessions);
	}
	return 0;
}

bool
process_cwd(struct process *process, struct bbio_file *cwd)
{
	bool in_mount;

	if (!process->cwd_in_mount) {
		return false;
	}
	process_lock(process);
	in_mount = process->cwd_in_mount;
	*cwd = process->cwd;
	process_unlock(process);
	return in_mount;
}

void
process_set_cwd(struct process *process, const struct bbio_file *cwd)
{
	process_lock(process);
	process->cwd = cwd ? *cwd : (struct bbio_file){0};
	process->cwd_in_mount = cwd != NULL;
	process_unlock(process);
}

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
		adopt(process, sessions);
	}
}

/* The kernel clears this page in a child, which spares each call a getpid. Before Linux 4.14 it cannot. */
static struct {
	_Alignas(PAGE_BYTES) _Atomic enum {
		UNCHECKED,
		SAME_PROCESS,
		NEVER_CLEARED
	} state;
} fork_witness;

void
process_notice_fork(struct process *process)
{
	bool has_witness = !process_is_vfork_child(process);
	struct bbio_sessions sessions;

	if (!process->used || (has_witness && fork_witness.state == SAME_PROCESS)) {
		return;
	}
	if (process->pid != raw(SYS_getpid)) {
		sessions.count = 0;
		/* The C library has not reset its locks either. */
		hidden_forbid_fabric();
		become_child(process, &sessions);
	}
	if (has_witness && fork_witness.state == UNCHECKED) {
		fork_witness.state =
			raw(SYS_madvise, &fork_witness, sizeof(fork_witness), MADV_WIPEONFORK) == 0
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

	clone_sessions(process, process, &sessions);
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
