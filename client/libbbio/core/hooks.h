/* How the core calls back into the program that it is part of, which is usually the preload. */
#pragma once

#include <stdbool.h>

struct bbio_hooks {
	/*
	 * Asked before a synchronous call goes into the fabric, which uses dlopen, malloc and libc's system
	 * calls. False sends the call over the control socket. After true, `leave_fabric` follows.
	 */
	bool (*enter_fabric)(void);
	void (*leave_fabric)(void);
	/* May move a new control socket, or the listener, out of the program's way. Returns its number. */
	int (*place_descriptor)(int fd);
	/* Told just before the core closes a descriptor that was placed. */
	void (*forget_descriptor)(int fd);
	/* Given a line for the user: why the target cannot be reached, or what it has to tell the job. */
	void (*tell)(const char *line);
	/* The same for a lock that has been lost, which the line about the outage before it must not hide. */
	void (*tell_loss)(const char *line);
};

/* For every client of the process. `hooks` is kept, and any of its members may be NULL. */
void bbio_set_hooks(const struct bbio_hooks *hooks);

/* ---- For the core ---- */

extern const struct bbio_hooks *bbio_hooks;

/* Shows a new descriptor to the hooks, and returns the number that it has afterwards. */
int hooks_place_descriptor(int fd);

/* Tells the hooks, and closes it. Does nothing for a negative one. */
void hooks_close_descriptor(int fd);
