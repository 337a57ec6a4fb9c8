/* This process's target, and how far it has come in starting or stopping. On the application thread. */
#pragma once

#include "target/target.h"

enum phase {
	CONFIGURING, /* SPDK is loading its configuration */
	STARTING,    /* and, once `ready`, serving */
	STOPPING,    /* SPDK is stopping its other subsystems */
	UNDOING,
};

struct lifecycle {
	enum phase phase;
	bool is_loaded; /* the store has been mounted and read */
	unsigned store_waiters;
	struct condition changed; /* any of those three has */
	bool ready;
	bool has_served;
	bool without_hugepages;
	int status;
};

extern struct lifecycle g_lifecycle;
extern struct target g_target;

/* For a call that needs the store: returns 0, or why there is none. */
int lifecycle_check_store(struct bb_error *error);

/*
 * On a fiber: returns 0 once the store is mounted, or why it will never be. For a configuration that needs
 * the store, the steps of the start are run that far.
 */
int lifecycle_need_store(struct bb_error *error);

void lifecycle_stop(void);

/* Logs why the target cannot go on, and stops it with a failure. */
void lifecycle_fail(int status, const struct bb_error *error);

/* Ends the process with a failure, without stopping SPDK, which would wait for a device that has hung. */
void lifecycle_abort(void);
