/* Both transports on loopback, in one thread: a side is stopped by not polling it. */
#include <errno.h>
#include <poll.h>
#include <sanitizer/lsan_interface.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "fabric/fabric.h"
#include "strict.h"
#include "unit/unit.h"
#include "util/util.h"

#define MESSAGE_BYTES 32768
#define PIECE_BYTES BB_MIB
#define PIECES 32 /* more than a socket holds */
#define SIDES_MAX 3
#define PATIENCE_SEC 60

struct end {
	struct fabric_conn *conn;
	bool connected, closed;
	uint32_t sent, received, misplaced;
};

struct side {
	struct fabric_listener *listener;
	struct fabric_address address;
	struct fabric_domain *domain;
	bool stopped;
	char *memory;
	struct fabric_region *region;
	struct fabric_remote remote;
};

struct pair {
	struct end near, far; /* the client's and the server's */
};

static struct side sides[SIDES_MAX];
static struct fabric_transfer transfers[PIECES];
static unsigned succeeded, failed;

static void
poll_sides(void)
{
	struct pollfd waits[SIDES_MAX];
	nfds_t count = 0;
	bool busy = false;

	for (struct side *side = sides; side < sides + SIDES_MAX; side++) {
		if (side->domain != NULL && !side->stopped) {
			busy |= fabric_poll(side->domain) > 0;
			waits[count] =
				(struct pollfd){.fd = fabric_prepare_wait(side->domain), .events = POLLIN};
			busy |= waits[count++].fd < 0;
		}
	}
	poll(waits, count, busy ? 0 : 1);
}

#define AWAIT(condition) \
	for (time_t deadline = time(NULL) + PATIENCE_SEC; !(condition); poll_sides()) \
	CU_ASSERT_FATAL(time(NULL) < deadline)

static void
on_connected(void *owner)
{
	((struct end *)owner)->connected = true;
}

static size_t
size_of_message(uint32_t number)
{
	return number % 5 == 0 ? MESSAGE_BYTES : sizeof(number) + number % 100;
}

static void
on_received(void *owner, const void *message, size_t size)
{
	struct end *end = owner;

	end->misplaced +=
		*(const uint32_t *)message != end->received || size != size_of_message(end->received);
	end->received++;
}

static void
on_sendable(void *owner)
{
	(void)owner;
}

static void
on_closed(void *owner, int status)
{
	(void)status;
	((struct end *)owner)->closed = true;
}

static void
on_transferred(struct fabric_transfer *transfer, int status)
{
	(void)transfer;
	succeeded += status == 0;
	failed += status != 0;
}

static struct fabric_conn_options
options_for(struct end *end)
{
	return (struct fabric_conn_options){MESSAGE_BYTES, MESSAGE_BYTES, end,	    on_connected,
					    on_received,   on_sendable,	  on_closed};
}

static void
give_memory(struct side *side, char filling, enum fabric_access access)
{
	fabric_deregister(side->region);
	side->memory = memset(side->memory ?: malloc(PIECES * PIECE_BYTES), filling, PIECES * PIECE_BYTES);
	ASSERT_EQ(fabric_register(side->domain, side->memory, PIECES * PIECE_BYTES, access, &side->region,
				  &side->remote),
		  0);
}

static struct side *
start_server(struct side *side, enum fabric_endpoint endpoint)
{
	const union bb_address loopback = {.v4 = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}}};

	ASSERT_EQ(fabric_listen(&loopback, NULL, endpoint, &side->listener, NULL), 0);
	fabric_listener_address(side->listener, &loopback, &side->address);
	ASSERT_EQ(fabric_domain_open_beside(side->listener, &side->domain, NULL), 0);
	return side;
}

static struct side *
start_client(struct side *side, const struct side *server)
{
	ASSERT_EQ(fabric_domain_open(&server->address, "", &side->domain, NULL), 0);
	return side;
}

static void
end_side(struct side *side)
{
	fabric_deregister(side->region);
	free(side->memory);
	if (side->domain != NULL) {
		fabric_domain_close(side->domain);
	}
	if (side->listener != NULL) {
		fabric_listener_close(side->listener);
	}
	*side = (struct side){0};
}

