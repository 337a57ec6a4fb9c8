/* The three ways of choosing among ready subqueues: by tags, by arrival, and by the ThemisIO paper's draw. */
#include "fairshare/reactor/queue.h"
#include "util/random.h"

/* For so long after the budget held a queue back, the device counts as contended. */
#define CONTENDED_NS (10 * BB_NS_PER_MS)

/*
 * Among this many waiting jobs, strict turns would leave each small reply a message of its own, which costs
 * several times the request. So a job's turn lasts for this much device time, as if it were one request.
 */
#define CROWD 16
#define TURN_NS (100 * BB_NS_PER_US)

static inline uint32_t
leaf_of(const struct fairshare_queue *queue, uint32_t job)
{
	return queue->table->jobs[job].leaf;
}

static void
tags_insert(struct fairshare_queue *queue, uint32_t job, uint64_t cost_ns)
{
	queue->turn.ready_subqueues++;
	fs_tags_insert(queue, leaf_of(queue, job), FS_POLICY_ROOT, cost_ns);
}

static void
tags_remove(struct fairshare_queue *queue, uint32_t job)
{
	queue->turn.ready_subqueues--;
	queue->turn.left_ns = job == queue->turn.job ? 0 : queue->turn.left_ns;
	fs_tags_remove(queue, leaf_of(queue, job), FS_POLICY_ROOT);
}

static uint32_t
tags_next(struct fairshare_queue *queue)
{
	if (queue->turn.left_ns > 0) {
		return queue->turn.job;
	}
	uint32_t leaf = fs_tags_next(queue, FS_POLICY_ROOT);

	return leaf == FS_NONE ? FS_NONE : queue->table->nodes[leaf].job;
}

static void
tags_served(struct fairshare_queue *queue, uint32_t job, uint64_t cost_ns, bool in_turn)
{
	uint32_t leaf = leaf_of(queue, job);
	struct fs_turn *turn = &queue->turn;

	if (in_turn && turn->left_ns > 0) {
		fs_tags_prolong(queue, leaf, FS_POLICY_ROOT, cost_ns);
		turn->left_ns -= bb_min(turn->left_ns, cost_ns);
		return;
	}
	if (in_turn && turn->ready_subqueues >= CROWD && cost_ns < TURN_NS / 4) {
		turn->job = job;
		turn->left_ns = TURN_NS - cost_ns;
	}
	fs_tags_charge(queue, leaf, FS_POLICY_ROOT, cost_ns, in_turn);
	fs_look_ahead(queue, leaf);
}

static void
show_oldest(const struct fairshare_queue *queue)
{
	fs_store(&queue->port->oldest,
		 queue->places[FS_POLICY_ROOT].waiting > 0 ? fs_heap_top(queue, FS_POLICY_ROOT)->key : 0);
}

static void
arrival_insert(struct fairshare_queue *queue, uint32_t job, uint64_t cost_ns)
{
	(void)cost_ns;
	fs_heap_insert(queue, leaf_of(queue, job), queue->subqueues[job].first->private_.order);
	show_oldest(queue);
}

static void
arrival_remove(struct fairshare_queue *queue, uint32_t job)
{
	fs_heap_remove(queue, leaf_of(queue, job));
	show_oldest(queue);
}

static uint32_t
arrival_next(struct fairshare_queue *queue)
{
	if (queue->places[FS_POLICY_ROOT].waiting == 0) {
		return FS_NONE;
	}
	const struct fs_heap_item *first = fs_heap_top(queue, FS_POLICY_ROOT);

	/*
	 * While the budget has room for everybody, taking turns would only make the reactors wait for each
	 * other.
	 */
	if (fs_before(queue->now_ns, queue->refused_ns + CONTENDED_NS)) {
		FS_EACH_PEER(queue, peer) {
			uint64_t oldest = fs_load(&queue->device->ports[peer].oldest);

			if (oldest != 0 && fs_before(oldest, first->key)) {
				return FS_NONE;
			}
		}
	}
	return queue->table->nodes[first->node].job;
}

static void
arrival_served(struct fairshare_queue *queue, uint32_t job, uint64_t cost_ns, bool in_turn)
{
	(void)cost_ns;
	(void)in_turn;
	if (queue->subqueues[job].first != NULL) {
		fs_heap_update(queue, leaf_of(queue, job), queue->subqueues[job].first->private_.order);
		show_oldest(queue);
	}
}

/* The tree's size is a power of two, so its last element is the sum of all. */
static void
add_tickets(struct fairshare_queue *queue, uint32_t job, uint64_t tickets)
{
	for (uint32_t i = job + 1; i <= queue->ticket_count; i += i & -i) {
		queue->tickets[i - 1] += tickets;
	}
}

static void
draw_insert(struct fairshare_queue *queue, uint32_t job, uint64_t cost_ns)
{
	(void)cost_ns;
	add_tickets(queue, job, queue->table->jobs[job].tickets);
}

static void
draw_remove(struct fairshare_queue *queue, uint32_t job)
{
	add_tickets(queue, job, -(uint64_t)queue->table->jobs[job].tickets);
}

static uint32_t
draw_next(struct fairshare_queue *queue)
{
	uint64_t total = queue->tickets[queue->ticket_count - 1];

	if (total == 0) {
		return FS_NONE;
	}
	uint64_t ticket = bb_random_below(&queue->random, total);
	uint32_t job = 0;

	for (uint32_t span = queue->ticket_count / 2; span > 0; span /= 2) {
		if (queue->tickets[job + span - 1] <= ticket) {
			ticket -= queue->tickets[job + span - 1];
			job += span;
		}
	}
	return job;
}

static void
draw_served(struct fairshare_queue *queue, uint32_t job, uint64_t cost_ns, bool in_turn)
{
	/* A draw has no memory. */
	(void)queue;
	(void)job;
	(void)cost_ns;
	(void)in_turn;
}

const struct fs_order fs_orders[] = {
	[FS_BY_TAGS] = {tags_insert, tags_remove, tags_next, tags_served},
	[FS_BY_ARRIVAL] = {arrival_insert, arrival_remove, arrival_next, arrival_served},
	[FS_BY_DRAW] = {draw_insert, draw_remove, draw_next, draw_served},
};
