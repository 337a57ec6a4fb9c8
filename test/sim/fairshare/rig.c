#include "sim/fairshare/rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "unit/unit.h"

#define POLL_NS (100 * BB_NS_PER_US)

struct rig_request {
	struct fairshare_request request;
	struct rig_load *load;
	unsigned queue;
	bool queued;
	uint64_t arrival_ns;
	uint64_t due_ns;
	uint64_t device_ns;
	TAILQ_ENTRY(rig_request) link;
};

static void *
need(void *pointer)
{
	if (pointer == NULL) {
		abort();
	}
	return pointer;
}

void
rig_set_speed(struct rig *rig, double bytes_per_sec, double op_ns)
{
	for (int kind = 0; kind < FAIRSHARE_KINDS; kind++) {
		rig->op_ns[kind] = op_ns;
		rig->byte_ns[kind] = 1e9 / bytes_per_sec;
	}
}

struct rig *
rig_create(const char *policy, unsigned queue_count)
{
	struct rig *rig = need(calloc(1, sizeof(*rig)));

	rig->fs = need(fairshare_create());
	rig->device = need(fairshare_device_create(rig->fs, "model"));
	rig->queue_count = queue_count;
	for (unsigned i = 0; i < queue_count; i++) {
		rig->queues[i] = need(fairshare_queue_create(rig->device));
		TAILQ_INIT(&rig->in_flight[i]);
	}
	rig->now_ns = 1000 * SECONDS;
	rig_set_speed(rig, RIG_RATE, 0);
	ASSERT_EQ(fairshare_set_policy(rig->fs, policy, NULL), 0);
	return rig;
}

void
rig_tell(struct rig *rig)
{
	const double cost_ns[FAIRSHARE_COSTS] = {rig->op_ns[FAIRSHARE_READ] + 0.001,
						 rig->op_ns[FAIRSHARE_WRITE] + 0.001,
						 rig->op_ns[FAIRSHARE_META] + 0.001,
						 rig->byte_ns[FAIRSHARE_READ], rig->byte_ns[FAIRSHARE_WRITE]};

	fairshare_set_costs(rig->fs, cost_ns);
	fairshare_device_set_budget(rig->device, 600);
}

struct rig *
rig_create_told(const char *policy, unsigned queue_count)
{
	struct rig *rig = rig_create(policy, queue_count);

	rig_tell(rig);
	return rig;
}

static unsigned
request_count(const struct rig_load *load)
{
	return load->depth * __builtin_popcount(load->queues);
}

void
rig_destroy(struct rig *rig)
{
	for (unsigned i = 0; i < rig->queue_count; i++) {
		struct rig_request *request;

		TAILQ_FOREACH(request, &rig->in_flight[i], link) {
			fairshare_complete(rig->queues[i], &request->request, 0, rig->now_ns);
		}
	}
	while (rig->loads != NULL) {
		struct rig_load *load = rig->loads;

		for (unsigned i = 0; i < request_count(load); i++) {
			if (load->requests[i].queued) {
				fairshare_cancel(rig->queues[load->requests[i].queue],
						 &load->requests[i].request);
			}
		}
		fairshare_job_leave(rig->fs, load->job, rig->now_ns);
		rig->loads = load->next;
		free(load->requests);
		free(load);
	}
	for (unsigned i = 0; i < rig->queue_count; i++) {
		fairshare_queue_destroy(rig->queues[i]);
	}
	fairshare_device_destroy(rig->device);
	fairshare_destroy(rig->fs);
	free(rig);
}

struct rig_load *
rig_add(struct rig *rig, struct rig_load given)
{
	struct rig_load *load = need(malloc(sizeof(*load)));
	struct fairshare_claim claim = {.id = given.id,
					.user = given.user ?: "u",
					.group = given.group ?: "g",
					.account = given.account ?: "",
					.uid = given.uid,
					.gid = given.uid + 1000,
					.size = given.size ?: 1,
					.bandwidth_bytes_per_sec = given.bandwidth};

	*load = given;
	load->bytes = load->kind == FAIRSHARE_META ? 0 : load->bytes ?: RIG_PIECE;
	load->depth = load->depth ?: 32;
	load->queues = load->queues ?: 1;
	load->requests = need(calloc(request_count(load), sizeof(*load->requests)));
	load->next = rig->loads;
	rig->loads = load;
	TAILQ_INIT(&load->thinking);
	ASSERT_EQ(fairshare_job_join(rig->fs, &claim, rig->now_ns, &load->job, &load->message), 0);

	struct rig_request *request = load->requests;

	for (unsigned queue = 0; queue < rig->queue_count; queue++) {
		for (unsigned i = 0; i < load->depth && load->queues & (1U << queue); i++, request++) {
			*request = (struct rig_request){.load = load, .queue = queue};
			TAILQ_INSERT_TAIL(&load->thinking, request, link);
		}
	}
	return load;
}

