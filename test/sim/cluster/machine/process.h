/* Nodes, with their clocks, and the processes on them, with their descriptors. */
#pragma once

#include <time.h>

#include "sim/cluster/machine/schedule.h"
#include "util/address.h"

#define NODES_MAX 16
#define DESCRIPTORS_MAX 1024

struct loop;

struct node {
	char name[8];
	unsigned index;
	bool is_off;
	int64_t drift_ppm;     /* how much faster than true time its clocks run */
	uint64_t monotonic_ns; /* its clocks at the true time 0 */
	uint64_t realtime_ns;
	uint16_t next_port;
};

/* Something that a process can wait for, and that is closed when the process ends. */
struct descriptor {
	uint32_t (*poll)(struct descriptor *descriptor); /* as poll(2)'s revents */
	void (*close)(struct descriptor *descriptor);
	struct loop *waiter; /* is woken when the answer of `poll` may have changed; may be NULL */
};

struct process {
	char name[8];
	struct node *node;
	int pid;
	bool is_paused;
	bool has_ended;
	LIST_HEAD(, loop) loops;
	struct descriptor *descriptors[DESCRIPTORS_MAX];
};

/* The one whose code is running, or NULL for the simulator's own. */
extern struct process *g_process;

struct node *node_create(const char *name, int64_t drift_ppm);
uint64_t node_clock_ns(const struct node *node, clockid_t clock);

/* The true time at which the node's CLOCK_MONOTONIC has reached `clock_ns`. */
uint64_t node_true_ns(const struct node *node, uint64_t clock_ns);

union bb_address node_address(const struct node *node, uint16_t port);

/* NULL if no node has that address. */
struct node *node_at(const union bb_address *address);

struct process *process_create(struct node *node, const char *name);

/*
 * None of its code runs again, and its descriptors are closed. Its memory stays, as nothing else points to *
 * it.
 */
void process_end(struct process *process);

/* Returns the lowest number that is free. */
int process_add_fd(struct process *process, struct descriptor *descriptor);

/* NULL if it is not open. */
struct descriptor *process_get_fd(struct process *process, int fd);

int process_close_fd(struct process *process, int fd);
