/*
 * Connections between nodes, as TCP or an RDMA fabric gives them: each way, packets arrive in order or not at
 * all. Each packet is delayed by chance, so those of different connections overtake each other. Across a
 * partition they wait until it heals. stream.c and fabric.c stand on this.
 */
#pragma once

#include "sim/cluster/machine/process.h"

enum packet_kind {
	PACKET_OPEN,
	PACKET_ACCEPT,
	PACKET_DATA,
	PACKET_CLOSE,
	PACKET_RESET,
	PACKET_PULL, /* these three are the fabric's RMA */
	PACKET_PULLED,
	PACKET_PUSH,
};

struct packet {
	TAILQ_ENTRY(packet) link;
	enum packet_kind kind;
	uint64_t sent_ns;
	uint64_t due_ns;
	uint64_t words[3]; /* its sender's own */
	size_t size;
	_Alignas(16) char bytes[];
};

TAILQ_HEAD(packet_list, packet);

/* One end of a connection. It is never freed, since its packets outlast its user. */
struct endpoint {
	struct node *node;
	struct node *remote;
	struct endpoint *peer; /* NULL until its PACKET_OPEN has arrived */
	unsigned number;       /* the connection's, for the trace */
	uint16_t port;	       /* that it calls */

	/* Gets each packet, and frees it. NULL once it is closed: its node then answers with a reset. */
	void (*arrived)(struct endpoint *endpoint, struct packet *packet);
	void *owner;

	struct packet_list outbox;
	struct event delivery;
	LIST_ENTRY(endpoint) link;
};

/* A port on which something listens. */
struct service {
	struct node *node;
	uint16_t port;
	/* A new connection's second end, whose `arrived` it must set. It frees the packet. */
	void (*called)(struct service *service, struct endpoint *endpoint, struct packet *open);
	LIST_ENTRY(service) link;
};

/* One packet in this many is up to 30 ms late. 0 for none. */
extern unsigned g_late_packet_one_in;

/* Is shown each message as its sender gave it, before a socket may split it. */
extern void (*g_wiretap)(const struct endpoint *sender, const void *bytes, size_t size);

/* `bytes` may be NULL, and is then left to the caller. */
struct packet *packet_create(enum packet_kind kind, const void *bytes, size_t size);
void packets_free(struct packet_list *list);

void service_start(struct service *service);
void service_stop(struct service *service);

/* Sends `open` to a service. A reset comes back if there is none. */
struct endpoint *endpoint_open(struct node *node, const union bb_address *address, struct packet *open);

void endpoint_send(struct endpoint *endpoint, struct packet *packet);

/*
 * With PACKET_CLOSE, after all that it has sent. With PACKET_RESET, perhaps in place of what has yet to
 * arrive. On a node that is off, it vanishes.
 */
void endpoint_close(struct endpoint *endpoint, enum packet_kind how);

/* Tells the other end nothing, as when a connection times out. */
void endpoint_vanish(struct endpoint *endpoint);

/* Whether the node at the other end would acknowledge a packet now. */
bool endpoint_is_heard(const struct endpoint *endpoint);

/* Whether packets from one node get to the other now. */
bool network_reaches(const struct node *from, const struct node *to);

/* By the nodes' indexes. Cuts are counted: each needs a mend. */
void network_cut(unsigned from, unsigned to);
void network_mend(unsigned from, unsigned to);

/* Resets each connection of the node, at both ends, with a chance of one in `one_in`. */
void network_break(const struct node *node, unsigned one_in);
