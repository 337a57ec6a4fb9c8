/* What the kinds of fault have in common. Each kind is a row in faults.c's list. */
#pragma once

#include "sim/cluster/site/site.h"
#include "sim/cluster/workload/client.h"

struct fault {
	const struct fault_kind *kind; /* NULL if the slot is free */
	struct incident *incident;     /* NULL until it has struck */
	struct event event;	       /* when it strikes, and then when it ends, which `begin` may put off */

	/*
	 * It strikes when so many more calls have begun, or with `aims_at_reply`, as the next reply then *
	 * leaves.
	 */
	unsigned calls_left;
	bool aims_at_reply;
	unsigned commands_left; /* or when the drives have been given so many more */

	/* Its victims, if the moment has chosen them. */
	struct host *aimed_host;
	struct node *aimed_node;

	/* Its kind's own. */
	struct host *host;
	struct disk *disk;
	struct process *process;
	unsigned start_count;
	uint32_t from_nodes;
	uint32_t to_nodes;
	bool is_one_way;
};

struct fault_kind {
	const char *name;
	unsigned weight;
	enum incident_kind incident;	    /* what it excuses */
	bool (*begin)(struct fault *fault); /* false if it finds nothing to strike */
	bool (*end)(struct fault *fault);   /* false to be called again soon; NULL if it is over at once */
};

/* ---- victims.c ---- */

/*
 * Sets `host`. False if that target is down, or has another fault of its own. One that is starting will do.
 */
bool fault_pick_host(struct fault *fault);
void fault_release_host(struct fault *fault);

struct client *fault_pick_client(const struct fault *fault);
struct node *fault_pick_node(const struct fault *fault);

/* ---- The kinds, in the files of these names ---- */

/* targets.c */
extern const struct fault_kind fault_kill_target, fault_cut_power, fault_stop_target, fault_pause_target,
	fault_drain_target;

/* Kills the fault's target in the middle of another fault. */
void fault_crash_host(struct fault *fault);

/* As a kind's `end`: starts the fault's target if it is down, and waits until it is ready. */
bool fault_restart_host(struct fault *fault);

/* drives.c */
extern const struct fault_kind fault_stall_drive, fault_hang_drive, fault_fail_drive;

/* network.c */
extern const struct fault_kind fault_partition, fault_break_connections, fault_take_etcd_away;

/* clients.c */
extern const struct fault_kind fault_pause_client, fault_kill_client;
