#include "sim/cluster/scenario.h"

#include <stdio.h>

#include "sim/cluster/faults/faults.h"
#include "sim/cluster/machine/chance.h"
#include "sim/cluster/machine/trace.h"
#include "sim/cluster/model/checks.h"
#include "sim/cluster/model/describe.h"
#include "sim/cluster/site/site.h"
#include "sim/cluster/workload/crowd.h"
#include "sim/cluster/workload/plan.h"
#include "sim/cluster/workload/programs.h"
#include "sim/cluster/workload/wiretap.h"

/*
 * Long enough for every packet that a partition has held to be sent again, and for its request to be served.
 */
#define SETTLE_NS MILLISECONDS(400)

#define PATIENCE_NS SECONDS(300)
#define LOOK_AGAIN_NS MILLISECONDS(20)

/* A target looks for objects that no file wants at least this often, which bounds how long one may leak. */
#define COLLECTION_PERIOD_NS SECONDS(600)

static struct node *operator_node;

/* ---- Waiting ---- */

static void
await(bool (*is_done)(void), const char *what)
{
	if (schedule_run_until(is_done, PATIENCE_NS)) {
		return;
	}
	EACH_OP(op) {
		if (op->returned_ns == NEVER) {
			sim_fail("%s; %s has yet to return", what, describe_question(op).text);
		}
	}
	sim_fail("%s", what);
}

static bool
targets_are_ready(void)
{
	EACH_HOST(host) {
		if (!host_is_ready(host)) {
			return false;
		}
	}
	return true;
}

static bool
operator_is_idle(void)
{
	return client_on(operator_node)->program == NULL;
}

/*
 * Runs a program to its end, in a process of its own. Its files' data goes to `target`, unless that is NULL.
 */
static void
run_alone(void (*program)(struct client *client), const struct host *target)
{
	struct bbio_options options;

	client_default_options(&options);
	if (target != NULL && g_site.source != SITE_ALONE) {
		snprintf(options.targets, sizeof(options.targets), "%s", target->node->name);
	}
	struct client *client = client_start(operator_node, &options);

	client_run(client, program);
	await(operator_is_idle, "a call does not end, though there is no fault");
	client_kill(client);
}

/* ---- The steps ---- */

static void
start_site(void)
{
	EACH_HOST(host) {
		host_start(host);
	}
	await(targets_are_ready, "the targets do not start");
	schedule_run_for(SETTLE_NS);
	operator_node = plan_create_node('o', 0);
	run_alone(program_prepare, NULL);
	if (g_plan.fills_a_store) {
		run_alone(program_fill, &g_site.hosts[0]);
	}
}

static void
run_round(void)
{
	faults_arm(g_plan.client_count * g_plan.ops_per_round);
	crowd_run(program_random);
	await(crowd_is_idle, "a call does not end");
	/* A drain may have been asked for, and faults may be waiting for its steps. */
	if (faults_await_commands()) {
		schedule_run_for(SETTLE_NS);
	}
	faults_disarm();
	await(faults_are_over, "a target does not stop, or does not start again");
	schedule_run_for(SETTLE_NS);
	history_note_calm();
	TRACE(TRACE_CALLS, "all is calm");
	run_alone(program_inspect, NULL);
}

/* doc/safety.md: what a process may still hold on a target, unknown to it, until it ends. */
static bool
may_leave_file_open(const struct op *op)
{
	if (op->caller->ended_ns != NEVER || (op->kind != OP_OPEN && op->kind != OP_CLOSE)) {
		return false;
	}
	return op_is_in_doubt(op) || drive_may_fail(op);
}

/* A process's end frees all that it holds, and so would hide an open file that it has never been told of. */
static void
close_all_files(void)
{
	unsigned excused_count = 0;

	crowd_run(program_close_files);
	await(crowd_is_idle, "a close does not end");
	EACH_OP(op) {
		excused_count += may_leave_file_open(op);
	}
	for (uint64_t deadline_ns = g_now_ns + PATIENCE_NS; site_open_file_count() > excused_count;) {
		if (g_now_ns > deadline_ns) {
			sim_fail("every file has been closed, and the targets still have %u open",
				 site_open_file_count());
		}
		schedule_run_for(LOOK_AGAIN_NS);
	}
}

static void
check_history(void)
{
	check_errors();
	check_names();
	check_contents();
	check_sizes();
	check_times();
	check_space();
	check_locks();
}

static void
check_for_leaks(void)
{
	uint64_t deadline_ns = g_now_ns + COLLECTION_PERIOD_NS + PATIENCE_NS;

	EACH_HOST(host) {
		for (const char *leak; (leak = host_find_leak(host)) != NULL;) {
			if (g_now_ns > deadline_ns) {
				sim_fail("all files and clients are gone, and %s %s", host->node->name, leak);
			}
			schedule_run_for(LOOK_AGAIN_NS);
		}
	}
}

void
scenario_run(uint64_t seed, enum sabotage sabotage)
{
	g_chance = bb_random(&seed);
	g_wiretap = wiretap;
	g_call_begun = faults_note_call;
	g_command_submitted = faults_note_command;
	plan_draw();
	faults_draw_weights();
	sabotage_apply(sabotage);

	start_site();
	crowd_create();
	for (unsigned round = 0; round < g_plan.round_count; round++) {
		run_round();
	}
	EACH_HOST(host) {
		host_audit(host);
	}
	if (chance_one_in(2)) {
		close_all_files();
	}
	crowd_end();
	run_alone(program_remove_all, NULL);
	check_history();
	check_for_leaks();
}
