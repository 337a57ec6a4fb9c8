#include "sim/cluster/machine/disk.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "sim/cluster/machine/chance.h"
#include "sim/cluster/machine/trace.h"

struct command {
	struct disk *disk;
	struct drive_command *asked;
	struct bbfs_device_io io; /* the same, as the medium takes it */
	uint64_t written_blocks;
	int status;
	struct event finish;
	struct task report;
	LIST_ENTRY(command) link;
};

void (*g_command_submitted)(void);

void
disk_init(struct disk *disk, const char *name, uint64_t size_bytes, bool has_cache)
{
	*disk = (struct disk){.latency_ns = chance_of_any_scale(MICROSECONDS(20), MILLISECONDS(1))};
	snprintf(disk->name, sizeof(disk->name), "%s", name);
	medium_init(&disk->medium, size_bytes, has_cache, &g_chance);
}

static void
report(struct task *task)
{
	struct command *command = BB_CONTAINER_OF(task, struct command, report);

	drive_command_done(command->asked, command->status);
	free(command);
}

static void
finish(struct event *event)
{
	static const char *const names[] = {"read", "write", "flush"};
	struct command *command = BB_CONTAINER_OF(event, struct command, finish);
	struct disk *disk = command->disk;
	const struct bbfs_device_io *io = &command->io;

	if (g_now_ns < disk->stalled_until_ns) {
		event_set(event, disk->stalled_until_ns + chance_below(disk->latency_ns), finish);
		return;
	}
	bool fails = (disk->failing_ops >> io->op & 1) && chance_one_in(disk->fail_one_in);

	if (io->op != BBFS_DEVICE_FLUSH || !disk->ignores_flushes) {
		command->status = medium_finish(&disk->medium, io, command->written_blocks, fails);
	}
	disk->failure_count += fails;
	TRACE(fails ? TRACE_CALLS : TRACE_PACKETS, "%s: %s of %" PRIu64 " bytes at %" PRIu64 "%s", disk->name,
	      names[io->op], io->length, io->offset, fails ? " fails" : "");
	LIST_REMOVE(command, link);
	env_post(command->asked->env, &command->report, report);
}

void
disk_submit(struct disk *disk, struct drive_command *asked)
{
	struct command *command = sim_alloc(sizeof(*command));

	*command = (struct command){.disk = disk,
				    .asked = asked,
				    .io = {.op = asked->op,
					   .buffer = asked->buffer,
					   .offset = asked->offset,
					   .length = asked->length},
				    .written_blocks = disk->medium.written_blocks};
	LIST_INSERT_HEAD(&disk->commands, command, link);
	g_command_submitted();
	event_set(&command->finish, g_now_ns + chance_between(MICROSECONDS(5), disk->latency_ns), finish);
}

void
disk_abandon(struct disk *disk, bool cuts_power)
{
	for (struct command *command; (command = LIST_FIRST(&disk->commands)) != NULL;) {
		LIST_REMOVE(command, link);
		event_cancel(&command->finish);
		medium_abandon(&disk->medium, &command->io);
		free(command);
	}
	if (cuts_power) {
		medium_cut_power(&disk->medium);
	}
}
