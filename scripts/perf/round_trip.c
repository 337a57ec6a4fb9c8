/*
 * round_trip SERVER_CPU CLIENT_CPU SECONDS msg|rdm: the median nanoseconds for a message of a stat's size to
 * cross the fabric on loopback and be answered. Both sides spin, and do nothing else.
 */
#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>

#include "fabric/fabric.h"
#include "proto/proto.h"
#include "timing.h"

#define TRIPS_PER_SAMPLE 100
#define PATH_BYTES 16

struct side {
	struct fabric_domain *domain;
	struct fabric_conn *conn;
	size_t message_bytes;
	unsigned received;
};

static struct fabric_listener *listener;
static struct side server = {.message_bytes = sizeof(struct bb_reply) + sizeof(struct bb_attr)};
static struct side client = {.message_bytes = sizeof(struct bb_request) + PATH_BYTES};

static void
on_received(void *owner, const void *message, size_t size)
{
	(void)message;
	(void)size;
	((struct side *)owner)->received++;
}

static void
on_ready(void *owner)
{
	(void)owner;
}

static void
on_closed(void *owner, int status)
{
	(void)owner;
	errx(1, "the connection has closed: %s", strerror(-status));
}

static struct fabric_conn_options
options_of(struct side *side)
{
	return (struct fabric_conn_options){
		.send_bytes = BB_BLOCK_SIZE,
		.receive_bytes = BB_BLOCK_SIZE,
		.owner = side,
		.connected = on_ready,
		.received = on_received,
		.sendable = on_ready,
		.closed = on_closed,
	};
}

static void
pin(const char *cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(strtoul(cpu, NULL, 10), &set);
	if (sched_setaffinity(0, sizeof(set), &set) != 0) {
		err(1, "cannot run on CPU %s", cpu);
	}
}

static void
speak(struct side *side)
{
	while (fabric_send_buffer(side->conn) == NULL) {
		fabric_poll(side->domain);
	}
	fabric_send(side->conn, side->message_bytes);
}

static void
hear(struct side *side)
{
	while (side->received == 0) {
		fabric_poll(side->domain);
	}
	side->received--;
}

static void *
serve(void *cpu)
{
	const struct fabric_conn_options options = options_of(&server);
	struct fabric_knock *knock = NULL;
	char greeting;

	pin(cpu);
	while (knock == NULL) {
		knock = fabric_listener_next(listener, 100, &greeting, sizeof(greeting));
	}
	if (fabric_accept(server.domain, &options, knock, &server.conn) != 0) {
		errx(1, "cannot accept");
	}
	for (;;) {
		hear(&server);
		speak(&server);
	}
}

static double
sample_trips(void)
{
	uint64_t began_ns = now_ns();

	for (int i = 0; i < TRIPS_PER_SAMPLE; i++) {
		speak(&client);
		hear(&client);
	}
	return (double)(now_ns() - began_ns) / TRIPS_PER_SAMPLE;
}

int
main(int argc, char **argv)
{
	const union bb_address loopback = {.v4 = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}}};
	const struct fabric_conn_options options = options_of(&client);
	struct fabric_address address;
	struct bb_error error;
	pthread_t thread;

	if (argc != 5) {
		errx(2, "usage: round_trip SERVER_CPU CLIENT_CPU SECONDS msg|rdm");
	}
	enum fabric_endpoint endpoint = strcmp(argv[4], "rdm") == 0 ? FABRIC_RDM : FABRIC_MSG;

	if (fabric_listen(&loopback, NULL, endpoint, &listener, &error) != 0) {
		errx(1, "%s", error.text);
	}
	fabric_listener_address(listener, &loopback, &address);
	if (fabric_domain_open_beside(listener, &server.domain, &error) != 0 ||
	    fabric_domain_open(&address, "", &client.domain, &error) != 0) {
		errx(1, "%s", error.text);
	}
	if (pthread_create(&thread, NULL, serve, argv[1]) != 0 ||
	    fabric_connect(client.domain, &options, "", 1, &client.conn) != 0) {
		errx(1, "cannot connect");
	}
	pin(argv[2]);
	print_median(sample_trips, argv[3]);
	/* Not by exit(), whose handlers would take libfabric from under the server. */
	fflush(stdout);
	_Exit(0);
}
