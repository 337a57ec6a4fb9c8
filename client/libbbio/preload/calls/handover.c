#include "handover.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "core/process.h"
#include "preload/hook/mask.h"
#include "preload/hook/thread.h"
#include "preload/map/mappings.h"
#include "preload/process/hidden.h"

/* With the version, because what follows exec may be another build of the library. */
#define NOTE_NAME "bbio-lease-" BB_VERSION

struct noted_file {
	struct bbio_file file;
	uint64_t locks;
};

/* Followed by a struct noted_file for each open file. */
struct note {
	pid_t pid;
	bool has_locked;
	uint64_t socket_inos[BBIO_SOCKETS_MAX];
	struct bbio_sessions sessions;
};

static uint64_t
inode_of(int fd)
{
	struct stat st = {0};

	return raw(SYS_fstat, fd, &st) == 0 ? st.st_ino : 0;
}

static void
set_socket_flags(const struct bbio_sessions *sessions, int flags)
{
	for (unsigned i = 0; i < sessions->count; i++) {
		raw(SYS_fcntl, sessions->each[i].fd, F_SETFD, flags);
	}
}

/* ---- Before exec ---- */

static bool
has_surviving_descriptor(const struct process *process)
{
	for (int fd = 0; fd < (int)process->descriptors.capacity; fd++) {
		if (descriptors_holder(process, fd) == HELD_BY_PROGRAM && raw(SYS_fcntl, fd, F_GETFD) == 0) {
			return true;
		}
	}
	return false;
}

/*
 * Returns the note's descriptor. The note has no capabilities, since the next program may be another user's,
 * who must not use the files that are closed on exec. The other files' capabilities are in their descriptors.
 */
