/*
 * What the preload needs of the client core beyond bbio.h: a client that follows its process through fork,
 * exec and changes of identity, and that can be called where libfabric cannot.
 *
 * A client's lease is its control socket. Open files and locks last as long as the lease. Outside the fabric
 * the core makes its system calls directly, and takes no lock of libc's and nothing from malloc; the one
 * exception is getaddrinfo, once, for a server that is given by name.
 */
#pragma once

#include "bbio.h"

struct bbio_hooks {
	/*
	 * Asked before a synchronous call goes into the fabric, which uses dlopen, malloc and libc's system
	 * calls. False sends the call over the control socket. After true, `leave_fabric` follows.
	 */
	bool (*enter_fabric)(void);
	void (*leave_fabric)(void);
	/* Given each new control socket; may move it out of the program's way. Returns its number. */
	int (*place_descriptor)(int fd);
	/* Told just before the core closes a descriptor that was placed. */
	void (*forget_descriptor)(int fd);
	/* Given a line for the user: why the target cannot be reached, or what it has to tell the job. */
	void (*tell)(const char *line);
};

/* For every client of the process. `hooks` is kept, and any of its members may be NULL. */
void bbio_set_hooks(const struct bbio_hooks *hooks);

/* A lease in transit. A plain value, which may cross exec if `fd` does. `fd` is -1 if there is none. */
struct bbio_lease {
	int fd;
	uint64_t words[160];
};

/*
 * For a child, before fork or in a vfork child before exec: makes a second lease that holds the same open
 * files, but none of the process's own locks. Its socket is close-on-exec, and was not given to the hooks. It
 * changes nothing in `client`. A client that is not connected gives no lease.
 */
int bbio_lease_clone(struct bbio *client, struct bbio_lease *lease);

/*
 * Before exec: waits until the control socket is quiet, keeps it so, and describes the client's own lease.
 * If exec fails, call bbio_lease_resume().
 */
void bbio_lease_suspend(struct bbio *client, struct bbio_lease *lease);
void bbio_lease_resume(struct bbio *client);

/*
 * In a forked child, or after exec on a new client: the client takes `lease` for its own. It forgets its old
 * socket and its fabric connections without touching them; the caller closes their descriptors.
 */
void bbio_lease_adopt(struct bbio *client, const struct bbio_lease *lease);

/* After exec: the adopted lease holds `file`, which is to stay open through a restart of the target. */
void bbio_lease_note_file(struct bbio *client, const struct bbio_file *file);

/* The control socket has been duplicated to `fd`, because the program wants its number. */
void bbio_lease_move(struct bbio *client, int fd);

/* Closes the fabric connections that no call is using, and with them their descriptors. Enters the fabric. */
void bbio_close_idle_queues(struct bbio *client);

/* The process's user or groups have changed. The target is told before the next call. */
void bbio_identity_changed(struct bbio *client);

/* For a file that the program has no descriptor for, such as one that only a map kept open. */
int bbio_close_keeping_locks(struct bbio *client, const struct bbio_file *file);
