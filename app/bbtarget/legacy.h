/* What the libraries still reach for in the application, until each has its own context. */
#pragma once

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lifecycle.h"
#include "options.h"
#include "spdk/queue.h"
#include "spdk/thread.h"
#include "target/target.h"
#include <unistd.h>

#define log_line(...) env_log(g_target.env, __VA_ARGS__)
#define reactor_of_store() store_reactor(g_target.server)

struct cluster_identity {
	uint32_t uid;
	uint32_t gid;
	uint32_t group_count;
	const uint32_t *groups;
	const char *job_id;
	const char *account;
	uint32_t job_size;
	uint64_t timeout_ns;
	const char *targets;
	uint32_t stripe_count;
	uint32_t stripe_bytes;
};

struct bbio;

struct bbio *cluster_client(const struct cluster_identity *who);
void cluster_client_destroy(struct bbio *client);