static int
write_note(struct process *process, const struct note *note)
{
	int created = (int)raw(SYS_memfd_create, NOTE_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	int fd = created < 0 ? created : hidden_duplicate(created);
	const struct open_file *file;

	raw(SYS_close, created);
	if (fd < 0) {
		return fd;
	}
	raw(SYS_write, fd, note, sizeof(*note));
	process_lock(process);
	LIST_FOREACH(file, &process->descriptors.files, link) {
		struct noted_file noted = {file->is.file,
					   bbio_session_locks_of(main_process.client, &file->is.file)};

		noted.file.ticket = 0;
		raw(SYS_write, fd, &noted, sizeof(noted));
	}
	process_unlock(process);
	placeholder_seal(fd);
	raw(SYS_fcntl, fd, F_SETFD, 0);
	return fd;
}

long
handover_exec(struct call *call, const struct trap *exec)
{
	struct process *process = call->process;
	struct note note = {.pid = process->pid,
			    .has_locked = process->has_locked || main_process.has_locked};
	int note_fd = -1;
	long result;

	call->fabric_allowed = false;
	mappings_write_back(call);
	if (!has_surviving_descriptor(process) || process_need_client(process) != 0) {
		return call_outside(call, exec);
	}
	bbio_sessions_update(process->client);
	bbio_sessions_suspend(process->client, &note.sessions);
	for (unsigned i = 0; i < note.sessions.count; i++) {
		note.socket_inos[i] = inode_of(note.sessions.each[i].fd);
	}
	if (note.sessions.count > 0) {
		note_fd = write_note(process, &note);
	}
	if (note_fd >= 0) {
		set_socket_flags(&note.sessions, 0);
	}
	this_thread.suspended = process_is_vfork_child(process) ? NULL : &note.sessions;
	result = call_outside(call, exec);
	this_thread.suspended = NULL;
	if (note_fd >= 0) {
		set_socket_flags(&note.sessions, FD_CLOEXEC);
		raw(SYS_close, note_fd);
	}
	bbio_sessions_resume(process->client, &note.sessions);
	return result;
}

struct bbio_sessions *
handover_pause(void)
{
	struct bbio_sessions *sessions = this_thread.suspended;

	if (sessions != NULL) {
		uint64_t mask = mask_hold();

		this_thread.suspended = NULL;
		bbio_sessions_resume(main_process.client, sessions);
		mask_release(mask);
	}
	return sessions;
}

void
handover_go_on(struct bbio_sessions *sessions)
{
	if (sessions != NULL) {
		uint64_t mask = mask_hold();

		bbio_sessions_suspend(main_process.client, sessions);
		this_thread.suspended = sessions;
		mask_release(mask);
	}
}

/* ---- After exec ---- */

/* Returns false to go on. `link` is the descriptor's in /proc. */
typedef bool visitor_fn(struct process *process, int fd, const char *link);

static bool
visit_sealed_descriptors(struct process *process, visitor_fn *visit)
{
	long directory = raw(SYS_open, "/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	char entries[2048] __attribute__((aligned(8))) = {0};
	char link[PLACEHOLDER_LINK_MAX];
	bool stopped = false;
	long size;

	while (!stopped && (size = raw(SYS_getdents64, directory, entries, sizeof(entries))) > 0) {
		for (long at = 0; at < size && !stopped; at += ((struct dirent64 *)&entries[at])->d_reclen) {
			const char *name = ((struct dirent64 *)&entries[at])->d_name;
			int fd = (int)strtol(name, NULL, 10);

			stopped =
				name[0] != '.' && placeholder_read_link(fd, link) && visit(process, fd, link);
		}
	}
	raw(SYS_close, directory);
	return stopped;
}

static bool
is_ours(struct process *process, int fd, const char *link)
{
	(void)process;
	(void)fd;
	return strstr(link, "memfd:bbio-") != NULL;
}

static bool
find_cwd(struct placeholder *placeholder)
{
	char link[2 * PLACEHOLDER_LINK_MAX] = {0};

	return raw(SYS_getcwd, link, sizeof(link)) == -ENOENT &&
	       raw(SYS_readlink, "/proc/self/cwd", link, sizeof(link) - 1) > 0 &&
	       placeholder_parse(link, placeholder);
}

bool
handover_is_waiting(void)
{
	struct placeholder placeholder;

	return find_cwd(&placeholder) || visit_sealed_descriptors(NULL, is_ours);
}

static bool
take_placeholder(struct process *process, int fd, const char *link)
{
	struct placeholder placeholder;

	if (placeholder_parse(link, &placeholder)) {
		descriptors_add(process, fd, &placeholder, true);
	}
	return false;
}

/* NULL if the file, which the note names without its capability, was closed on exec. */
static const struct open_file *
find_kept(const struct process *process, const struct bbio_file *noted)
{
	const struct open_file *file;

	LIST_FOREACH(file, &process->descriptors.files, link) {
		if (file->is.file.ino == noted->ino && file->is.file.handle == noted->handle) {
			break;
		}
	}
	return file;
}

static void
adopt_sessions(struct process *process, int note_fd, const struct note *note)
{
	struct noted_file file = {0};

	set_socket_flags(&note->sessions, FD_CLOEXEC);
	bbio_sessions_adopt(process->client, &note->sessions);
	process->has_locked = note->has_locked;
	/* All before the first close, which may find the target restarted. */
	for (off_t at = sizeof(*note); raw(SYS_pread64, note_fd, &file, sizeof(file), at) == sizeof(file);
	     at += sizeof(file)) {
		const struct open_file *kept = find_kept(process, &file.file);

		bbio_session_note_file(process->client, kept ? &kept->is.file : &file.file, file.locks);
	}
	for (off_t at = sizeof(*note); raw(SYS_pread64, note_fd, &file, sizeof(file), at) == sizeof(file);
	     at += sizeof(file)) {
		if (!find_kept(process, &file.file)) {
			bbio_close(process->client, &file.file);
		}
	}
}

static void
keep_surviving_sessions(struct note *note)
{
	unsigned count = bb_min(note->sessions.count, BBIO_SOCKETS_MAX);

	note->sessions.count = 0;
	for (unsigned i = 0; i < count; i++) {
		if (inode_of(note->sessions.each[i].fd) == note->socket_inos[i]) {
			note->sessions.each[note->sessions.count++] = note->sessions.each[i];
		}
	}
}

/* A program without the preload may have come between, and have given the same socket to several children. */
static bool
take_note(struct process *process, int fd, const char *link)
{
	struct note note = {0};

	if (!strstr(link, "memfd:" NOTE_NAME " ") ||
	    raw(SYS_pread64, fd, &note, sizeof(note), 0) != sizeof(note)) {
		return false;
	}
	keep_surviving_sessions(&note);

	bool own =
		note.sessions.count > 0 && note.pid == raw(SYS_getpid) && process_need_client(process) == 0;

	for (unsigned i = 0; i < note.sessions.count; i++) {
		hidden_mark(process, note.sessions.each[i].fd, own ? HELD_BY_CLIENT : HELD_FOR_ANCESTOR);
	}
	if (own) {
		adopt_sessions(process, fd, &note);
	}
	raw(SYS_close, fd);
	return false;
}

long
handover_serve_arrival(struct call *call)
{
	struct placeholder cwd;

	call->fabric_allowed = false;
	if (find_cwd(&cwd)) {
		process_set_cwd(call->process, &cwd.file);
	}
	visit_sealed_descriptors(call->process, take_placeholder);
	visit_sealed_descriptors(call->process, take_note);
	return 0;
}
