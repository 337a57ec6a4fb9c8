#include "sim/cluster/faults/faults.h"

#include "sim/cluster/faults/fault.h"
#include "sim/cluster/machine/chance.h"
#include "sim/cluster/machine/trace.h"
#include "sim/cluster/workload/plan.h"

#define FAULTS_MAX 8
#define DRAIN_COMMANDS 80 /* about as many as a drain gives the drives */
#define LOOK_AGAIN_NS MILLISECONDS(5)

static const struct fault_kind *const kinds[] = {
	&fault_kill_target,  &fault_cut_power,	       &fault_stop_target,    &fault_pause_target,
	&fault_drain_target, &fault_stall_drive,       &fault_hang_drive,     &fault_fail_drive,
	&fault_partition,    &fault_break_connections, &fault_take_etcd_away, &fault_pause_client,
	&fault_kill_client,
};

static unsigned weights[BB_COUNT_OF(kinds)];
static unsigned total_weight;
static struct fault faults[FAULTS_MAX];

void
faults_draw_weights(void)
{
	for (unsigned i = 0; i < BB_COUNT_OF(kinds); i++) {
		weights[i] = plan_vary(kinds[i]->weight);
		if (kinds[i] == &fault_take_etcd_away && g_site.source != SITE_ETCD) {
			weights[i] = 0;
		}
		/* Only a long partition makes a target give a live process up. */
		if (kinds[i] == &fault_partition && g_plan.outage_max_ns > g_plan.timeout_ns) {
			weights[i] *= 4;
		}
		total_weight += weights[i];
	}
}

/* ---- A fault's life ---- */

static void
forget(struct fault *fault)
{
	event_cancel(&fault->event);
	fault_release_host(fault);
	*fault = (struct fault){0};
}

static void
try_to_end(struct event *event)
{
	struct fault *fault = BB_CONTAINER_OF(event, struct fault, event);

	if (fault->kind->end != NULL && !fault->kind->end(fault)) {
		event_set(event, g_now_ns + chance_below(LOOK_AGAIN_NS), try_to_end);
		return;
	}
	if (fault->kind->end != NULL) {
		TRACE(TRACE_CALLS, "fault over: %s", fault->kind->name);
	}
	fault->incident->ended_ns = g_now_ns;
	forget(fault);
}

static uint64_t
draw_duration_ns(void)
{
	uint64_t most_ns = g_plan.outage_max_ns;

	return chance_one_in(3) ? chance_between(most_ns * 3 / 4, most_ns)
				: chance_of_any_scale(MILLISECONDS(1), most_ns);
}

/*
 * A drain of these few files is soon over, so a fault that came at random would seldom meet one. The round's
 * other faults therefore wait for one of the drives' next commands, most of which are the drain's steps.
 */
static void
aim_the_others_at_the_drain(void)
{
	for (struct fault *fault = faults; fault < faults + FAULTS_MAX; fault++) {
		if (fault->calls_left > 0 && !chance_one_in(4)) {
			fault->calls_left = 0;
			fault->aims_at_reply = false;
			fault->commands_left = chance_between(1, DRAIN_COMMANDS);
		}
	}
}

static void
strike(struct event *event)
{
	struct fault *fault = BB_CONTAINER_OF(event, struct fault, event);

	event_set(event, g_now_ns + (fault->kind->end != NULL ? draw_duration_ns() : 0), try_to_end);
	fault->incident = history_add_incident(fault->kind->incident, 0);
	if (!fault->kind->begin(fault)) {
		TRACE(TRACE_CALLS, "fault: %s: nothing to strike", fault->kind->name);
		g_history.incident_count--;
		forget(fault);
	} else if (fault->kind == &fault_drain_target) {
		aim_the_others_at_the_drain();
	}
}

/* ---- When it strikes ---- */

void
faults_arm(unsigned call_count)
{
	unsigned common_call = 1 + chance_below(call_count);

	/* Half of the faults strike at about the same time. */
	for (unsigned i = 0; i < g_plan.faults_per_round && total_weight > 0; i++) {
		faults[i].kind = kinds[chance_weighted(weights, BB_COUNT_OF(kinds))];
		faults[i].calls_left = chance_one_in(2) ? common_call : 1 + chance_below(call_count);
		faults[i].aims_at_reply = chance_one_in(2);
	}
}

void
faults_note_call(void)
{
	for (struct fault *fault = faults; fault < faults + FAULTS_MAX; fault++) {
		if (fault->calls_left > 0 && --fault->calls_left == 0 && !fault->aims_at_reply) {
			event_set(&fault->event,
				  g_now_ns + chance_of_any_scale(MICROSECONDS(10), MILLISECONDS(3)), strike);
		}
	}
}

void
faults_note_reply(struct host *replier, struct node *hearer)
{
	for (struct fault *fault = faults; fault < faults + FAULTS_MAX; fault++) {
		if (fault->aims_at_reply && fault->calls_left == 0 && fault->aimed_host == NULL &&
		    chance_one_in(2)) {
			fault->aimed_host = replier;
			fault->aimed_node = hearer;
			event_set(&fault->event, g_now_ns, strike);
		}
	}
}

void
faults_note_command(void)
{
	for (struct fault *fault = faults; fault < faults + FAULTS_MAX; fault++) {
		if (fault->commands_left > 0 && --fault->commands_left == 0) {
			fault->aimed_host = host_on(g_process->node);
			event_set(&fault->event, g_now_ns, strike);
		}
	}
}

bool
faults_await_commands(void)
{
	for (const struct fault *fault = faults; fault < faults + FAULTS_MAX; fault++) {
		if (fault->commands_left > 0) {
			return true;
		}
	}
	return false;
}

void
faults_disarm(void)
{
	for (struct fault *fault = faults; fault < faults + FAULTS_MAX; fault++) {
		if (fault->incident == NULL) {
			forget(fault);
		}
	}
}

bool
faults_are_over(void)
{
	for (const struct fault *fault = faults; fault < faults + FAULTS_MAX; fault++) {
		if (fault->kind != NULL) {
			return false;
		}
	}
	return true;
}
