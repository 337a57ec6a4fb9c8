/*
 * fabric/fabric.h on the simulated network. It behaves as the tcp provider does: RMA is packets too, which
 * the other side serves only while it polls, so a paused client holds a transfer up.
 */
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "sim/cluster/machine/chance.h"
#include "sim/cluster/machine/fabric_listener.h"
#include "sim/cluster/machine/loop.h"
#include "sim/cluster/machine/trace.h"

#define BUFFERS_SHORT_ONE_IN 32

struct fabric_region {
	char *memory;
	size_t size;
	enum fabric_access access;
	uint64_t key;
	LIST_ENTRY(fabric_region) link;
};

TAILQ_HEAD(transfer_list, fabric_transfer);

struct fabric_conn {
	struct fabric_domain *domain;
	struct fabric_conn_options options;
	struct endpoint *endpoint;
	struct packet_list inbox;
	struct transfer_list pulls;  /* that wait for their data */
	struct transfer_list pushes; /* that are done at the next poll */
	unsigned transfer_count;
	char *send_buffer;
	bool is_filling;
	bool is_connected;
	bool owes_sendable;
	bool is_closing;
	int status;
	TAILQ_ENTRY(fabric_conn) link;
};

struct fabric_domain {
	struct descriptor descriptor;
	struct process *process;
	int fd;
	union bb_address peer; /* whom its connections call */
	bool has_work;
	TAILQ_HEAD(, fabric_conn) conns;
	LIST_HEAD(, fabric_region) regions;
};

static uint64_t last_key;

/* ---- Connections ---- */

static void
note_work(struct fabric_domain *domain)
{
	domain->has_work = true;
	loop_wake(domain->descriptor.waiter);
}

static void
on_arrival(struct endpoint *endpoint, struct packet *packet)
{
	struct fabric_conn *conn = endpoint->owner;

	TAILQ_INSERT_TAIL(&conn->inbox, packet, link);
	note_work(conn->domain);
}

static struct fabric_conn *
create_conn(struct fabric_domain *domain, const struct fabric_conn_options *options,
	    struct endpoint *endpoint)
{
	struct fabric_conn *conn = sim_alloc(sizeof(*conn));

	conn->domain = domain;
	conn->options = *options;
	conn->endpoint = endpoint;
	conn->send_buffer = malloc(options->send_bytes);
	TAILQ_INIT(&conn->inbox);
	TAILQ_INIT(&conn->pulls);
	TAILQ_INIT(&conn->pushes);
	TAILQ_INSERT_TAIL(&domain->conns, conn, link);
	endpoint->arrived = on_arrival;
	endpoint->owner = conn;
	domain->descriptor.waiter = g_loop;
	return conn;
}

int
fabric_connect(struct fabric_domain *domain, const struct fabric_conn_options *options, const void *greeting,
	       size_t greeting_bytes, struct fabric_conn **conn)
{
	assert(greeting_bytes <= FABRIC_GREETING_MAX && options->send_bytes <= FABRIC_MESSAGE_MAX);
	*conn = create_conn(domain, options,
			    endpoint_open(domain->process->node, &domain->peer,
					  packet_create(PACKET_OPEN, greeting, greeting_bytes)));
	return 0;
}

int
fabric_accept(struct fabric_domain *domain, const struct fabric_conn_options *options,
	      struct fabric_knock *knock, struct fabric_conn **conn)
{
	struct endpoint *endpoint = knock_take(knock);

	if (endpoint == NULL) {
		return -ECONNRESET;
	}
	*conn = create_conn(domain, options, endpoint);
	endpoint_send(endpoint, packet_create(PACKET_ACCEPT, NULL, 0));
	on_arrival(endpoint, packet_create(PACKET_ACCEPT, NULL, 0));
	return 0;
}

void
fabric_disconnect(struct fabric_conn *conn, int status)
{
	if (!conn->is_closing) {
		conn->is_closing = true;
		conn->status = status;
		note_work(conn->domain);
	}
}

void *
fabric_send_buffer(struct fabric_conn *conn)
{
	if (!conn->is_connected || conn->is_closing) {
		return NULL;
	}
	if (!conn->is_filling && (conn->owes_sendable || chance_one_in(BUFFERS_SHORT_ONE_IN))) {
		conn->owes_sendable = true;
		note_work(conn->domain);
		return NULL;
	}
	conn->is_filling = true;
	return conn->send_buffer;
}

