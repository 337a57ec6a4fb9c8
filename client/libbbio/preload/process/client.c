/* Gives a process its client: a new one, or one that goes on with its parent's open files. */
#include <errno.h>

#include "core/process.h"
#include "hidden.h"
#include "process.h"

void
process_adopt_sessions(struct process *process, struct bbio_sessions *sessions)
{
	for (unsigned i = 0; i < sessions->count; i++) {
		sessions->each[i].fd = hidden_place(process, sessions->each[i].fd, HELD_BY_CLIENT);
	}
	bbio_sessions_adopt(process->client, sessions);
}

void
process_clone_sessions(struct process *parent, const struct process *child, struct bbio_sessions *sessions)
{
	sessions->count = 0;
	if (parent->client && !LIST_EMPTY(&child->descriptors.files)) {
		bbio_sessions_clone(parent->client, sessions);
	}
}

int
process_need_client(struct process *process)
{
	struct bbio_sessions sessions;

	if (process->client) {
		return 0;
	}
	if (mount_point.complaint.text[0] != '\0') {
		process_tell(mount_point.complaint.text);
	}
	process_lock(process);
	process->client = process->client ?: bbio_create(&mount_point.options);
	process_unlock(process);
	if (!process->client) {
		return -ENOMEM;
	}
	if (process_is_vfork_child(process)) {
		process_clone_sessions(&main_process, process, &sessions);
		process_adopt_sessions(process, &sessions);
	}
	return 0;
}
