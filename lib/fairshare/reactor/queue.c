/* A reactor's queue for one device: takes up tables, keeps the budget, and counts what is served. */
#include "fairshare/reactor/queue.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

/*
 * A queue that has shown no life for this long is descheduled. Its turn and its part of the budget pass on.
 */
#define STALL_NS (3 * BB_NS_PER_MS)
#define PEERS_INTERVAL_NS (50 * BB_NS_PER_US)

/* Adds to one of a job's counters. */
#define TALLY(queue, job, counter, value) \
	do { \
		if (fs_load(&(job)->keeper) == (queue)->port) { \
			fs_bump(&(job)->kept.counter, value); \
		} else { \
			fs_add(&(job)->others.counter, value); \
		} \
	} while (0)

static const struct fs_table no_table;

static bool
grow(void *array, uint32_t old_count, uint32_t count, size_t item_size)
{
	char *grown = reallocarray(*(void **)array, count, item_size);

	if (grown == NULL) {
		return false;
	}
	memset(grown + old_count * item_size, 0, (count - old_count) * item_size);
	*(void **)array = grown;
	return true;
}

static uint32_t
room_for(uint32_t count)
{
	return count <= 64 ? 64 : UINT32_C(2) << (31 - __builtin_clz(count - 1));
}

static bool
reserve_subqueues(struct fairshare_queue *queue, uint32_t count)
{
	if (count > queue->subqueue_count) {
		if (!grow(&queue->subqueues, queue->subqueue_count, room_for(count),
			  sizeof(*queue->subqueues))) {
			return false;
		}
		queue->subqueue_count = room_for(count);
	}
	return true;
}

static bool
reserve_for(struct fairshare_queue *queue, const struct fs_table *table)
{
	uint32_t places = room_for(table->node_count);

	if (places > queue->place_count) {
		if (!grow(&queue->places, queue->place_count, places, sizeof(*queue->places)) ||
		    !grow(&queue->heaps, queue->place_count, places, 2 * sizeof(*queue->heaps))) {
			return false;
		}
		queue->place_count = places;
	}
	uint32_t tickets = room_for(table->job_count);

	return tickets <= queue->ticket_count ||
	       grow(&queue->tickets, queue->ticket_count, tickets, sizeof(*queue->tickets));
}

/*
 * Moves every waiting subqueue from the old table to the new. Without the memory for it, the old one serves
 * on.
 */
static void
adopt(struct fairshare_queue *queue, const struct fs_table *table)
{
	const struct fs_table *old = queue->table;

	if (!reserve_for(queue, table)) {
		return;
	}
	uint32_t subqueues = queue->length > 0 ? queue->subqueue_count : 0;

	for (uint32_t job = 0; job < subqueues; job++) {
		fs_subqueue_leave(queue, job);
	}
	queue->table = table;
	queue->lookahead = (struct fs_lookahead){0};
	queue->order = &fs_orders[table->discipline];
	queue->ticket_count = bb_max(queue->ticket_count, room_for(table->job_count));
	for (uint32_t job = 0; job < subqueues; job++) {
		bool same_place = fs_is_listed(old, job) && fs_is_listed(table, job) &&
				  old->jobs[job].leaf == table->jobs[job].leaf;

		fs_subqueue_enter(queue, job, !same_place);
	}
	atomic_store(&queue->port->generation, table->generation);
}

static bool
take_port(struct fairshare_queue *queue)
{
	uint64_t taken = atomic_load(&queue->device->ports_taken);

	do {
		if (taken == UINT64_MAX) {
			return false;
		}
		queue->index = __builtin_ctzll(~taken);
	} while (!atomic_compare_exchange_weak(&queue->device->ports_taken, &taken,
					       taken | UINT64_C(1) << queue->index));
	/*
	 * A free port's generation is 0, so from here on no table is freed until this queue has chosen one.
	 */
	queue->port = &queue->device->ports[queue->index];
	return true;
}

struct fairshare_queue *
fairshare_queue_create(struct fairshare_device *device)
{
	struct fairshare_queue *queue = malloc(sizeof(*queue));

	if (queue == NULL) {
		return NULL;
	}
	*queue = (struct fairshare_queue){.device = device, .table = &no_table};
	if (!take_port(queue)) {
		free(queue);
		return NULL;
	}
	queue->random = queue->index;
	adopt(queue, atomic_load(device->table));
	if (queue->table == &no_table) {
		fairshare_queue_destroy(queue);
		return NULL;
	}
	return queue;
}

void
fairshare_queue_destroy(struct fairshare_queue *queue)
{
	if (queue == NULL) {
		return;
	}
	assert(queue->length == 0);
	fs_store(&queue->port->held_ns, 0);
	fs_store(&queue->port->floor_due, false);
	atomic_store(&queue->port->generation, 0);
	atomic_fetch_and(&queue->device->ports_taken, ~(UINT64_C(1) << queue->index));
	free(queue->subqueues);
	free(queue->places);
	free(queue->heaps);
	free(queue->tickets);
	free(queue);
}

