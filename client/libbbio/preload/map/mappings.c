#include "mappings.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "image.h"
#include "preload/calls/calls.h"
#include "snapshot.h"

/*
 * The list is changed with both the images' lock and the process's mutex held, so either is enough to read
 * it.
 */
struct mapping {
	struct mapping *next;
	uintptr_t start;
	uintptr_t end;
	off_t offset;
	uint64_t ino;
	struct image *image;
	bool may_write; /* its descriptor was open for writing */
	bool writable;	/* it is, or has been */
};

_Static_assert(sizeof(struct mapping) <= ARENA_OBJECT_BYTES, "it comes from the arena");

struct range {
	uintptr_t start;
	uintptr_t end;
};

static const struct range EVERYWHERE = {0, UINTPTR_MAX};

typedef int part_fn(struct call *call, struct mapping *mapping, off_t start, off_t end);

static struct range
range_of(long address, long size)
{
	return (struct range){address, address + bb_round_up(size, PAGE_BYTES)};
}

static off_t
end_of(const struct mapping *mapping)
{
	return mapping->offset + (off_t)(mapping->end - mapping->start);
}

static struct mapping *
next_in(struct mapping *mapping, struct range range)
{
	while (mapping && (mapping->end <= range.start || mapping->start >= range.end)) {
		mapping = mapping->next;
	}
	return mapping;
}

/*
 * Takes the images' lock only if a map is concerned. Most of these calls come from malloc, which must not
 * wait for a thread that may need it.
 */
static bool
lock_if_mapped(struct call *call, struct range range)
{
	bool mapped;

	if (!call->process->mappings || range.start % PAGE_BYTES != 0) {
		return false;
	}
	process_lock(call->process);
	mapped = next_in(call->process->mappings, range) != NULL;
	process_unlock(call->process);
	if (mapped) {
		images_lock();
	}
	return mapped;
}

/* Gives `each` the part of the file that each map has in the range. Returns the first failure. */
static int
for_each_part(struct call *call, struct range range, part_fn *each)
{
	int failure = 0;

	for (struct mapping *mapping = call->process->mappings; (mapping = next_in(mapping, range));
	     mapping = mapping->next) {
		off_t start = mapping->offset + (bb_max(range.start, mapping->start) - mapping->start);
		off_t end = mapping->offset + (bb_min(range.end, mapping->end) - mapping->start);
		int status = each(call, mapping, start, end);

		failure = failure ?: status;
	}
	return failure;
}

static int
settle_part(struct call *call, const struct mapping *mapping, off_t start, off_t end, bool warned)
{
	uintptr_t address = mapping->start + (start - mapping->offset);

	if (!mapping->writable) {
		return 0;
	}
	return image_write_back(call, mapping->image, start, end)
		       ?: image_review(call, mapping->image, address, start, end, warned);
}

static int
write_back_part(struct call *call, struct mapping *mapping, off_t start, off_t end)
{
	return settle_part(call, mapping, start, end, false) ?: image_doubt(mapping->image, false);
}

static int
sync_part(struct call *call, struct mapping *mapping, off_t start, off_t end)
{
	return settle_part(call, mapping, start, end, false) ?: image_doubt(mapping->image, true);
}

static int
invalidate_part(struct call *call, struct mapping *mapping, off_t start, off_t end)
{
	return settle_part(call, mapping, start, end, true);
}

/* Before a load, which would hide the doubt. */
static int
settle_range(struct call *call, const struct image *image, off_t start, off_t end)
{
	int status = 0;

	for (struct mapping *each = call->process->mappings; each && status == 0; each = each->next) {
		if (each->image == image && each->offset < end && start < end_of(each)) {
			status = settle_part(call, each, bb_max(start, each->offset),
					     bb_min(end, end_of(each)), false);
		}
	}
	return status;
}

static int
load_part(struct call *call, struct mapping *mapping, off_t start, off_t end)
{
	return image_load(call, mapping->image, start, end);
}

static int
make_part_writable(struct call *call, struct mapping *mapping, off_t start, off_t end)
{
	int status = mapping->may_write ? image_make_writable(call, mapping->image, start, end) : -EACCES;

	mapping->writable |= status == 0;
	return status;
}

/* Once for each process, whatever else it has been told, and also if its standard error is on the mount. */
static void
tell_of_loss(struct call *call)
{
	static const char line[] =
		"libbbio: changes to a mapped file may have been lost; call msync to be told in time\n";
	static pid_t told;
	struct open_file *file = NULL;
	off_t offset;

	if (told == call->process->pid) {
		return;
	}
	told = call->process->pid;
	descriptors_get(call->process, STDERR_FILENO, &file);
	if (file == NULL) {
		raw(SYS_write, STDERR_FILENO, line, strlen(line));
	} else if (bbio_append(client_of(call), &file->is.file, line, strlen(line), &offset) > 0) {
		raw(SYS_lseek, STDERR_FILENO, offset + strlen(line), SEEK_SET);
	}
	file_put(call->process, file);
}

