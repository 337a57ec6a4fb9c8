#include "sim/cluster/machine/network.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "sim/cluster/machine/chance.h"
#include "sim/cluster/machine/trace.h"

#define BYTES_PER_NS 2
#define RETRANSMIT_NS MILLISECONDS(200)

unsigned g_late_packet_one_in;
void (*g_wiretap)(const struct endpoint *sender, const void *bytes, size_t size);

static unsigned cuts[NODES_MAX][NODES_MAX];
static LIST_HEAD(, service) services;
static LIST_HEAD(, endpoint) open_endpoints;
static unsigned connection_count;

/* ---- Packets ---- */

struct packet *
packet_create(enum packet_kind kind, const void *bytes, size_t size)
{
	struct packet *packet = malloc(sizeof(*packet) + size);

	assert(packet != NULL);
	*packet = (struct packet){.kind = kind, .size = size};
	if (bytes != NULL) {
		memcpy(packet->bytes, bytes, size);
	}
	return packet;
}

void
packets_free(struct packet_list *list)
{
	for (struct packet *packet; (packet = TAILQ_FIRST(list)) != NULL;) {
		TAILQ_REMOVE(list, packet, link);
		free(packet);
	}
}

/* ---- Services ---- */

void
service_start(struct service *service)
{
	LIST_INSERT_HEAD(&services, service, link);
}

void
service_stop(struct service *service)
{
	LIST_REMOVE(service, link);
}

static struct service *
find_service(const struct node *node, uint16_t port)
{
	struct service *service;

	LIST_FOREACH(service, &services, link) {
		if (service->node == node && service->port == port) {
			break;
		}
	}
	return service;
}

/* ---- Delivery ---- */

static struct endpoint *
create_endpoint(struct node *node, struct node *remote, unsigned number)
{
	struct endpoint *endpoint = sim_alloc(sizeof(*endpoint));

	*endpoint = (struct endpoint){.node = node, .remote = remote, .number = number};
	TAILQ_INIT(&endpoint->outbox);
	LIST_INSERT_HEAD(&open_endpoints, endpoint, link);
	return endpoint;
}

static void
deliver_open(struct endpoint *caller, struct packet *open)
{
	struct service *service = find_service(caller->remote, caller->port);

	caller->peer = create_endpoint(caller->remote, caller->node, caller->number);
	caller->peer->peer = caller;
	if (service != NULL) {
		service->called(service, caller->peer, open);
	} else {
		endpoint_close(caller->peer, PACKET_RESET);
		free(open);
	}
}

static void
deliver(struct endpoint *sender, struct packet *packet)
{
	static const char *const names[] = {"open",  "accept", "data",	 "close",
					    "reset", "pull",   "pulled", "push"};
	struct endpoint *receiver = sender->peer;

	TRACE(TRACE_PACKETS, "%s -> %s, connection %u: %s, %zu bytes", sender->node->name,
	      sender->remote->name, sender->number, names[packet->kind], packet->size);
	if (packet->kind == PACKET_OPEN) {
		deliver_open(sender, packet);
	} else if (receiver != NULL && receiver->arrived != NULL) {
		receiver->arrived(receiver, packet);
	} else {
		if (receiver != NULL && packet->kind != PACKET_RESET) {
			endpoint_send(receiver, packet_create(PACKET_RESET, NULL, 0));
		}
		free(packet);
	}
}

static void
deliver_next(struct event *event)
{
	struct endpoint *sender = BB_CONTAINER_OF(event, struct endpoint, delivery);
	struct packet *packet = TAILQ_FIRST(&sender->outbox);

	if (!network_reaches(sender->node, sender->remote)) {
		event_set(event, g_now_ns + chance_between(RETRANSMIT_NS / 2, RETRANSMIT_NS), deliver_next);
		return;
	}
	TAILQ_REMOVE(&sender->outbox, packet, link);
	if (!TAILQ_EMPTY(&sender->outbox)) {
		event_set(event, TAILQ_FIRST(&sender->outbox)->due_ns, deliver_next);
	}
	deliver(sender, packet);
}

