/* A client process: the real client core, on a fiber, with the calls that it makes noted in the history. */
#pragma once

#include "bbio.h"
#include "sim/cluster/machine/loop.h"
#include "sim/cluster/model/history.h"

#define CLIENT_FILES 3
#define TRANSFER_MAX_BYTES (256 * BB_KIB)

struct open_file {
	const struct op *opener; /* NULL if the slot is free */
	struct bbio_file file;
	const struct op *lock;
	bool has_lock_in_doubt;
	uint64_t known_size; /* as far as this process has seen */
};

struct client {
	struct caller caller;
	struct process *process;
	struct loop *loop;
	struct bbio *bbio;
	void (*program)(struct client *client); /* NULL unless one is running */
	struct op *op;				/* the call that it is in, or NULL */
	struct open_file files[CLIENT_FILES];
	bool has_names_in_doubt; /* in this round */
	uint64_t buffer[TRANSFER_MAX_BYTES / sizeof(uint64_t)];
};

/* The defaults, with the site's targets as its servers. */
void client_default_options(struct bbio_options *options);

struct client *client_start(struct node *node, const struct bbio_options *options);

/* Runs the program on a new fiber of the client's. */
void client_run(struct client *client, void (*program)(struct client *client));

/* As SIGKILL, or as an exit: either way the kernel closes its sockets. */
void client_kill(struct client *client);

/* A node has one at a time, or NULL. */
struct client *client_on(const struct node *node);

/* ---- calls.c: on the client's fiber ---- */

/*
 * Makes a call, and returns its record. `file` is what it is made on, or what an open fills in; else NULL.
 */
const struct op *client_call(struct client *client, struct op asked, struct open_file *file);

/* Is told as each call begins. */
extern void (*g_call_begun)(void);