/* Neither munmap nor exit can report that stores were lost. */
static void
write_back_or_tell(struct call *call, struct range range)
{
	if (for_each_part(call, range, write_back_part) != 0) {
		tell_of_loss(call);
	}
}

/* Takes over the reference to the image. */
static int
record(struct process *process, const struct mapping *model)
{
	struct mapping *mapping;

	process_lock(process);
	mapping = arena_get_object(&process->arena);
	if (mapping) {
		*mapping = *model;
		mapping->next = process->mappings;
		process->mappings = mapping;
	}
	process_unlock(process);
	return mapping ? 0 : -ENOMEM;
}

static void
remove_mapping(struct call *call, struct mapping *mapping)
{
	struct process *process = call->process;
	struct image *image = mapping->image;

	process_lock(process);
	if (process->mappings == mapping) {
		process->mappings = mapping->next;
	}
	for (struct mapping *other = process->mappings; other; other = other->next) {
		other->next = other->next == mapping ? mapping->next : other->next;
	}
	arena_put_object(&process->arena, mapping);
	process_unlock(process);
	image_put(call, image);
}

/* The range no longer holds what it did. */
static void
forget(struct call *call, struct range range)
{
	struct mapping *mapping;

	while ((mapping = next_in(call->process->mappings, range))) {
		struct mapping before = *mapping;
		struct mapping after = *mapping;

		before.end = range.start;
		after.start = range.end;
		after.offset += (off_t)(range.end - mapping->start);
		if (before.start < before.end && record(call->process, &before) == 0) {
			image_hold(mapping->image);
		}
		if (after.start < after.end && record(call->process, &after) == 0) {
			image_hold(mapping->image);
		}
		remove_mapping(call, mapping);
	}
}

/* Makes a call that unmaps the range if it succeeds. */
static long
replace(struct call *call, const struct trap *trap, struct range range)
{
	long result;

	write_back_or_tell(call, range);
	result = call_kernel(trap);
	if (result >= 0) {
		forget(call, range);
	}
	return result;
}

static struct range
replaced_by_mmap(const struct trap *trap)
{
	return trap->args[3] & MAP_FIXED ? range_of(trap->args[0], trap->args[1]) : (struct range){0};
}

static long
map_local(struct call *call, const struct trap *trap)
{
	long result;

	if (!lock_if_mapped(call, replaced_by_mmap(trap))) {
		return call_kernel(trap);
	}
	result = replace(call, trap, replaced_by_mmap(trap));
	images_unlock();
	return result;
}

static long
map_privately(struct call *call, const struct open_file *file, off_t start, off_t end)
{
	struct trap trap = *call->trap;
	long result = snapshot_take(call, &file->is.file, "bbtarget", start, end);

	if (result >= 0) {
		trap.args[4] = result;
		result = map_local(call, &trap);
		raw(SYS_close, trap.args[4]);
	}
	return result;
}

/* Makes `mapping` ready for the kernel to map, as far as `end` in the file. */
static int
ready(struct call *call, const struct mapping *mapping, off_t end)
{
	return (mapping->writable ? image_make_writable(call, mapping->image, mapping->offset, end) : 0)
		       ?: settle_range(call, mapping->image, mapping->offset, end)
		       ?: image_load(call, mapping->image, mapping->offset, end);
}

/* Records what the kernel has mapped at `address`, or else drops the reference to its image. */
static long
conclude(struct call *call, struct mapping *mapping, long address, size_t size)
{
	mapping->start = address;
	mapping->end = address + size;
	if (address >= 0 && record(call->process, mapping) != 0) {
		raw(SYS_munmap, address, size);
		address = -ENOMEM;
	}
	if (address < 0) {
		image_put(call, mapping->image);
	}
	return address;
}

static long
map_shared(struct call *call, struct open_file *file, off_t start, off_t end)
{
	struct trap trap = *call->trap;
	struct mapping mapping = {.offset = start,
				  .ino = file->is.file.ino,
				  .may_write = file_is_writable(file),
				  .writable = trap.args[2] & PROT_WRITE};
	long result;

	if (mapping.writable && !mapping.may_write) {
		return -EACCES;
	}
	images_lock();
	result = image_get(call, file, &mapping.image);
	if (result == 0) {
		trap.args[4] = image_descriptor(mapping.image);
		result = ready(call, &mapping, end) ?: replace(call, &trap, replaced_by_mmap(&trap));
		result = conclude(call, &mapping, result, end - start);
	}
	images_unlock();
	return result;
}

