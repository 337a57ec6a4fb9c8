/*
 * A subqueue's way to the device. Its first request pays at each of the job's caps in turn. Then the floor
 * that is longest overdue chooses, and if none is due, the policy does.
 */
#include "fairshare/reactor/queue.h"

/* Keeps a tag's step far from wrapping round, and a cost within 31 bits. */
#define COST_MAX_NS 1e9
/* Service above a floor counts towards it for no longer than this. */
#define FLOOR_AHEAD_NS (10 * BB_NS_PER_MS)
/* The most that a cap lends, and no more than its burst. */
#define CAP_OVERDRAFT_NS (10 * BB_NS_PER_MS)
/* One part in so many of the floors' time goes to their jobs' siblings, which they could otherwise starve. */
#define SIBLINGS_PART 64
#define SURVEY_INTERVAL_NS (50 * BB_NS_PER_US)

static inline const uint32_t *
cap_leaves(const struct fs_table *table, uint32_t job)
{
	return &table->links[table->jobs[job].first_link];
}

static inline const uint32_t *
floor_leaves(const struct fs_table *table, uint32_t job)
{
	return cap_leaves(table, job) + table->jobs[job].caps;
}

static inline const struct fs_meter *
meter_of(const struct fs_table *table, uint32_t row_or_leaf)
{
	return &table->meters[table->nodes[row_or_leaf].meter];
}

static bool
counts(const struct fs_table *table, uint32_t leaf, const struct fairshare_request *request)
{
	return meter_of(table, leaf)->kinds & (1U << request->kind);
}

static inline uint64_t
cost_of(const struct fairshare_queue *queue, const struct fairshare_request *request)
{
	const _Atomic double *cost_ns = queue->device->cost_ns;
	double cost = fs_load(&cost_ns[fs_op_cost(request->kind)]) +
		      (double)(int64_t)request->bytes * fs_load(&cost_ns[fs_byte_cost(request->kind)]);

	return 1 + (int64_t)(cost < COST_MAX_NS ? cost : COST_MAX_NS);
}

static uint64_t
meter_step(const struct fs_meter *meter, const struct fairshare_request *request, uint64_t cost_ns)
{
	double by_rate = meter->ns_per_op * !request->continues + (double)request->bytes * meter->ns_per_byte;
	double by_time = (double)cost_ns * meter->ns_per_device_ns;

	return (uint64_t)(0.5 + (by_rate > by_time ? by_rate : by_time));
}

/* `times` is 1, or -1 for a refund. */
static inline void
count_usage(const struct fs_meter *meter, const struct fairshare_request *request, int64_t times)
{
	if (meter->usage != NULL) {
		fs_add(meter->usage,
		       times * FS_USAGE_UNIT * (meter->ns_per_op > 0 ? !request->continues : request->bytes));
	}
}

/* Whether the request was waiting when the cap opened, a moment ago. */
static inline void
note_if_held(const struct fs_meter *meter, const struct fairshare_request *request, uint64_t opened_ns,
	     uint64_t now_ns)
{
	if (meter->usage != NULL && fs_before(request->private_.arrival_ns, opened_ns) &&
	    fs_before(now_ns, opened_ns + meter->depth_ns / 2) && !(fs_load(meter->usage) & FS_USAGE_HELD)) {
		atomic_fetch_or(meter->usage, FS_USAGE_HELD);
	}
}

/* A meter's row waits under its root, in the order of the meters' clocks, while any of its leaves waits. */
static void
meter_insert(struct fairshare_queue *queue, uint32_t leaf, uint64_t cost_ns)
{
	uint32_t row = meter_of(queue->table, leaf)->row;

	fs_tags_insert(queue, leaf, row, cost_ns);
	if (queue->places[row].position == 0) {
		fs_heap_insert(queue, row, fs_load(meter_of(queue->table, row)->clock_ns));
	}
}

static void
meter_remove(struct fairshare_queue *queue, uint32_t leaf)
{
	uint32_t row = meter_of(queue->table, leaf)->row;

	fs_tags_remove(queue, leaf, row);
	if (queue->places[row].waiting == 0) {
		fs_heap_remove(queue, row);
	}
}

/* The leaf to serve under the meter whose clock is furthest behind the time, or FS_NONE. */
static uint32_t
meter_next(struct fairshare_queue *queue, uint32_t root)
{
	if (queue->places[root].waiting == 0) {
		return FS_NONE;
	}
	const struct fs_heap_item *first = fs_heap_top(queue, root);
	uint64_t clock_ns;

	while ((clock_ns = fs_load(meter_of(queue->table, first->node)->clock_ns)) != first->key) {
		fs_heap_update(queue, first->node, clock_ns);
	}
	return fs_before(queue->now_ns, clock_ns) ? FS_NONE : fs_tags_next(queue, first->node);
}

