/* The listening half of fabric/fabric.h. It never waits: a knock wakes the loop that last asked for one. */
#include "sim/cluster/machine/fabric_listener.h"

#include <stdlib.h>
#include <string.h>

#include "sim/cluster/machine/loop.h"
#include "sim/cluster/machine/trace.h"

struct fabric_knock {
	struct descriptor descriptor; /* so that it is rejected if its process dies */
	struct process *process;
	int fd;
	struct endpoint *endpoint; /* NULL once it has been taken or reset */
	char greeting[FABRIC_GREETING_MAX];
	STAILQ_ENTRY(fabric_knock) link;
};

struct fabric_listener {
	struct descriptor descriptor;
	struct process *process;
	int fd;
	struct service service;
	STAILQ_HEAD(, fabric_knock) knocks;
};

const char *const fabric_endpoint_names[] = {"msg", "rdm", "any", NULL};

/* ---- Knocks ---- */

static void
close_knock(struct descriptor *descriptor)
{
	struct fabric_knock *knock = BB_CONTAINER_OF(descriptor, struct fabric_knock, descriptor);

	if (knock->endpoint != NULL) {
		endpoint_close(knock->endpoint, PACKET_RESET);
	}
	free(knock);
}

static void
on_reset(struct endpoint *endpoint, struct packet *packet)
{
	((struct fabric_knock *)endpoint->owner)->endpoint = NULL;
	endpoint_vanish(endpoint);
	free(packet);
}

static void
on_called(struct service *service, struct endpoint *endpoint, struct packet *open)
{
	struct fabric_listener *listener = BB_CONTAINER_OF(service, struct fabric_listener, service);
	struct fabric_knock *knock = sim_alloc(sizeof(*knock));

	knock->descriptor.close = close_knock;
	knock->process = listener->process;
	knock->fd = process_add_fd(listener->process, &knock->descriptor);
	knock->endpoint = endpoint;
	memcpy(knock->greeting, open->bytes, open->size);
	free(open);
	endpoint->arrived = on_reset;
	endpoint->owner = knock;
	STAILQ_INSERT_TAIL(&listener->knocks, knock, link);
	loop_wake(listener->descriptor.waiter);
}

void
fabric_reject(struct fabric_knock *knock)
{
	process_close_fd(knock->process, knock->fd);
}

struct endpoint *
knock_take(struct fabric_knock *knock)
{
	struct endpoint *endpoint = knock->endpoint;

	knock->endpoint = NULL;
	process_close_fd(knock->process, knock->fd);
	return endpoint;
}

/* ---- Listeners ---- */

static void
close_listener(struct descriptor *descriptor)
{
	service_stop(&BB_CONTAINER_OF(descriptor, struct fabric_listener, descriptor)->service);
}

int
fabric_listen(const union bb_address *host, const char *choice, enum fabric_endpoint endpoint,
	      struct fabric_listener **result, struct bb_error *error)
{
	struct fabric_listener *listener = sim_alloc(sizeof(*listener));
	struct node *node = node_at(host);

	(void)choice, (void)endpoint, (void)error;
	listener->descriptor.close = close_listener;
	listener->process = g_process;
	listener->fd = process_add_fd(g_process, &listener->descriptor);
	listener->service = (struct service){.node = node, .port = node->next_port++, .called = on_called};
	STAILQ_INIT(&listener->knocks);
	service_start(&listener->service);
	*result = listener;
	return 0;
}

void
fabric_listener_close(struct fabric_listener *listener)
{
	process_close_fd(listener->process, listener->fd);
}

const char *
fabric_listener_name(const struct fabric_listener *listener)
{
	(void)listener;
	return "sim:sim";
}

enum fabric_endpoint
fabric_listener_endpoint(const struct fabric_listener *listener)
{
	(void)listener;
	return FABRIC_MSG;
}

void
fabric_listener_address(const struct fabric_listener *listener, const union bb_address *reached,
			struct fabric_address *address)
{
	union bb_address own = node_address(listener->service.node, listener->service.port);

	(void)reached;
	*address = (struct fabric_address){.provider = "sim", .length = sizeof(own)};
	memcpy(address->bytes, &own, sizeof(own));
}

struct fabric_knock *
fabric_listener_next(struct fabric_listener *listener, int timeout_ms, void *greeting, size_t greeting_bytes)
{
	listener->descriptor.waiter = g_loop;
	assert(timeout_ms == 0);

	struct fabric_knock *knock = STAILQ_FIRST(&listener->knocks);

	if (knock != NULL) {
		STAILQ_REMOVE_HEAD(&listener->knocks, link);
		memcpy(greeting, knock->greeting, greeting_bytes);
	}
	return knock;
}
