/* The inside of a queue, which queue.c and lane.c share. */
#pragma once

#include "core/client.h"
#include "core/options.h"
#include "fabric/fabric.h"

/* A connection to one reactor. */
struct lane {
	struct bbio_queue *queue;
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

/* A piece that has been sent. Its index is its tag. */
struct slot {
	struct piece piece;
	struct lane *lane;
	struct slot *next_free;
};

#define SLOTS (BB_CREDIT_REQUESTS - 1)
#define PING_TAG SLOTS

struct bbio_queue {
	struct bbio *client;
	const struct fabric_api *fabric;
	struct fabric_domain *domain;
	uint32_t generation; /* of the lease that the lanes belong to */
	struct bb_welcome welcome;
	struct lane lanes[LANES_MAX];
	unsigned lane_count;
	int failure; /* why the lanes must be made again, or 0 */

	struct io_list waiting; /* has pieces to send */
	struct io_list finished;
	unsigned finished_count;
	unsigned outstanding; /* submitted and not finished */

	struct outage outage;
	uint64_t silent_ns; /* spent waiting since the target was last heard */
	uint64_t polled_ns; /* 0 if nothing was outstanding then */
	bool pinged;
	unsigned briskness; /* rises with each brief wait, and falls fast with a long one */

	struct slot *free_slots;
	unsigned slots_used; /* those beyond have never been touched */
	struct slot slots[SLOTS];
};

/* ---- lane.c. Failures are as lease_ensure()'s ---- */

/* Makes sure of the lease and the fabric domain. */
int lanes_open(struct bbio_queue *queue);

/* Starts to connect a lane that has no connection. */
int lane_connect(struct lane *lane);

/* Room for a record in the lane's next message, or NULL for now. */
struct bb_request *lane_reserve(struct lane *lane, size_t span);

void lanes_flush(struct bbio_queue *queue);

/* Closes every connection. After it, the target can no longer touch any buffer. */
void lanes_disconnect(struct bbio_queue *queue);

/* After lanes_disconnect(), with no region registered. */
void lanes_close(struct bbio_queue *queue);

/* Whether one more queue would leave the program its share of the descriptors. Each asks for more room. */
bool lanes_can_open(unsigned other_queues);

/* Records why the lanes failed, and gives up the lease if that has gone too. */
int lanes_diagnose(struct bbio_queue *queue);

/* ---- queue.c ---- */

void queue_receive(struct lane *lane, const struct bb_reply *reply);