static void
enter_floors(struct fairshare_queue *queue, uint32_t job, uint64_t cost_ns)
{
	const uint32_t *leaves = floor_leaves(queue->table, job);

	for (unsigned i = 0; i < queue->table->jobs[job].floors; i++) {
		if (counts(queue->table, leaves[i], queue->subqueues[job].first)) {
			meter_insert(queue, leaves[i], cost_ns);
		}
	}
}

static void
leave_floors(struct fairshare_queue *queue, uint32_t job)
{
	const uint32_t *leaves = floor_leaves(queue->table, job);

	for (unsigned i = 0; i < queue->table->jobs[job].floors; i++) {
		if (queue->places[leaves[i]].position != 0) {
			meter_remove(queue, leaves[i]);
		}
	}
}

/* Fails if the cap's clock is no longer `clock_ns`. */
static bool
pay_cap(const struct fairshare_queue *queue, const struct fs_meter *meter,
	const struct fairshare_request *request, uint64_t cost_ns, uint64_t clock_ns)
{
	uint64_t paid_ns =
		fs_later(clock_ns, queue->now_ns - meter->depth_ns) + meter_step(meter, request, cost_ns);

	if (!atomic_compare_exchange_strong(meter->clock_ns, &clock_ns, paid_ns)) {
		return false;
	}
	count_usage(meter, request, 1);
	note_if_held(meter, request, clock_ns, queue->now_ns);
	return true;
}

/*
 * A subqueue is away from its cap while its first request waits further on, and another job may get its turn
 * meanwhile. So one that comes back to find itself passed over goes through on an overdraft, which keeps the
 * cap shut for longer.
 */
static bool
overdraw_cap(struct fairshare_queue *queue, uint32_t leaf, const struct fairshare_request *request,
	     uint64_t cost_ns)
{
	const struct fs_meter *meter = meter_of(queue->table, leaf);
	uint64_t clock_ns = fs_load(meter->clock_ns);

	if (clock_ns - queue->now_ns >= bb_min(meter->depth_ns, CAP_OVERDRAFT_NS) ||
	    !fs_tags_lag(queue, leaf, meter->row) || !pay_cap(queue, meter, request, cost_ns, clock_ns)) {
		return false;
	}
	fs_tags_prolong(queue, leaf, meter->row, cost_ns);
	return true;
}

void
fs_subqueue_enter(struct fairshare_queue *queue, uint32_t job, bool woken)
{
	const struct fs_table *table = queue->table;
	struct fs_subqueue *subqueue = &queue->subqueues[job];

	if (subqueue->first == NULL || !fs_is_listed(table, job)) {
		return;
	}
	uint64_t cost_ns = woken ? cost_of(queue, subqueue->first) : 0;

	for (; subqueue->cap < table->jobs[job].caps; subqueue->cap++) {
		uint32_t leaf = cap_leaves(table, job)[subqueue->cap];

		if (!counts(table, leaf, subqueue->first)) {
			continue;
		}
		meter_insert(queue, leaf, cost_ns);
		if (!woken || !overdraw_cap(queue, leaf, subqueue->first, cost_ns)) {
			subqueue->state = FS_SUBQUEUE_CAPPED;
			return;
		}
		meter_remove(queue, leaf);
	}
	subqueue->state = FS_SUBQUEUE_READY;
	queue->order->insert(queue, job, cost_ns);
	enter_floors(queue, job, cost_ns);
}

void
fs_subqueue_leave(struct fairshare_queue *queue, uint32_t job)
{
	struct fs_subqueue *subqueue = &queue->subqueues[job];

	if (subqueue->state == FS_SUBQUEUE_CAPPED) {
		meter_remove(queue, cap_leaves(queue->table, job)[subqueue->cap]);
	} else if (subqueue->state == FS_SUBQUEUE_READY) {
		queue->order->remove(queue, job);
		leave_floors(queue, job);
	}
	subqueue->state = FS_SUBQUEUE_OUT;
}

/* Lets through every request that its cap now has room for. */
static void
open_caps(struct fairshare_queue *queue)
{
	for (uint32_t leaf; (leaf = meter_next(queue, FS_CAPS_ROOT)) != FS_NONE;) {
		const struct fs_node *node = &queue->table->nodes[leaf];
		const struct fs_meter *meter = meter_of(queue->table, leaf);
		struct fs_subqueue *subqueue = &queue->subqueues[node->job];
		uint64_t cost_ns = cost_of(queue, subqueue->first);

		if (pay_cap(queue, meter, subqueue->first, cost_ns, fs_heap_top(queue, FS_CAPS_ROOT)->key)) {
			fs_tags_charge(queue, leaf, meter->row, cost_ns, true);
			fs_subqueue_leave(queue, node->job);
			subqueue->cap++;
			fs_subqueue_enter(queue, node->job, true);
		}
	}
}

