#include "sim/cluster/machine/process.h"

#include <arpa/inet.h>
#include <assert.h>
#include <stdio.h>

#include "sim/cluster/machine/chance.h"
#include "sim/cluster/machine/trace.h"

#define FIRST_HOST 0xc0000201 /* 192.0.2.1, which is reserved for documentation */
#define FIRST_PORT 32768
#define FIRST_FD 3
#define MILLION 1000000

struct process *g_process;

static struct node nodes[NODES_MAX];
static unsigned node_count;
static int last_pid;

struct node *
node_create(const char *name, int64_t drift_ppm)
{
	assert(node_count < NODES_MAX);

	struct node *node = &nodes[node_count];

	snprintf(node->name, sizeof(node->name), "%s", name);
	node->index = node_count++;
	node->drift_ppm = drift_ppm;
	node->monotonic_ns = chance_of_any_scale(SECONDS(10), SECONDS(1000000));
	node->realtime_ns = SECONDS(1800000000) + chance_below(SECONDS(2));
	node->next_port = FIRST_PORT;
	return node;
}

uint64_t
node_clock_ns(const struct node *node, clockid_t clock)
{
	uint64_t start_ns = clock == CLOCK_REALTIME ? node->realtime_ns : node->monotonic_ns;

	return start_ns + g_now_ns + (int64_t)g_now_ns * node->drift_ppm / MILLION;
}

uint64_t
node_true_ns(const struct node *node, uint64_t clock_ns)
{
	uint64_t now_ns = node_clock_ns(node, CLOCK_MONOTONIC);
	uint64_t left_ns = bb_min(clock_ns - bb_min(clock_ns, now_ns), SECONDS(3600));

	/* Rounded up, or a sleeper would wake just before its timer is due. */
	return g_now_ns + left_ns * MILLION / (MILLION + node->drift_ppm) + 2;
}

union bb_address
node_address(const struct node *node, uint16_t port)
{
	union bb_address address = {.v6 = {0}};

	address.v4.sin_family = AF_INET;
	address.v4.sin_port = htons(port);
	address.v4.sin_addr.s_addr = htonl(FIRST_HOST + node->index);
	return address;
}

struct node *
node_at(const union bb_address *address)
{
	uint32_t index = ntohl(address->v4.sin_addr.s_addr) - FIRST_HOST;

	return address->any.sa_family == AF_INET && index < node_count ? &nodes[index] : NULL;
}

struct process *
process_create(struct node *node, const char *name)
{
	struct process *process = sim_alloc(sizeof(*process));

	snprintf(process->name, sizeof(process->name), "%s", name);
	process->node = node;
	process->pid = ++last_pid;
	return process;
}

void
process_end(struct process *process)
{
	process->has_ended = true;
	for (int fd = FIRST_FD; fd < DESCRIPTORS_MAX; fd++) {
		process_close_fd(process, fd);
	}
}

int
process_add_fd(struct process *process, struct descriptor *descriptor)
{
	for (int fd = FIRST_FD; fd < DESCRIPTORS_MAX; fd++) {
		if (process->descriptors[fd] == NULL) {
			process->descriptors[fd] = descriptor;
			return fd;
		}
	}
	sim_fail("%s leaks descriptors: it has %d", process->name, DESCRIPTORS_MAX);
}

struct descriptor *
process_get_fd(struct process *process, int fd)
{
	return fd >= 0 && fd < DESCRIPTORS_MAX ? process->descriptors[fd] : NULL;
}

int
process_close_fd(struct process *process, int fd)
{
	struct descriptor *descriptor = process_get_fd(process, fd);

	if (descriptor == NULL) {
		return -EBADF;
	}
	process->descriptors[fd] = NULL;
	descriptor->waiter = NULL;
	descriptor->close(descriptor);
	return 0;
}
