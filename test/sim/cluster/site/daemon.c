#include "sim/cluster/site/daemon.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cluster/etcd.h"
#include "sim/cluster/machine/chance.h"
#include "sim/cluster/machine/trace.h"

#define BUFFERS_PER_REACTOR 8
#define ETCD_ADDRESS "etcd://etcd:2379/sim"

/* ---- Its configuration ---- */

static int
submit(struct drive_command *command)
{
	disk_submit(BB_CONTAINER_OF(command->drive, struct attached_disk, drive)->disk, command);
	return 0;
}

static void
describe_store(struct daemon *daemon, struct store_config *config)
{
	config->drive_count = daemon->host->disk_count;
	config->drive_timeout_ns = g_site.drive_timeout_ns;
	for (unsigned i = 0; i < config->drive_count; i++) {
		struct disk *disk = &daemon->host->disks[i];

		daemon->disks[i].disk = disk;
		daemon->disks[i].drive = (struct drive){
			.name = disk->name,
			.size_bytes = disk->medium.size_bytes,
			.needs_flush = disk_has_cache(disk),
			.memory = disk->is_mapped ? (char *)disk->medium.bytes : NULL,
			.submit = submit,
		};
		config->drives[i] = &daemon->disks[i].drive;
	}
}

/* No store is ever swapped for another, so no member has a reason to object to one. */
static void
expel(void *context, const struct bb_error *why)
{
	sim_fail("%s is expelled: %s", ((struct daemon *)context)->process->name, why->text);
}

static void
describe_cluster(struct daemon *daemon, struct cluster_config *config)
{
	struct host *self = daemon->host;

	config->address = node_address(self->node, CONTROL_PORT);
	config->context = daemon;
	config->expel = expel;
	if (g_site.source == SITE_ALONE) {
		return;
	}
	config->name = self->node->name;
	if (g_site.source == SITE_ETCD) {
		config->source = ETCD_ADDRESS;
		etcd_open(ETCD_ADDRESS, NULL, &config->etcd, NULL);
		return;
	}
	config->source = "the cluster file";
	config->seeds = daemon->seeds;
	EACH_HOST(host) {
		struct cluster_seed *seed = &daemon->seeds[config->seed_count++];

		snprintf(seed->name, sizeof(seed->name), "%s", host->node->name);
		seed->address = node_address(host->node, CONTROL_PORT);
	}
}

/* ---- Its life, on a fiber of the first core ---- */

static void
set_up(struct daemon *daemon)
{
	union bb_address address = node_address(daemon->host->node, CONTROL_PORT);
	struct target_config config = {.server.buffers_per_reactor = BUFFERS_PER_REACTOR,
				       .scrub_interval_ns = g_site.scrub_interval_ns};
	struct bb_error error;

	daemon->fairshare = fairshare_create();
	fabric_listen(&address, NULL, FABRIC_MSG, &daemon->listener, &error);
	gate_bind(&daemon->gate, &daemon->target);
	describe_store(daemon, &config.store);
	describe_cluster(daemon, &config.cluster);
	if (target_create(&daemon->target, &daemon->cores[0].loop->env, &config, &error) != 0) {
		sim_fail("%s cannot be made: %s", daemon->process->name, error.text);
	}
	cores_start(daemon);
}

static void
serve(struct daemon *daemon)
{
	TRACE(TRACE_CALLS, "is ready");
	daemon->is_ready = true;
	while (!daemon->target.is_stopping) {
		condition_wait(daemon->target.env, &daemon->stop_asked, UINT64_MAX);
	}
}

/* A step that has begun is undone, even if it failed. */
static int
run_steps(struct daemon *daemon, struct bb_error *error)
{
	struct target *target = &daemon->target;
	struct bb_error unload_error;
	int rc = target_load(target, error);

	if (rc == 0) {
		rc = target_prepare(target, error);
		if (rc == 0) {
			gate_open(&daemon->gate);
			rc = target_join(target, error);
			if (rc == 0) {
				serve(daemon);
			}
			target_leave(target);
			gate_close(&daemon->gate);
		}
		target_dismiss(target);
	}
	if (target_unload(target, &unload_error) != 0 && rc == 0) {
		sim_fail("%s cannot stop: %s", daemon->process->name, unload_error.text);
	}
	return rc;
}

static void
end_process(struct event *event)
{
	struct daemon *daemon = BB_CONTAINER_OF(event, struct daemon, exit);

	if (daemon->host->running == daemon) {
		host_kill(daemon->host, false);
	}
}

static void
live(void *argument)
{
	struct daemon *daemon = argument;
	struct bb_error error;

	set_up(daemon);
	if (run_steps(daemon, &error) != 0) {
		if (!daemon->host->was_drained || strstr(error.text, "was removed") == NULL) {
			sim_fail("%s refuses to start: %s", daemon->process->name, error.text);
		}
		daemon->host->has_left = true;
	}
	cores_stop(daemon);
	target_destroy(&daemon->target);
	fairshare_destroy(daemon->fairshare);
	TRACE(TRACE_CALLS, "has stopped");
	loops_pause(daemon->process);
	event_set(&daemon->exit, g_now_ns, end_process);
}

struct daemon *
daemon_create(struct host *host)
{
	struct daemon *daemon = aligned_alloc(_Alignof(struct daemon), sizeof(*daemon));

	assert(daemon != NULL);
	*daemon = (struct daemon){.host = host, .process = process_create(host->node, host->node->name)};
	cores_create(daemon);
	loop_start_fiber(daemon->cores[0].loop, live, daemon);
	return daemon;
}

static void
take_signal(struct task *task)
{
	struct daemon *daemon = BB_CONTAINER_OF(task, struct daemon, stop_signal);

	target_interrupt(&daemon->target);
	condition_signal(&daemon->stop_asked);
}

void
daemon_signal(struct daemon *daemon)
{
	daemon->is_ready = false;
	env_post(daemon->target.env, &daemon->stop_signal, take_signal);
}