static struct fs_choice
choose_by_floor(struct fairshare_queue *queue, uint32_t leaf)
{
	const struct fs_node *nodes = queue->table->nodes;
	struct fs_choice choice = {.job = nodes[leaf].job,
				   .floor = meter_of(queue->table, leaf)->row,
				   .floored = &queue->subqueues[nodes[leaf].job]};

	if (choice.floored->siblings_due_ns <= 0 || queue->table->discipline != FS_BY_TAGS) {
		return choice;
	}
	uint32_t ancestors[FAIRSHARE_DEPTH_MAX];
	unsigned count = 0;

	for (uint32_t node = nodes[queue->table->jobs[choice.job].leaf].parent; node != FS_POLICY_ROOT;
	     node = nodes[node].parent) {
		ancestors[count++] = node;
	}
	uint32_t row = count > 0 ? ancestors[choice.floored->sibling_turns % count] : FS_NONE;
	uint32_t sibling = row != FS_NONE ? fs_tags_next(queue, row) : FS_NONE;

	if (sibling != FS_NONE) {
		choice.job = nodes[sibling].job;
		choice.siblings_row = row;
	}
	return choice;
}

static void
survey(struct fairshare_queue *queue)
{
	queue->survey_ns = queue->now_ns + SURVEY_INTERVAL_NS;
	if (queue->table->discipline == FS_BY_TAGS) {
		fs_tags_survey(queue, FS_POLICY_ROOT);
	}
	for (uint32_t root = FS_CAPS_ROOT; root <= FS_FLOORS_ROOT; root++) {
		if (queue->places[root].waiting > 0) {
			fs_tags_survey(queue, fs_heap_any(queue, root));
		}
	}
}

struct fs_choice
fs_subqueue_choose(struct fairshare_queue *queue)
{
	if (queue->peers != 0 && !fs_before(queue->now_ns, queue->survey_ns)) {
		survey(queue);
	}
	open_caps(queue);

	uint32_t leaf = meter_next(queue, FS_FLOORS_ROOT);

	if (fs_load(&queue->port->floor_due) != (leaf != FS_NONE)) {
		fs_store(&queue->port->floor_due, leaf != FS_NONE);
	}
	if (leaf != FS_NONE) {
		return choose_by_floor(queue, leaf);
	}
	FS_EACH_PEER(queue, peer) {
		if (fs_load(&queue->device->ports[peer].floor_due)) {
			return (struct fs_choice){.job = FS_NONE, .floor = FS_NONE};
		}
	}
	return (struct fs_choice){.job = queue->order->next(queue), .floor = FS_NONE};
}

/* All service counts towards a job's floors, whoever chose it. */
static void
charge_floors(struct fairshare_queue *queue, struct fs_choice choice, const struct fairshare_request *request)
{
	const uint32_t *leaves = floor_leaves(queue->table, choice.job);

	for (unsigned i = 0; i < queue->table->jobs[choice.job].floors; i++) {
		if (queue->places[leaves[i]].position == 0) {
			continue;
		}
		uint32_t row = meter_of(queue->table, leaves[i])->row;
		const struct fs_meter *meter = meter_of(queue->table, row);
		uint64_t step_ns = meter_step(meter, request, request->private_.cost_ns);
		uint64_t clock_ns = fs_load(meter->clock_ns);

		while (fs_before(clock_ns, queue->now_ns + FLOOR_AHEAD_NS) &&
		       !atomic_compare_exchange_weak(meter->clock_ns, &clock_ns,
						     fs_later(clock_ns, queue->now_ns - meter->depth_ns) +
							     step_ns)) {
		}
		count_usage(meter, request, 1);
		fs_tags_charge(queue, leaves[i], row, request->private_.cost_ns, row == choice.floor);
	}
}

/*
 * The calibration can tell two costs apart only if the mix of requests varies. So it makes one class dearer
 * by half for a moment, and the job is paid back exactly in the moments that follow.
 */
static uint64_t
apply_probe(const struct fairshare_queue *queue, struct fs_subqueue *subqueue,
	    const struct fairshare_request *request)
{
	uint64_t cost_ns = request->private_.cost_ns;

	if (fs_class(request) == fs_load(&queue->device->probed_class)) {
		subqueue->refund_ns += cost_ns / 2;
		return cost_ns + cost_ns / 2;
	}
	uint64_t repaid_ns = bb_min(subqueue->refund_ns, cost_ns / 3);

	subqueue->refund_ns -= repaid_ns;
	return cost_ns - repaid_ns;
}

