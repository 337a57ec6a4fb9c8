/*
 * What the preload needs of the client core beyond bbio.h: a client that follows its process through fork,
 * exec and changes of identity, and that can be called where libfabric cannot.
 *
 * A client's session with a target lasts as long as its control socket. Open files and locks last as long as
 * the process, which targets know by its key, and whose life they can tell by its listener. Outside the
 * fabric the core makes its system calls directly, and takes no lock of libc's and nothing from malloc; the
 * one exception is getaddrinfo, once, for a server that is given by name.
 */
#pragma once

#include "bbio.h"
#include "core/hooks.h"
#include "core/session/members.h"

/* On further targets, a child's open files stay usable, but are not held for it until it next uses them. */
#define BBIO_SESSIONS_MAX 32
#define BBIO_SOCKETS_MAX (BBIO_SESSIONS_MAX + 1)

/* Sessions in transit, with their process's listener. A plain value, which crosses exec with the sockets. */
struct bbio_sessions {
	unsigned count;
	uint32_t servers_hash; /* this and the rest mean nothing if `count` is 0 */
	struct servers servers;
	uint64_t key;
	struct {
		int fd;
		bool is_listener;
		uint64_t words[48];
	} each[BBIO_SOCKETS_MAX];
};

/*
 * For a child, before fork or in a vfork child before exec: makes second sessions that hold the same open
 * files, but none of the process's own locks. Their sockets are close-on-exec, and were not given to the
 * hooks. It changes none of `client`'s sessions. It waits for a target that has open files, as a call does.
 */
void bbio_sessions_clone(struct bbio *client, struct bbio_sessions *sessions);

/*
 * Before exec: replaces each session that the process took under other ids than it now has, or else closes
 * it. Otherwise root's process that became a user would leave root's session to that user's program.
 */
void bbio_sessions_update(struct bbio *client);

/*
 * Before exec: describes the sessions that hold the client's files, once their sockets are quiet, and keeps
 * them so. If exec fails, call bbio_sessions_resume().
 */
void bbio_sessions_suspend(struct bbio *client, struct bbio_sessions *sessions);
void bbio_sessions_resume(struct bbio *client, const struct bbio_sessions *sessions);

/*
 * In a forked child, or after exec on a new client: the client takes `sessions` for its own. It forgets its
 * old sockets and its fabric connections without touching them; the caller closes their descriptors.
 */
void bbio_sessions_adopt(struct bbio *client, const struct bbio_sessions *sessions);

/* After exec: an adopted session holds `file`, which is to stay open through a restart of its target. */
void bbio_session_note_file(struct bbio *client, const struct bbio_file *file, uint64_t locks);

/* The process has been sent `file` by another. From now on it too keeps the file, and its locks, alive. */
void bbio_receive_file(struct bbio *client, const struct bbio_file *file);

/* Before exec: the `locks` for that call, by which the new program is told if they get lost. */
uint64_t bbio_session_locks_of(struct bbio *client, const struct bbio_file *file);

/* A control socket, or the listener, has been duplicated to `moved`, because the program wants its number. */
void bbio_session_move(struct bbio *client, int fd, int moved);

/* Closes the fabric connections that no call is using, and with them their descriptors. Enters the fabric. */
void bbio_close_idle_queues(struct bbio *client);

/* The process's user or groups have changed. The target is told before the next call. */
void bbio_identity_changed(struct bbio *client);

/* For a file that the program has no descriptor for, such as one that only a map kept open. */
int bbio_close_keeping_locks(struct bbio *client, const struct bbio_file *file);