static uint64_t
draw_latency_ns(size_t size)
{
	if (g_late_packet_one_in != 0 && chance_one_in(g_late_packet_one_in)) {
		return chance_of_any_scale(MICROSECONDS(100), MILLISECONDS(30));
	}
	return chance_between(MICROSECONDS(5), MICROSECONDS(40)) + size / BYTES_PER_NS;
}

/* ---- Endpoints ---- */

void
endpoint_send(struct endpoint *endpoint, struct packet *packet)
{
	packet->sent_ns = g_now_ns;
	packet->due_ns = g_now_ns + draw_latency_ns(packet->size);
	if (TAILQ_EMPTY(&endpoint->outbox)) {
		event_set(&endpoint->delivery, packet->due_ns, deliver_next);
	}
	TAILQ_INSERT_TAIL(&endpoint->outbox, packet, link);
}

struct endpoint *
endpoint_open(struct node *node, const union bb_address *address, struct packet *open)
{
	struct node *remote = node_at(address);

	if (remote == NULL) {
		sim_fail("%s calls %s, which nobody has", node->name, bb_address_format(address).text);
	}
	struct endpoint *endpoint = create_endpoint(node, remote, ++connection_count);

	endpoint->port = ntohs(address->v4.sin_port);
	endpoint_send(endpoint, open);
	return endpoint;
}

static void
drop_outbox(struct endpoint *endpoint)
{
	packets_free(&endpoint->outbox);
	event_cancel(&endpoint->delivery);
}

/*
 * TCP's handshake is over before either end can reset a connection, so its caller never takes that for a *
 * refusal.
 */
static void
drop_unsent_data(struct endpoint *endpoint)
{
	const struct packet *first = TAILQ_FIRST(&endpoint->outbox);

	if (first == NULL || first->kind != PACKET_ACCEPT) {
		drop_outbox(endpoint);
	}
}

static void
detach(struct endpoint *endpoint)
{
	LIST_REMOVE(endpoint, link);
	endpoint->arrived = NULL;
}

void
endpoint_vanish(struct endpoint *endpoint)
{
	drop_outbox(endpoint);
	detach(endpoint);
}

/*
 * Packets that are on the wire when a connection is reset may still arrive, so half of the time they are *
 * kept.
 */
void
endpoint_close(struct endpoint *endpoint, enum packet_kind how)
{
	if (endpoint->node->is_off || endpoint->peer == NULL) {
		endpoint_vanish(endpoint);
		return;
	}
	if (how == PACKET_RESET && chance_one_in(2)) {
		drop_unsent_data(endpoint);
	}
	detach(endpoint);
	endpoint_send(endpoint, packet_create(how, NULL, 0));
}

bool
endpoint_is_heard(const struct endpoint *endpoint)
{
	return network_reaches(endpoint->node, endpoint->remote) &&
	       network_reaches(endpoint->remote, endpoint->node);
}

/* ---- Faults ---- */

bool
network_reaches(const struct node *from, const struct node *to)
{
	return !from->is_off && !to->is_off && cuts[from->index][to->index] == 0;
}

void
network_cut(unsigned from, unsigned to)
{
	cuts[from][to]++;
}

void
network_mend(unsigned from, unsigned to)
{
	cuts[from][to]--;
}

static void
send_reset(struct endpoint *endpoint)
{
	drop_unsent_data(endpoint);
	endpoint_send(endpoint, packet_create(PACKET_RESET, NULL, 0));
}

void
network_break(const struct node *node, unsigned one_in)
{
	struct endpoint *endpoint;

	LIST_FOREACH(endpoint, &open_endpoints, link) {
		if (endpoint->node == node && endpoint->peer != NULL && chance_one_in(one_in)) {
			send_reset(endpoint);
			send_reset(endpoint->peer);
		}
	}
}