void
fs_subqueue_unlink(struct fs_subqueue *subqueue, struct fairshare_request *request)
{
	struct fairshare_request *next = request->private_.next;

	/* The first request's `previous` is not kept up, which saves a pick from touching the second. */
	if (request == subqueue->first) {
		subqueue->first = next;
		subqueue->cap = 0;
		return;
	}
	request->private_.previous->private_.next = next;
	*(next != NULL ? &next->private_.previous : &subqueue->last) = request->private_.previous;
}

static inline void
price(struct fairshare_queue *queue, uint32_t job, struct fairshare_request *request)
{
	uint64_t token_ns = queue->table->jobs[job].token_ns[request->kind];

	request->private_.cost_ns = cost_of(queue, request);
	request->private_.charge_ns = token_ns > 0 ? token_ns * !request->continues
						   : apply_probe(queue, &queue->subqueues[job], request);
}

bool
fs_subqueue_pass(struct fairshare_queue *queue, struct fairshare_request *request)
{
	const struct fs_table *table = queue->table;
	uint32_t job = request->job->slot;

	if (table->discipline != FS_BY_TAGS || !fs_is_listed(table, job) || job >= queue->subqueue_count ||
	    table->jobs[job].caps + table->jobs[job].floors > 0) {
		return false;
	}
	FS_EACH_PEER(queue, peer) {
		if (fs_load(&fs_clock(&queue->device->clocks, FS_POLICY_ROOT)->heads[peer]) != 0) {
			return false;
		}
	}
	price(queue, job, request);
	fs_tags_pass(queue, table->jobs[job].leaf, request->private_.cost_ns, request->private_.charge_ns);
	return true;
}

static void
count_siblings_part(struct fs_subqueue *floored, int32_t cost_ns)
{
	if (floored->siblings_due_ns > 0) {
		floored->siblings_due_ns -= cost_ns;
		floored->sibling_turns++;
	} else {
		floored->siblings_due_ns += cost_ns / (SIBLINGS_PART - 1) + 1;
	}
}

static inline void
charge_policy(struct fairshare_queue *queue, struct fs_choice choice, const struct fairshare_request *request)
{
	uint64_t charge_ns = request->private_.charge_ns;

	if (choice.siblings_row != FS_POLICY_ROOT) {
		fs_tags_charge(queue, queue->table->jobs[choice.job].leaf, choice.siblings_row, charge_ns,
			       true);
		fs_tags_charge(queue, choice.siblings_row, FS_POLICY_ROOT, charge_ns, false);
	} else {
		queue->order->served(queue, choice.job, charge_ns, choice.floor == FS_NONE);
	}
	if (choice.floored != NULL) {
		count_siblings_part(choice.floored, (int32_t)request->private_.cost_ns);
	}
}

struct fairshare_request *
fs_subqueue_serve(struct fairshare_queue *queue, struct fs_choice choice)
{
	const struct fs_entry *entry = &queue->table->jobs[choice.job];
	struct fs_subqueue *subqueue = &queue->subqueues[choice.job];
	struct fairshare_request *request = subqueue->first;

	price(queue, choice.job, request);
	fs_subqueue_unlink(subqueue, request);
	charge_policy(queue, choice, request);
	if (entry->floors > 0) {
		charge_floors(queue, choice, request);
	}
	if (subqueue->first == NULL || entry->caps > 0) {
		fs_subqueue_leave(queue, choice.job);
		fs_subqueue_enter(queue, choice.job, true);
	} else if (entry->floors > 0 && subqueue->first->kind != request->kind) {
		leave_floors(queue, choice.job);
		enter_floors(queue, choice.job, cost_of(queue, subqueue->first));
	}
	return request;
}

void
fs_subqueue_refund(struct fairshare_queue *queue, const struct fairshare_request *request)
{
	const struct fs_table *table = queue->table;
	uint32_t job = request->job->slot;

	if (table->discipline == FS_BY_TAGS) {
		fs_tags_refund(queue, table->jobs[job].leaf, FS_POLICY_ROOT, request->private_.charge_ns);
	}
	for (unsigned i = 0; i < table->jobs[job].caps + table->jobs[job].floors; i++) {
		uint32_t leaf = cap_leaves(table, job)[i];
		uint32_t row = meter_of(table, leaf)->row;
		const struct fs_meter *meter = meter_of(table, row);

		if (counts(table, leaf, request)) {
			uint64_t step_ns = meter_step(meter, request, request->private_.cost_ns);
			uint64_t clock_ns = fs_add(meter->clock_ns, -step_ns) - step_ns;

			count_usage(meter, request, -1);
			if (queue->places[row].position != 0) {
				fs_heap_update(queue, row, clock_ns);
			}
		}
	}
}
