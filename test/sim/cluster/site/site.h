/* The cluster's targets: each has a node and drives, which outlast the processes that run it. */
#pragma once

#include "sim/cluster/machine/disk.h"

#define HOSTS_MAX 4
#define HOST_DISKS_MAX 2
#define CONTROL_PORT 7420

struct daemon;

struct host {
	struct node *node;
	unsigned reactor_count;
	struct disk disks[HOST_DISKS_MAX];
	unsigned disk_count;

	struct daemon *running; /* NULL while it is down */
	bool was_drained;	/* the operator has asked for that */
	bool has_left;		/* it has been drained, and refuses to start */
};

extern struct site {
	struct host hosts[HOSTS_MAX];
	unsigned host_count;
	enum {
		SITE_ALONE, /* one target, with no --cluster */
		SITE_FILE,
		SITE_ETCD,
	} source;
	uint64_t drive_timeout_ns;
	uint64_t scrub_interval_ns; /* 0 for never */
} g_site;

#define EACH_HOST(name) \
	for (struct host * (name) = g_site.hosts; (name) < g_site.hosts + g_site.host_count; (name)++)

/* ---- host.c: what an operator, or bad luck, does to a target ---- */

struct host *host_on(const struct node *node);

/* Starts a process, which serves a little later. */
void host_start(struct host *host);
bool host_is_ready(const struct host *host);

/* NULL while it is down. */
struct process *host_process(const struct host *host);

/*
 * As SIGKILL. With `cuts_power`, the node stays off until the next start, and the drives lose their caches.
 */
void host_kill(struct host *host, bool cuts_power);

/* As SIGTERM: it is down a little later. */
void host_stop(struct host *host);

/* As `bbctl drain --no-wait`. The target may refuse. */
void host_drain(struct host *host);

/* ---- audit.c: looking inside ---- */

uint64_t host_free_bytes(const struct host *host);

/* On all the targets that have not left the cluster. */
unsigned site_open_file_count(void);

/* Mounts what is on the drives now, read-only, which audits the store. Fails the run if it is refused. */
void host_audit(struct host *host);

/* For when all files are gone and all clients have ended: what the target still holds, or NULL. */
const char *host_find_leak(const struct host *host);