static void
start(struct rig *rig, struct rig_request *request)
{
	enum fairshare_kind kind = request->request.kind;

	request->queued = false;
	request->device_ns =
		(uint64_t)(rig->op_ns[kind] + (double)request->request.bytes * rig->byte_ns[kind]);
	rig->busy_until_ns = bb_max(rig->busy_until_ns, rig->now_ns) + request->device_ns;
	request->due_ns = rig->busy_until_ns + rig->latency_ns;
	rig->overtakings += request->arrival_ns < rig->last_arrival_ns;
	rig->last_arrival_ns = request->arrival_ns;
	TAILQ_INSERT_TAIL(&rig->in_flight[request->queue], request, link);
}

static void
submit(struct rig *rig, struct rig_request *request)
{
	struct rig_load *load = request->load;

	request->request =
		(struct fairshare_request){.job = load->job, .kind = load->kind, .bytes = load->bytes};
	request->request.continues = load->sent++ % (load->pieces ?: 1) != 0;
	request->arrival_ns = rig->now_ns;
	request->queued = true;
	load->outstanding++;
	if (rig->tries_passing && !(rig->descheduled & (1U << request->queue)) &&
	    fairshare_pass(rig->queues[request->queue], &request->request, rig->now_ns)) {
		load->passes++;
		start(rig, request);
	} else if (fairshare_enqueue(rig->queues[request->queue], &request->request, rig->now_ns) != 0) {
		abort();
	}
}

static void
finish(struct rig *rig, struct rig_request *request)
{
	struct rig_load *load = request->load;

	fairshare_complete(rig->queues[request->queue], &request->request, request->request.bytes,
			   rig->now_ns);
	load->outstanding--;
	load->ops++;
	load->device_ns += request->device_ns;
	load->worst_latency_ns = bb_max(load->worst_latency_ns, rig->now_ns - request->arrival_ns);
	request->due_ns = rig->now_ns + load->think_ns;
	if (load->think_ns == 0 && !load->stopped) {
		submit(rig, request);
	} else {
		TAILQ_INSERT_TAIL(&load->thinking, request, link);
	}
}

/* Returns whether it started anything. */
static bool
poll_queue(struct rig *rig, unsigned index)
{
	struct fairshare_request *picked;
	struct rig_request *request;
	bool started = false;

	fairshare_queue_poll(rig->queues[index], rig->now_ns);
	while ((request = TAILQ_FIRST(&rig->in_flight[index])) != NULL && request->due_ns <= rig->now_ns) {
		TAILQ_REMOVE(&rig->in_flight[index], request, link);
		finish(rig, request);
	}
	while ((picked = fairshare_pick(rig->queues[index], rig->now_ns)) != NULL) {
		start(rig, BB_CONTAINER_OF(picked, struct rig_request, request));
		started = true;
	}
	return started;
}

/* Returns when the next request is to be sent. Loads that do not think are looked at once a tick. */
static uint64_t
send_due(struct rig *rig, bool all_loads)
{
	uint64_t next_ns = UINT64_MAX;
	bool any_thinks = false;

	for (struct rig_load *load = rig->loads; load != NULL && (all_loads || rig->any_thinks);
	     load = load->next) {
		struct rig_request *request;

		any_thinks |= load->think_ns > 0;
		while (!load->stopped && (request = TAILQ_FIRST(&load->thinking)) != NULL) {
			if (request->due_ns > rig->now_ns) {
				next_ns = bb_min(next_ns, request->due_ns);
				break;
			}
			TAILQ_REMOVE(&load->thinking, request, link);
			submit(rig, request);
		}
	}
	rig->any_thinks = any_thinks;
	return next_ns;
}