/* Shows that this queue is running, and finds the others that are. */
static void
meet_peers(struct fairshare_queue *queue, uint64_t now_ns)
{
	if (fs_before(now_ns, queue->peers_ns)) {
		return;
	}
	queue->peers_ns = now_ns + PEERS_INTERVAL_NS;
	fs_store(&queue->port->alive_ns, queue->stuck ? now_ns - STALL_NS : now_ns);
	queue->peers = fs_load(&queue->device->ports_taken) & ~(UINT64_C(1) << queue->index);
	FS_EACH_PEER(queue, peer) {
		if (!fs_before(now_ns, fs_load(&queue->device->ports[peer].alive_ns) + STALL_NS)) {
			queue->peers &= ~(UINT64_C(1) << peer);
		}
	}
}

void
fairshare_queue_poll(struct fairshare_queue *queue, uint64_t now_ns)
{
	const struct fs_table *table = atomic_load(queue->device->table);

	if (table != queue->table) {
		adopt(queue, table);
	}
	if ((queue->worked || queue->in_flight > 0) && queue->polled_ns != 0) {
		fs_bump(&queue->port->usage.busy_ns, now_ns - queue->polled_ns);
		if (queue->refused_ns >= queue->polled_ns) {
			fs_bump(&queue->port->usage.full_ns, now_ns - queue->polled_ns);
		}
	}
	queue->worked = false;
	queue->polled_ns = now_ns;
	/*
	 * With requests waiting, only a pick is a sign of life: nobody should give way to a queue that takes
	 * none.
	 */
	if (queue->length == 0) {
		queue->stuck = false;
		meet_peers(queue, now_ns);
	}
}

void
fairshare_job_heartbeat(struct fairshare_job *job, uint64_t now_ns)
{
	/* Seldom written, so that reactors do not fight over the cache line. */
	if (fs_before(fs_load(&job->seen_ns) + BB_NS_PER_MS, now_ns)) {
		fs_store(&job->seen_ns, now_ns);
	}
}

static inline void
note_arrival(struct fairshare_queue *queue, struct fairshare_request *request, uint64_t now_ns)
{
	struct fairshare_job *job = request->job;

	request->private_.arrival_ns = now_ns;
	fs_bump(&queue->port->usage.arrivals, 1);
	fs_bump(&queue->port->usage.company, queue->length + queue->in_flight);
	fairshare_job_heartbeat(job, now_ns);
	if (fs_load(&job->keeper) == NULL) {
		atomic_compare_exchange_strong(&job->keeper, &(const struct fs_port *){NULL}, queue->port);
	}
	if (!(fs_load(&job->devices) & queue->device->bit)) {
		atomic_fetch_or(&job->devices, queue->device->bit);
	}
}

int
fairshare_enqueue(struct fairshare_queue *queue, struct fairshare_request *request, uint64_t now_ns)
{
	struct fairshare_job *job = request->job;

	if (!reserve_subqueues(queue, job->slot + 1)) {
		return -ENOMEM;
	}
	struct fs_subqueue *subqueue = &queue->subqueues[job->slot];
	bool was_empty = subqueue->first == NULL;

	queue->now_ns = now_ns;
	queue->last_order = bb_max(now_ns, queue->last_order + 1);
	request->private_.order = queue->last_order;
	request->private_.next = NULL;
	request->private_.previous = subqueue->last;
	*(was_empty ? &subqueue->first : &subqueue->last->private_.next) = request;
	subqueue->last = request;
	subqueue->job = job;
	if (was_empty) {
		fs_subqueue_enter(queue, job->slot, true);
	}
	note_arrival(queue, request, now_ns);
	queue->length++;
	TALLY(queue, job, queued, 1);
	return 0;
}

static void
count_out(struct fairshare_queue *queue, struct fairshare_job *job)
{
	TALLY(queue, job, queued, -UINT64_C(1));
	if (--queue->length == 0 && fs_load(&queue->port->floor_due)) {
		fs_store(&queue->port->floor_due, false);
	}
}

static uint64_t
held_by_all(const struct fairshare_queue *queue)
{
	uint64_t held_ns = fs_load(&queue->port->held_ns);

	FS_EACH_PEER(queue, peer) {
		held_ns += fs_load(&queue->device->ports[peer].held_ns);
	}
	return held_ns;
}

/*
 * Queues with stale copies of the tags could each give way to the other. An idle device ends all such
 * courtesy.
 */
static void
break_standoff(struct fairshare_queue *queue, uint64_t held_ns)
{
	if (held_ns > 0 || queue->standoff_ns == 0) {
		queue->standoff_ns = queue->now_ns;
	} else if (fs_before(queue->standoff_ns + STALL_NS, queue->now_ns)) {
		queue->peers = 0;
		queue->peers_ns = queue->now_ns;
		queue->standoff_ns = 0;
	}
}