static struct fabric_knock *
knock_at(struct side *server, struct side *client, struct pair *pair)
{
	const struct fabric_conn_options options = options_for(&pair->near);
	struct fabric_knock *knock = NULL;
	char greeting[6] = "";

	*pair = (struct pair){0};
	ASSERT_EQ(fabric_connect(client->domain, &options, "hello", sizeof(greeting), &pair->near.conn), 0);
	AWAIT((knock = fabric_listener_next(server->listener, 0, greeting, sizeof(greeting))) != NULL);
	CU_ASSERT_STRING_EQUAL(greeting, "hello");
	return knock;
}

static void
join(struct side *server, struct side *client, struct pair *pair)
{
	const struct fabric_conn_options options = options_for(&pair->far);

	ASSERT_EQ(fabric_accept(server->domain, &options, knock_at(server, client, pair), &pair->far.conn),
		  0);
	AWAIT(pair->near.connected && pair->far.connected);
}

static void
part(struct side *client, struct pair *pair)
{
	if (!pair->near.closed) {
		fabric_disconnect(pair->near.conn, 0);
		fabric_poll(client->domain);
		CU_ASSERT_FATAL(pair->near.closed);
	}
	AWAIT(pair->far.closed);
}

/* Returns whether all have gone. */
static bool
send_up_to(struct end *end, uint32_t count)
{
	CU_ASSERT_FATAL(!end->closed);
	for (uint32_t *message; end->sent < count && (message = fabric_send_buffer(end->conn)) != NULL;) {
		*message = end->sent;
		fabric_send(end->conn, size_of_message(end->sent++));
	}
	return end->sent == count;
}

static void
converse(struct pair *pair, uint32_t more)
{
	uint32_t count = pair->near.sent + more;

	AWAIT(send_up_to(&pair->near, count) + send_up_to(&pair->far, count) == 2 &&
	      pair->near.received == count && pair->far.received == count);
	ASSERT_EQ(pair->near.misplaced + pair->far.misplaced, 0);
}

static void
start_transfers(struct side *server, const struct side *client, struct pair *pair, typeof(fabric_push) *start)
{
	succeeded = failed = 0;
	for (size_t i = 0; i < PIECES; i++) {
		transfers[i].done = on_transferred;
		start(pair->far.conn, &transfers[i], server->region, server->memory + i * PIECE_BYTES,
		      PIECE_BYTES,
		      (struct fabric_remote){client->remote.address + i * PIECE_BYTES, client->remote.key});
	}
}

static bool
is_all(const struct side *side, char filling)
{
	return side->memory[0] == filling &&
	       memcmp(side->memory, side->memory + 1, PIECES * PIECE_BYTES - 1) == 0;
}

static void
run_on(enum fabric_endpoint endpoint, bool strict, void (*scene)(struct side *server, struct side *client))
{
	memset(sides, 0, sizeof(sides));
	strict_provider = strict;
	scene(&sides[0], start_client(&sides[1], start_server(&sides[0], endpoint)));
	for (size_t i = 0; i < SIDES_MAX; i++) {
		end_side(&sides[i]);
	}
	ASSERT_EQ(strict_offences, 0);
}