static long
map_file(struct call *call, struct open_file *file)
{
	const long *args = call->trap->args;
	uint64_t size = bb_round_up(args[1], PAGE_BYTES);
	off_t start = args[5];

	if (file->is.flags & O_PATH) {
		return -EBADF;
	}
	if (args[1] == 0 || start % PAGE_BYTES != 0) {
		return -EINVAL;
	}
	if (start < 0 || size == 0 || size > (uint64_t)(INT64_MAX - start)) {
		return start < 0 ? -EOVERFLOW : -ENOMEM;
	}
	if (!file_is_readable(file)) {
		return -EACCES;
	}
	if (!S_ISREG(file->is.type) || process_is_vfork_child(call->process)) {
		return -ENODEV;
	}
	return process_need_client(call->process)
		       ?: ((args[3] & MAP_TYPE) == MAP_PRIVATE
				   ? map_privately(call, file, start, start + (off_t)size)
				   : map_shared(call, file, start, start + (off_t)size));
}

long
serve_mmap(struct call *call)
{
	struct open_file *file = NULL;
	long result = 0;

	if (!(call->trap->args[3] & MAP_ANONYMOUS)) {
		result = descriptors_get(call->process, (int)call->trap->args[4], &file);
	}
	result = result ?: file ? map_file(call, file) : map_local(call, call->trap);
	file_put(call->process, file);
	return result;
}

long
serve_munmap(struct call *call)
{
	struct range range = range_of(call->trap->args[0], call->trap->args[1]);
	long result = CALL_PASS;

	if (lock_if_mapped(call, range)) {
		result = replace(call, call->trap, range);
		images_unlock();
	}
	return result;
}

/* The kernel remaps only within one map. */
long
serve_mremap(struct call *call)
{
	const long *args = call->trap->args;
	struct range old = range_of(args[0], args[1]);
	struct range first_page = range_of(args[0], 1);
	size_t size = bb_round_up(args[2], PAGE_BYTES);
	const struct mapping *found;
	struct mapping mapping;
	long result = CALL_PASS;

	if (!lock_if_mapped(call, first_page)) {
		return result;
	}
	found = next_in(call->process->mappings, first_page);
	if (found && size > 0 && size <= (uint64_t)INT64_MAX / 2) {
		mapping = *found;
		mapping.offset += (off_t)(old.start - found->start);
		image_hold(mapping.image);
		result =
			ready(call, &mapping, mapping.offset + (off_t)size) ?: replace(call, call->trap, old);
		if (result >= 0) {
			forget(call, range_of(result, (long)size));
		}
		result = conclude(call, &mapping, result, size);
	}
	images_unlock();
	return result;
}

long
serve_mprotect(struct call *call)
{
	struct range range = range_of(call->trap->args[0], call->trap->args[1]);
	int status = 0;

	if (call->trap->args[2] & PROT_WRITE && lock_if_mapped(call, range)) {
		status = for_each_part(call, range, make_part_writable);
		images_unlock();
	}
	return status ?: CALL_PASS;
}

long
serve_msync(struct call *call)
{
	struct range range = range_of(call->trap->args[0], call->trap->args[1]);
	long result = call_kernel(call->trap);

	if (result == 0 && lock_if_mapped(call, range)) {
		long flags = call->trap->args[2];

		result = for_each_part(call, range, flags == MS_INVALIDATE ? invalidate_part : sync_part);
		if (result == 0 && flags & MS_INVALIDATE) {
			result = for_each_part(call, range, load_part);
		}
		images_unlock();
	}
	return result;
}

static bool
is_mapped(struct process *process, uint64_t ino)
{
	const struct mapping *mapping;

	process_lock(process);
	for (mapping = process->mappings; mapping && mapping->ino != ino;) {
		mapping = mapping->next;
	}
	process_unlock(process);
	return mapping != NULL;
}

int
mappings_sync_file(struct call *call, const struct bbio_file *file)
{
	int failure = 0;

	if (!call->process->mappings || !is_mapped(call->process, file->ino)) {
		return 0;
	}
	images_lock();
	for (struct mapping *each = call->process->mappings; each; each = each->next) {
		int status = each->ino == file->ino ? sync_part(call, each, each->offset, end_of(each)) : 0;

		failure = failure ?: status;
	}
	images_unlock();
	return failure;
}

void
mappings_write_back(struct call *call)
{
	if (lock_if_mapped(call, EVERYWHERE)) {
		write_back_or_tell(call, EVERYWHERE);
		images_unlock();
	}
}

void
mappings_end(struct call *call)
{
	if (lock_if_mapped(call, EVERYWHERE)) {
		write_back_or_tell(call, EVERYWHERE);
		forget(call, EVERYWHERE);
		images_unlock();
	}
}