static void
send_packet(struct fabric_conn *conn, struct packet *packet)
{
	if (conn->is_closing) {
		free(packet);
	} else {
		endpoint_send(conn->endpoint, packet);
	}
}

void
fabric_send(struct fabric_conn *conn, size_t size)
{
	assert(conn->is_filling && size <= conn->options.send_bytes);
	conn->is_filling = false;
	g_wiretap(conn->endpoint, conn->send_buffer, size);
	send_packet(conn, packet_create(PACKET_DATA, conn->send_buffer, size));
}

/*
 * ---- RMA. A remote address is an offset in its region, so that no packet depends on where memory is ----
 */

int
fabric_register(struct fabric_domain *domain, void *memory, size_t size, enum fabric_access access,
		struct fabric_region **result, struct fabric_remote *remote)
{
	struct fabric_region *region = sim_alloc(sizeof(*region));

	*region = (struct fabric_region){.memory = memory, .size = size, .access = access, .key = ++last_key};
	LIST_INSERT_HEAD(&domain->regions, region, link);
	if (remote != NULL) {
		*remote = (struct fabric_remote){.key = region->key};
	}
	*result = region;
	return 0;
}

void
fabric_deregister(struct fabric_region *region)
{
	if (region != NULL) {
		LIST_REMOVE(region, link);
		free(region);
	}
}

static void
start_transfer(struct fabric_conn *conn, struct fabric_transfer *transfer, const struct fabric_region *region,
	       struct packet *packet)
{
	const char *local = transfer->local;

	assert(local >= region->memory && local + transfer->size <= region->memory + region->size);
	assert(conn->transfer_count < FABRIC_TRANSFERS_MAX);
	conn->transfer_count++;
	packet->words[0] = transfer->remote.key;
	packet->words[1] = transfer->remote.address;
	packet->words[2] = transfer->size;
	send_packet(conn, packet);
}

void
fabric_pull(struct fabric_conn *conn, struct fabric_transfer *transfer, struct fabric_region *region,
	    void *local, size_t size, struct fabric_remote remote)
{
	*transfer = (struct fabric_transfer){
		.done = transfer->done, .conn = conn, .local = local, .size = size, .remote = remote};
	TAILQ_INSERT_TAIL(&conn->pulls, transfer, link);
	start_transfer(conn, transfer, region, packet_create(PACKET_PULL, NULL, 0));
}

void
fabric_push(struct fabric_conn *conn, struct fabric_transfer *transfer, struct fabric_region *region,
	    void *local, size_t size, struct fabric_remote remote)
{
	*transfer = (struct fabric_transfer){
		.done = transfer->done, .conn = conn, .local = local, .size = size, .remote = remote};
	TAILQ_INSERT_TAIL(&conn->pushes, transfer, link);
	start_transfer(conn, transfer, region, packet_create(PACKET_PUSH, local, size));
	note_work(conn->domain);
}

/* The memory that a pull or a push names. If it may not have that, the connection breaks. */
static char *
find_memory(struct fabric_conn *conn, const struct packet *packet, enum fabric_access access)
{
	struct fabric_region *region;

	LIST_FOREACH(region, &conn->domain->regions, link) {
		if (region->key == packet->words[0] && region->access == access &&
		    packet->words[1] + packet->words[2] <= region->size) {
			return region->memory + packet->words[1];
		}
	}
	fabric_disconnect(conn, -EACCES);
	return NULL;
}

/* ---- Polling ---- */

static void
end_transfer(struct fabric_conn *conn, struct transfer_list *list, int status)
{
	struct fabric_transfer *transfer = TAILQ_FIRST(list);

	TAILQ_REMOVE(list, transfer, link);
	conn->transfer_count--;
	transfer->done(transfer, status);
}