static void
step(struct rig *rig, uint64_t end_ns)
{
	bool ticks = rig->now_ns >= rig->tick_ns;

	if (ticks) {
		fairshare_tick(rig->fs, rig->now_ns);
		rig->tick_ns = rig->now_ns + MS;
	}
	send_due(rig, ticks);
	for (bool again = true; again;) {
		again = false;
		for (unsigned i = 0; i < rig->queue_count; i++) {
			again |=
				!(rig->descheduled & (1U << i)) && poll_queue(rig, i) && rig->queue_count > 1;
		}
	}
	uint64_t next_ns = bb_min(bb_min(end_ns, rig->now_ns + POLL_NS), send_due(rig, false));

	for (unsigned i = 0; i < rig->queue_count; i++) {
		const struct rig_request *first = TAILQ_FIRST(&rig->in_flight[i]);

		if (first != NULL && !(rig->descheduled & (1U << i))) {
			next_ns = bb_min(next_ns, first->due_ns);
		}
	}
	rig->now_ns = bb_max(next_ns, rig->now_ns + 1);
}

void
rig_run(struct rig *rig, uint64_t ns)
{
	for (uint64_t end_ns = rig->now_ns + ns; rig->now_ns < end_ns;) {
		step(rig, end_ns);
	}
	rig->measured_ns += ns;
}

void
rig_measure(struct rig *rig, uint64_t ns)
{
	for (struct rig_load *load = rig->loads; load != NULL; load = load->next) {
		load->ops = load->passes = load->device_ns = load->worst_latency_ns = 0;
	}
	rig->overtakings = 0;
	rig->measured_ns = 0;
	rig_run(rig, ns);
}

void
rig_settle_and_measure(struct rig *rig, uint64_t ns)
{
	rig_run(rig, 100 * MS);
	rig_measure(rig, ns);
}

double
rig_share(const struct rig *rig, const struct rig_load *load)
{
	return (double)load->device_ns / (double)rig->measured_ns;
}

double
rig_ios(const struct rig *rig, const struct rig_load *load)
{
	return (double)load->ops * 1e9 / (double)rig->measured_ns;
}

double
rig_rate(const struct rig *rig, const struct rig_load *load)
{
	return rig_ios(rig, load) * (double)load->bytes;
}

double
rig_use(const struct rig *rig)
{
	double use = 0;

	for (const struct rig_load *load = rig->loads; load != NULL; load = load->next) {
		use += rig_share(rig, load);
	}
	return use;
}

int
rig_limit_job(struct rig *rig, const char *id, struct fairshare_limits limits, struct bb_error *error)
{
	struct fairshare_job_settings settings;

	fairshare_get_job(rig->fs, id, &settings);
	settings.limits = limits;
	return fairshare_set_job(rig->fs, &settings, error);
}

int
rig_limit(struct rig *rig, enum fairshare_level level, const char *name, double weight,
	  struct fairshare_limits limits)
{
	struct fairshare_label_settings settings;

	fairshare_get_label(rig->fs, level, name, &settings);
	settings.weight = weight;
	settings.limits = limits;
	return fairshare_set_label(rig->fs, &settings, NULL);
}

struct search {
	const char *id;
	struct fairshare_job_report found;
};

static void
match_job(void *context, const struct fairshare_job_report *report)
{
	struct search *search = context;

	if (strcmp(report->effective.id, search->id) == 0) {
		search->found = *report;
	}
}

struct fairshare_job_report
rig_report(struct rig *rig, const char *id)
{
	struct search search = {.id = id};

	ASSERT_EQ(fairshare_refresh(rig->fs, rig->now_ns), 0);
	fairshare_each_job(rig->fs, match_job, &search);
	return search.found;
}

static void
copy_device(void *context, const struct fairshare_device_report *report)
{
	*(struct fairshare_device_report *)context = *report;
}

struct fairshare_device_report
rig_device_report(const struct rig *rig)
{
	struct fairshare_device_report report;

	fairshare_each_device(rig->fs, copy_device, &report);
	return report;
}

void
rig_assert_within(double actual, double low, double high, const char *what, const char *file, int line)
{
	char text[512];

	snprintf(text, sizeof(text), "%s is %.6g, not from %.6g to %.6g", what, actual, low, high);
	CU_assertImplementation(actual >= low && actual <= high, line, text, file, "", CU_TRUE);
}
