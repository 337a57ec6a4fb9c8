/*
 * The files that a client has open. A restarted target takes a file up again when its handle is next used,
 * but an unlink before that would free it. So a new session shows them all first. Threads add and remove with
 * no lock.
 */
#include "core/client.h"

void
held_add(struct bbio *client, const struct bbio_file *file)
{
	for (uint32_t i = 0; i < HELD_FILES_MAX && file->handle != 0; i++) {
		struct held_file *slot = &client->held[i];
		uint64_t none = 0;

		if (slot->handle == 0 && atomic_compare_exchange_strong(&slot->handle, &none, file->handle)) {
			slot->ino = file->ino;
			slot->ticket = file->ticket;
			for (uint32_t end = client->held_end; end <= i;) {
				atomic_compare_exchange_weak(&client->held_end, &end, i + 1);
			}
			return;
		}
	}
}

void
held_remove(struct bbio *client, const struct bbio_file *file)
{
	for (uint32_t i = client->held_end; i-- > 0;) {
		if (client->held[i].handle == file->handle && client->held[i].ino == file->ino) {
			client->held[i].handle = 0;
			return;
		}
	}
}

/* A slot that is read while it changes makes a handle whose ticket does not fit, which the target ignores. */
int
held_present(struct bbio *client, int fd, uint64_t patience_ns)
{
	struct bb_request *request = control_request_buffer(client);
	const struct bb_reply *reply;
	int rc = 0;

	for (uint32_t i = 0; i < client->held_end && rc == 0; i++) {
		const struct held_file *slot = &client->held[i];

		*request = (struct bb_request){.length = sizeof(*request),
					       .op = BB_OP_STATFS,
					       .file = {slot->ino, slot->handle, slot->ticket}};
		if (request->file.handle != 0) {
			rc = control_exchange(client, fd, patience_ns, &reply);
		}
	}
	return rc;
}
