#include "descriptors.h"

#include <errno.h>
#include <string.h>

#include "core/process.h"
#include "process.h"

#define CAPACITY_MIN 2000

_Static_assert(sizeof(struct open_file) <= ARENA_OBJECT_BYTES, "it comes from the arena");

int
descriptors_reserve(struct process *process, int fd)
{
	struct descriptor_table *table = &process->descriptors;
	unsigned capacity = bb_max(CAPACITY_MIN, 2 * (uint64_t)fd);
	struct descriptor *entries;

	if ((unsigned)fd < table->capacity) {
		return 0;
	}
	entries = arena_get_block(&process->arena, capacity * sizeof(*entries));
	if (!entries) {
		return -ENOMEM;
	}
	if (table->entries) {
		memcpy(entries, table->entries, table->capacity * sizeof(*entries));
	}
	table->entries = entries;
	table->capacity = capacity;
	return 0;
}

struct open_file *
descriptors_set(struct process *process, int fd, enum holder holder, struct open_file *file)
{
	struct descriptor *entry;
	struct open_file *displaced;

	if ((unsigned)fd >= process->descriptors.capacity) {
		return NULL;
	}
	entry = &process->descriptors.entries[fd];
	displaced = entry->file;
	entry->file = file;
	entry->holder = holder;
	if (file) {
		file->references++;
	}
	return displaced;
}

struct open_file *
descriptors_find(struct process *process, const struct bbio_file *wanted)
{
	struct open_file *file;

	LIST_FOREACH(file, &process->descriptors.files, link) {
		if (memcmp(&file->is.file, wanted, sizeof(*wanted)) == 0) {
			break;
		}
	}
	return file;
}

static struct open_file *
make_file(struct process *process, const struct placeholder *placeholder, int kernel_access)
{
	struct open_file *file = arena_get_object(&process->arena);

	if (file) {
		*file = (struct open_file){.is = *placeholder, .kernel_access = kernel_access};
		LIST_INSERT_HEAD(&process->descriptors.files, file, link);
	}
	return file;
}

static int
kernel_access_of(int fd)
{
	long flags = raw(SYS_fcntl, fd, F_GETFL);

	return flags < 0 ? (int)flags : (int)flags & O_ACCMODE;
}

int
descriptors_add(struct process *process, int fd, const struct placeholder *placeholder, bool maybe_known)
{
	struct open_file *file = NULL;
	struct open_file *displaced = NULL;

	process_lock(process);
	if (descriptors_reserve(process, fd) == 0) {
		file = maybe_known ? descriptors_find(process, &placeholder->file) : NULL;
		file = file ?: make_file(process, placeholder, kernel_access_of(fd));
	}
	if (file) {
		displaced = descriptors_set(process, fd, HELD_BY_PROGRAM, file);
	}
	process_unlock(process);
	file_put_descriptor(process, displaced);
	return file ? 0 : -ENOMEM;
}

/*
 * The program may have closed a placeholder without the C library, and its number may be a local file's by
 * now.
 */
int
descriptors_get(struct process *process, int fd, struct open_file **file)
{
	struct open_file *stale = NULL;
	enum holder holder = descriptors_holder(process, fd);

	*file = NULL;
	if (holder != HELD_BY_PROGRAM) {
		return holder_is_hidden(holder) ? -EBADF : 0;
	}
	process_lock(process);
	*file = process->descriptors.entries[fd].file;
	if (*file && kernel_access_of(fd) == (*file)->kernel_access) {
		(*file)->references++;
	} else if (*file) {
		stale = descriptors_set(process, fd, HELD_BY_NOBODY, NULL);
		*file = NULL;
	}
	process_unlock(process);
	file_put_descriptor(process, stale);
	return 0;
}

void
file_hold(struct process *process, struct open_file *file)
{
	process_lock(process);
	file->references++;
	process_unlock(process);
}

/*
 * A vfork child keeps the file listed: it may never need a session, and the program that it starts closes the
 * rest.
 */
void
file_put(struct process *process, struct open_file *file)
{
	struct bbio_file closed;
	bool is_last;

	if (!file) {
		return;
	}
	process_lock(process);
	closed = file->is.file;
	is_last = --file->references == 0 && !process_is_vfork_child(process);
	if (is_last) {
		LIST_REMOVE(file, link);
		arena_put_object(&process->arena, file);
	}
	process_unlock(process);
	if (is_last && process->client) {
		bbio_close_keeping_locks(process->client, &closed);
	}
}

void
file_put_descriptor(struct process *process, struct open_file *file)
{
	const struct bbio_lock all = {.kind = BBIO_LOCK_PROCESS, .type = F_UNLCK, .end = INT64_MAX};

	if (file && process->has_locked && process->client && !(file->is.flags & O_PATH)) {
		bbio_setlk(process->client, &file->is.file, &all);
	}
	file_put(process, file);
}

/* The parent's own descriptors are of no use to the child, which may do as it likes with its copies. */
void
descriptors_copy(struct process *child, struct process *parent)
{
	const struct descriptor_table *table = &parent->descriptors;

	process_lock(child);
	process_lock(parent);
	for (int fd = 0; fd < (int)table->capacity; fd++) {
		const struct open_file *original = table->entries[fd].file;
		struct open_file *file;

		if (!original || descriptors_reserve(child, fd) != 0) {
			continue;
		}
		file = make_file(child, &original->is, original->kernel_access);
		if (file) {
			descriptors_set(child, fd, HELD_BY_PROGRAM, file);
		}
	}
	process_unlock(parent);
	process_unlock(child);
}
