/* A channel: what a queue has of one target. It belongs to the queue's thread. */
#pragma once

#include "core/client.h"
#include "core/request/outage.h"
#include "core/request/piece.h"
#include "core/session/session.h"
#include "core/settings/options.h"
#include "fabric/fabric.h"

/* A connection to one reactor. */
struct connection {
	struct channel *channel;
	struct fabric_conn *conn;
	bool connected;
	char *message; /* the one being built */
	size_t message_bytes;
	uint32_t payload_in_flight;
};

struct io_list {
	struct bbio_io *first;
	struct bbio_io *last;
};

static inline void
list_append(struct io_list *list, struct bbio_io *io)
{
	progress_of(io)->next = NULL;
	*(list->first != NULL ? &progress_of(list->last)->next : &list->first) = io;
	list->last = io;
}

static inline struct bbio_io *
list_take(struct io_list *list)
{
	struct bbio_io *io = list->first;

	list->first = progress_of(io)->next;
	return io;
}

/* A piece that has been sent. Its index is its tag. */
struct slot {
	struct piece piece;
	struct connection *connection;
	struct slot *next; /* among the free, or among its operation's lost pieces */
};

#define SLOTS (BB_CREDIT_REQUESTS - 1)
#define PING_TAG SLOTS

struct channel {
	struct target *target;
	void (*finished)(void *owner, struct bbio_io *io);
	void *owner;
	const struct fabric_api *fabric;
	struct fabric_domain *domain;
	uint32_t generation; /* of the session that the connections belong to */
	struct bb_welcome welcome;
	struct connection connections[CONNECTIONS_MAX];
	unsigned connection_count;
	int failure; /* why the connections must be made again, or 0 */

	struct io_list waiting; /* has pieces to send */
	struct io_list resting; /* was told that the target is busy */
	uint64_t wake_ns;	/* when the first of those may go again */
	unsigned outstanding;	/* submitted and not finished */

	struct outage outage;
	uint64_t silent_ns; /* spent waiting since the target was last heard */
	uint64_t tested_ns; /* that silence, when the control socket was last tested */
	uint64_t polled_ns; /* 0 if nothing was outstanding then */
	bool pinged;

	struct slot *free_slots;
	unsigned slots_used; /* those beyond have never been touched */
	struct slot slots[SLOTS];
};

/* ---- connection.c. Failures are as session_ensure()'s ---- */

/* Makes sure of the session and the fabric domain. */
int connections_open(struct channel *channel);

/* Starts to connect one that has no `conn`. `received` is given each message that arrives on it. */
int connection_start(struct connection *connection,
		     void (*received)(void *connection, const void *message, size_t size));

/* Room for a record in the connection's next message, or NULL for now. */
struct bb_request *connection_reserve(struct connection *connection, size_t span);

void connections_flush(struct channel *channel);

/* Closes every connection. After it, the target can no longer touch any buffer. */
void connections_disconnect(struct channel *channel);

/* After connections_disconnect(), with no region registered. */
void connections_close(struct channel *channel);

/* Whether one more channel would leave the program its share of the descriptors. Each asks for more room. */
bool connections_can_open(unsigned other_channels);

/* Records why the connections failed, and gives up the session if that has gone too. */
int connections_diagnose(struct channel *channel);

/* ---- channel.c ---- */

/* `finished` is called inside a flush or a poll, and must not call the channel. NULL if memory is short. */
struct channel *channel_create(struct target *target, void (*finished)(void *owner, struct bbio_io *io),
			       void *owner);
void channel_destroy(struct channel *channel);

/* After piece_begin(). */
void channel_submit(struct channel *channel, struct bbio_io *io);
void channel_flush(struct channel *channel);

/* Returns how much happened. */
int channel_poll(struct channel *channel, uint64_t now_ns);

/* Returns how long the channel can be left alone unless `fd`, which may be negative, becomes readable. */
uint64_t channel_prepare_wait(struct channel *channel, uint64_t now_ns, int *fd);