static inline void
note_start(struct fairshare_queue *queue, struct fairshare_request *request, uint64_t budget_ns)
{
	queue->in_flight++;
	queue->worked = true;
	/*
	 * However large the requests are, two fit, so that one can travel while the device works on the
	 * other.
	 */
	request->private_.held_ns = bb_min(request->private_.cost_ns, budget_ns / 2 + 1);
	fs_bump(&queue->port->held_ns, request->private_.held_ns);
	fs_bump(&queue->port->usage.switches, request->job->slot != queue->last_job);
	queue->last_job = request->job->slot;
	queue->standoff_ns = 0;
	request->private_.picked_ns = queue->now_ns;
}

struct fairshare_request *
fairshare_pick(struct fairshare_queue *queue, uint64_t now_ns)
{
	if (queue->length == 0) {
		return NULL;
	}
	queue->now_ns = now_ns;
	meet_peers(queue, now_ns);

	uint64_t budget_ns = fs_load(&queue->device->budget_ns);
	uint64_t held_ns = held_by_all(queue);

	break_standoff(queue, held_ns);

	/* A choice is made even when there is no room, because it shows the peers who is waiting here. */
	struct fs_choice choice = fs_subqueue_choose(queue);

	if (held_ns >= budget_ns) {
		queue->refused_ns = now_ns;
		queue->worked = true;
		fs_bump(&queue->port->usage.refusals, choice.job != FS_NONE);
		return NULL;
	}
	if (choice.job == FS_NONE) {
		return NULL;
	}
	struct fairshare_request *request = fs_subqueue_serve(queue, choice);

	count_out(queue, request->job);
	note_start(queue, request, budget_ns);
	return request;
}

bool
fairshare_pass(struct fairshare_queue *queue, struct fairshare_request *request, uint64_t now_ns)
{
	if (queue->length > 0) {
		return false;
	}
	queue->now_ns = now_ns;
	meet_peers(queue, now_ns);

	uint64_t budget_ns = fs_load(&queue->device->budget_ns);

	if (held_by_all(queue) >= budget_ns || !fs_subqueue_pass(queue, request)) {
		return false;
	}
	note_arrival(queue, request, now_ns);
	note_start(queue, request, budget_ns);
	return true;
}

void
fairshare_cancel(struct fairshare_queue *queue, struct fairshare_request *request)
{
	uint32_t job = request->job->slot;
	struct fs_subqueue *subqueue = &queue->subqueues[job];

	if (request == subqueue->first) {
		fs_subqueue_leave(queue, job);
		fs_subqueue_unlink(subqueue, request);
		fs_subqueue_enter(queue, job, false);
	} else {
		fs_subqueue_unlink(subqueue, request);
	}
	count_out(queue, request->job);
}

void
fairshare_release(struct fairshare_queue *queue, struct fairshare_request *request)
{
	if (request->private_.held_ns > 0) {
		fs_bump(&queue->port->held_ns, -request->private_.held_ns);
		request->private_.held_ns = 0;
		queue->in_flight--;
	}
}

void
fairshare_abandon(struct fairshare_queue *queue, struct fairshare_request *request)
{
	fairshare_release(queue, request);
	fs_subqueue_refund(queue, request);
	queue->stuck = true;
}

static uint64_t
elapsed(uint64_t from_ns, uint64_t to_ns)
{
	return fs_later(from_ns, to_ns) - from_ns;
}

void
fairshare_complete(struct fairshare_queue *queue, struct fairshare_request *request, uint64_t bytes,
		   uint64_t now_ns)
{
	struct fairshare_job *job = request->job;
	struct fs_usage *usage = &queue->port->usage;

	fairshare_release(queue, request);
	queue->worked = true;
	queue->stuck = false;
	fs_store(&usage->completed_ns, now_ns);
	fs_bump(&usage->units[fs_op_cost(request->kind)], 1);
	fs_bump(&usage->units[fs_byte_cost(request->kind)], bytes);
	fs_bump(&usage->class_ns[fs_class(request)], request->private_.cost_ns);

	if (request->continues) {
		TALLY(queue, job, continuations, 1);
	} else {
		TALLY(queue, job, ops, 1);
	}
	TALLY(queue, job, bytes[request->kind], bytes);
	TALLY(queue, job, device_ns, request->private_.cost_ns);
	TALLY(queue, job, wait_ns, elapsed(request->private_.arrival_ns, request->private_.picked_ns));
	TALLY(queue, job, latencies[fs_latency_bucket(elapsed(request->private_.arrival_ns, now_ns))], 1);
}

uint64_t
fairshare_queue_length(const struct fairshare_queue *queue)
{
	return queue->length;
}
