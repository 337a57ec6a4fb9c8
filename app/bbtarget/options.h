/* bbtarget's command line. */
#pragma once

#include "spdk/event.h"

#include "backing/backing.h"
#include "bdev/slow/bdev_slow.h"
#include "cluster/etcd.h"
#include "fabric/fabric.h"
#include "forward/forward.h"
#include "util/address.h"

#define DEVICES_MAX 64

enum idle_mode {
	IDLE_SPIN,
	IDLE_SLEEP,
};

/* By enum idle_mode, ending with NULL. */
extern const char *const idle_mode_names[];

enum auth_mode {
	AUTH_LOCAL,
	AUTH_MUNGE,
	AUTH_NONE,
};

struct options {
	const char *devices[DEVICES_MAX];
	unsigned device_count;
	uint64_t size_bytes;
	bool format;
	uint64_t device_timeout_ns;
	bool slowed;
	struct bdev_slow_speed speed;
	union bb_address listen;
	bool listen_given;
	const char *cluster; /* a file or an etcd:// address; NULL if the target is alone */
	const char *name;
	const char *cluster_key;
	struct etcd_tls etcd_tls;
	const char *fabric;
	enum fabric_endpoint endpoint;
	const char *policy;
	enum idle_mode idle;
	bool auth_given;
	enum auth_mode auth;
	const char *munge_socket;
	bool trust_root;
	uint64_t scrub_interval_ns;
	struct backing *backing; /* NULL without --backing */
	uint32_t stager_uid;	 /* 0 for none */
	struct forward_settings forward;
	bool forward_given;
	const char *accounting;
};

extern struct options g_options;

/* Once the address is settled, which a cluster file may do. */
int options_check_listen(struct bb_error *error);

/* Fills g_options and `spdk`. Exits after --help, or with one line on a bad argument. */
void options_parse(int argc, char **argv, struct spdk_app_opts *spdk);