#define SCENE(name) \
	static void name(struct side *server, struct side *client); \
	TEST(name##_over_msg) \
	{ \
		run_on(FABRIC_MSG, false, name); \
	} \
	TEST(name##_over_rdm) \
	{ \
		run_on(FABRIC_RDM, false, name); \
	} \
	TEST(name##_over_a_strict_provider) \
	{ \
		run_on(FABRIC_ANY, true, name); \
	} \
	static void name(struct side *server, struct side *client)

SCENE(messages_arrive_in_order_and_rma_moves_data)
{
	struct pair pair;

	join(server, client, &pair);
	converse(&pair, 500);
	give_memory(server, 's', FABRIC_LOCAL);
	give_memory(client, 'c', FABRIC_REMOTE_READ);
	start_transfers(server, client, &pair, fabric_pull);
	AWAIT(succeeded == PIECES);
	CU_ASSERT(is_all(server, 'c'));

	give_memory(client, 0, FABRIC_REMOTE_WRITE);
	start_transfers(server, client, &pair, fabric_push);
	AWAIT(succeeded == PIECES);
	converse(&pair, 1);
	CU_ASSERT(is_all(client, 'c'));
	part(client, &pair);
}

SCENE(a_stopped_client_is_dropped_alone_and_never_touches_the_buffers_again)
{
	struct side *other = start_client(&sides[2], server);
	struct pair stopped, going;

	join(server, other, &going);
	for (int round = 0; round < 3; round++) {
		join(server, client, &stopped);
		give_memory(server, 's', FABRIC_LOCAL);
		give_memory(client, 'c', FABRIC_REMOTE_READ);
		client->stopped = true;
		start_transfers(server, client, &stopped, fabric_pull);
		converse(&going, 20);
		fabric_disconnect(stopped.far.conn, 0);
		AWAIT(stopped.far.closed);
		ASSERT_EQ(failed, PIECES);

		client->stopped = false;
		converse(&going, 20);
		CU_ASSERT(is_all(server, 's'));
		part(client, &stopped);
	}
	part(other, &going);
}

SCENE(a_closed_connection_never_touches_the_clients_memory_again)
{
	struct pair pair, next;

	join(server, client, &pair);
	converse(&pair, 1);
	give_memory(server, 's', FABRIC_LOCAL);
	give_memory(client, 'c', FABRIC_REMOTE_WRITE);
	start_transfers(server, client, &pair, fabric_push);
	AWAIT(client->memory[0] == 's');
	fabric_disconnect(pair.near.conn, 0);
	fabric_poll(client->domain);
	CU_ASSERT_FATAL(pair.near.closed);
	memset(client->memory, 'c', PIECES * PIECE_BYTES);

	join(server, start_client(&sides[2], server), &next);
	converse(&next, 20);
	AWAIT(pair.far.closed);
	ASSERT_EQ(succeeded + failed, PIECES);
	CU_ASSERT(is_all(client, 'c'));
	part(&sides[2], &next);
}

/* The client's provider has accepted the socket of the server's answer, and has yet to read from it. */
static void
close_while_being_answered(struct side *server, struct side *client)
{
	struct pair pair;
	const struct fabric_conn_options options = options_for(&pair.far);
	struct fabric_knock *knock = knock_at(server, client, &pair);

	fabric_disconnect(pair.near.conn, 0);
	AWAIT(pair.near.closed);
	ASSERT_EQ(fabric_accept(server->domain, &options, knock, &pair.far.conn), 0);
	for (int i = 0; i < 100; i++) {
		fabric_poll(server->domain);
	}
	/* The provider never frees what it allocates for that socket. */
	__lsan_disable();
	fabric_poll(client->domain);
	__lsan_enable();
	end_side(client);
	if (!pair.far.closed) {
		fabric_disconnect(pair.far.conn, 0);
	}
	AWAIT(pair.far.closed);
}

TEST(a_domain_can_close_while_a_peer_is_connecting_to_it_over_rdm)
{
	run_on(FABRIC_RDM, false, close_while_being_answered);
}

SCENE(a_client_finds_that_its_server_has_gone)
{
	struct pair pair;

	join(server, client, &pair);
	converse(&pair, 20);
	/*
	 * With a transfer under way that the client does not answer, so that the server's goodbye is no help.
	 */
	client->stopped = true;
	give_memory(server, 's', FABRIC_LOCAL);
	give_memory(client, 'c', FABRIC_REMOTE_WRITE);
	start_transfers(server, client, &pair, fabric_push);
	fabric_disconnect(pair.far.conn, 0);
	AWAIT(pair.far.closed);
	end_side(server);
	client->stopped = false;
	AWAIT(pair.near.closed);
}

TEST(a_rejected_client_gives_up_over_rdm)
{
	struct pair pair;

	strict_provider = false;
	start_client(&sides[1], start_server(&sides[0], FABRIC_RDM));
	fabric_reject(knock_at(&sides[0], &sides[1], &pair));
	AWAIT(pair.near.closed);
	CU_ASSERT(!pair.near.connected);
	end_side(&sides[1]);
	end_side(&sides[0]);
}

TEST(the_default_is_msg_where_the_provider_has_it)
{
	for (int strict = 0; strict < 2; strict++) {
		strict_provider = strict;
		ASSERT_EQ(start_server(&sides[0], FABRIC_ANY)->address.endpoint,
			  strict ? FABRIC_RDM : FABRIC_MSG);
		end_side(&sides[0]);
	}
}