static void
take_packet(struct fabric_conn *conn, const struct packet *packet)
{
	char *memory;

	switch (packet->kind) {
	case PACKET_ACCEPT:
		conn->is_connected = true;
		conn->options.connected(conn->options.owner);
		break;
	case PACKET_DATA:
		assert(packet->size <= conn->options.receive_bytes);
		conn->options.received(conn->options.owner, packet->bytes, packet->size);
		break;
	case PACKET_PULL:
		if ((memory = find_memory(conn, packet, FABRIC_REMOTE_READ)) != NULL) {
			send_packet(conn, packet_create(PACKET_PULLED, memory, packet->words[2]));
		}
		break;
	case PACKET_PULLED:
		memcpy(TAILQ_FIRST(&conn->pulls)->local, packet->bytes, packet->size);
		end_transfer(conn, &conn->pulls, 0);
		break;
	case PACKET_PUSH:
		if ((memory = find_memory(conn, packet, FABRIC_REMOTE_WRITE)) != NULL) {
			memcpy(memory, packet->bytes, packet->size);
		}
		break;
	default:
		fabric_disconnect(conn, conn->is_connected ? -ECONNRESET : -ECONNREFUSED);
	}
}

static void
finish_conn(struct fabric_conn *conn)
{
	endpoint_close(conn->endpoint, PACKET_RESET);
	while (conn->transfer_count > 0) {
		end_transfer(conn, TAILQ_EMPTY(&conn->pulls) ? &conn->pushes : &conn->pulls, -ECONNRESET);
	}
	TAILQ_REMOVE(&conn->domain->conns, conn, link);
	conn->options.closed(conn->options.owner, conn->status);
	packets_free(&conn->inbox);
	free(conn->send_buffer);
	free(conn);
}

static int
poll_conn(struct fabric_conn *conn)
{
	int count = 0;

	for (struct packet *packet; !conn->is_closing && (packet = TAILQ_FIRST(&conn->inbox)) != NULL;
	     count++) {
		TAILQ_REMOVE(&conn->inbox, packet, link);
		take_packet(conn, packet);
		free(packet);
	}
	for (; !conn->is_closing && !TAILQ_EMPTY(&conn->pushes); count++) {
		end_transfer(conn, &conn->pushes, 0);
	}
	if (conn->is_closing) {
		finish_conn(conn);
		return count + 1;
	}
	if (conn->owes_sendable) {
		conn->owes_sendable = false;
		conn->options.sendable(conn->options.owner);
		count++;
	}
	return count;
}

int
fabric_poll(struct fabric_domain *domain)
{
	int count = 0;

	domain->descriptor.waiter = g_loop;
	if (!domain->has_work) {
		return 0;
	}
	domain->has_work = false;
	for (struct fabric_conn *conn = TAILQ_FIRST(&domain->conns), *next; conn != NULL; conn = next) {
		next = TAILQ_NEXT(conn, link);
		count += poll_conn(conn);
	}
	return count;
}

int
fabric_prepare_wait(struct fabric_domain *domain)
{
	return domain->has_work ? -EAGAIN : domain->fd;
}

/* ---- Domains ---- */

static uint32_t
poll_domain(struct descriptor *descriptor)
{
	return BB_CONTAINER_OF(descriptor, struct fabric_domain, descriptor)->has_work ? POLLIN : 0;
}

/* It has connections only if its process has died. */
static void
close_domain(struct descriptor *descriptor)
{
	struct fabric_domain *domain = BB_CONTAINER_OF(descriptor, struct fabric_domain, descriptor);
	struct fabric_conn *conn;

	TAILQ_FOREACH(conn, &domain->conns, link) {
		endpoint_close(conn->endpoint, PACKET_RESET);
	}
	free(domain);
}

static struct fabric_domain *
create_domain(struct process *process)
{
	struct fabric_domain *domain = sim_alloc(sizeof(*domain));

	domain->descriptor = (struct descriptor){.poll = poll_domain, .close = close_domain};
	domain->process = process;
	domain->fd = process_add_fd(process, &domain->descriptor);
	TAILQ_INIT(&domain->conns);
	return domain;
}

int
fabric_domain_open(const struct fabric_address *peer, const char *choice, struct fabric_domain **domain,
		   struct bb_error *error)
{
	(void)choice, (void)error;
	*domain = create_domain(g_process);
	memcpy(&(*domain)->peer, peer->bytes, sizeof((*domain)->peer));
	return 0;
}

int
fabric_domain_open_beside(struct fabric_listener *listener, struct fabric_domain **domain,
			  struct bb_error *error)
{
	(void)listener, (void)error;
	*domain = create_domain(g_process);
	return 0;
}

void
fabric_domain_close(struct fabric_domain *domain)
{
	assert(TAILQ_EMPTY(&domain->conns) && LIST_EMPTY(&domain->regions));
	process_close_fd(domain->process, domain->fd);
}
