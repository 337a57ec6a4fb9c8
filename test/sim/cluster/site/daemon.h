/* One process of a target: the real lib/target, with what app/bbtarget puts round it. */
#pragma once

#include "sim/cluster/site/gate.h"
#include "sim/cluster/site/site.h"
#include "target/target.h"

#define REACTORS_MAX 2

struct daemon {
	struct host *host;
	struct process *process;
	struct target target;
	struct fairshare *fairshare;
	struct fabric_listener *listener;
	struct cluster_seed seeds[HOSTS_MAX];
	struct gate gate;

	struct core {
		struct daemon *daemon;
		struct loop *loop;
		struct reactor reactor;
		bool is_serving;
		struct completion *switched; /* while it starts or stops */
	} cores[REACTORS_MAX];

	struct attached_disk {
		struct drive drive;
		struct disk *disk;
	} disks[HOST_DISKS_MAX];

	bool is_ready;
	struct condition stop_asked;
	struct task stop_signal;
	struct event exit;
};

/* It starts in its first poll. If it stops, or refuses to start, it clears its host's `running`. */
struct daemon *daemon_create(struct host *host);

/* As SIGTERM. */
void daemon_signal(struct daemon *daemon);

/* ---- cores.c: on the first core's fiber, but for the first ---- */

void cores_create(struct daemon *daemon);
void cores_start(struct daemon *daemon);
void cores_stop(struct daemon *daemon);
