/*
 * A site's instructions are replaced by a jump to a stub of its own:
 *
 *	the instructions that stood before `syscall`
 *	lea	AFTER(%rip), %rcx	# `syscall` destroys %rcx and %r11, so both are free
 *	jmp	patch_entry		# goes on at AFTER with a result, or else at the `syscall`
 *
 * AFTER is the end of the original `syscall`, so that a call which is not ours is made from where it always
 * was: vfork, clone and cancellation depend on that. Only where the jump had to cover `syscall` does the stub
 * hold a copy of it, and of what followed.
 */
#include "patch.h"

#include <errno.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include "decode.h"
#include "preload/hook/raw.h"
#include "sites.h"
#include "util/util.h"

#define OBJECTS_MAX 8
#define LOADER_SITES_MAX 128
#define OPCODE_JUMP 0xe9
#define OPCODE_TRAP 0xcc

/* In entry.S. */
extern uint8_t patch_stubs[PATCH_STUB_COUNT][PATCH_STUB_BYTES];
extern const uint8_t patch_loader_entry[], patch_entry[], patch_entry_noted[], patch_entry_leaving[],
	patch_entry_end[];

__thread __attribute__((tls_model("initial-exec"))) uintptr_t patch_current_site;

/* Before glibc 2.34, libpthread and librt made system calls of their own. */
static const char *const LIBRARIES[] = {"libc.so.", "libpthread.so.", "librt.so."};
static const char LOADER[] = "ld-linux";

/* What stood at the loader's sites. */
static struct original {
	uint8_t *start;
	size_t size;
	uint8_t bytes[PATCH_STUB_BYTES];
} originals[LOADER_SITES_MAX];
static size_t original_count;

struct object {
	const char *name;
	bool is_loader;
	size_t first_site;
	size_t end_site;
};

struct plan {
	bool (*wanted)(long number);
	struct bb_error *error;
	struct site_list list;
	struct object objects[OBJECTS_MAX];
	size_t object_count;
	bool has_libc;
	bool loader_only;
};

struct writer {
	uint8_t *at;
	uint8_t *end;
	bool failed;
};

static void
put(struct writer *writer, const void *bytes, size_t size)
{
	writer->failed |= size > (size_t)(writer->end - writer->at);
	if (!writer->failed) {
		memcpy(writer->at, bytes, size);
		writer->at += size;
	}
}

static void
put_distance(struct writer *writer, intptr_t distance)
{
	int32_t narrow = (int32_t)distance;

	writer->failed |= narrow != distance;
	put(writer, &narrow, sizeof(narrow));
}

static void
put_reference(struct writer *writer, const void *opcode, size_t opcode_bytes, const uint8_t *target)
{
	put(writer, opcode, opcode_bytes);
	put_distance(writer, (intptr_t)target - (intptr_t)(writer->at + sizeof(int32_t)));
}

static void
put_jump(struct writer *writer, const uint8_t *target)
{
	put_reference(writer, &(uint8_t){OPCODE_JUMP}, 1, target);
}

static void
put_moved(struct writer *writer, const uint8_t *from, const uint8_t *end)
{
	struct instruction moved;

	for (; from < end && decode_instruction(from, &moved); from += moved.length) {
		intptr_t shift = (intptr_t)from - (intptr_t)writer->at;
		size_t tail = moved.relative_at + sizeof(int32_t);
		int32_t distance;

		if (moved.kind == INSTRUCTION_BRANCH) {
			put_reference(writer, (uint8_t[]){0x0f, 0x80 | moved.condition}, 2, moved.target);
		} else if (moved.relative_at) {
			memcpy(&distance, from + moved.relative_at, sizeof(distance));
			put(writer, from, moved.relative_at);
			put_distance(writer, distance + shift);
			put(writer, from + tail, moved.length - tail);
		} else {
			put(writer, from, moved.length);
		}
	}
}

static bool
write_stub(uint8_t *stub, const struct site *site, const uint8_t *entry)
{
	static const uint8_t load_rcx[] = {0x48, 0x8d, 0x0d};
	struct writer writer = {.at = stub, .end = stub + PATCH_STUB_RETURN_AT};
	const uint8_t *after = site->syscall + SITE_SYSCALL_BYTES;

	put_moved(&writer, site->start, site->syscall);
	if (site->end == site->syscall) {
		put_reference(&writer, load_rcx, sizeof(load_rcx), after);
		put_jump(&writer, entry);
	} else {
		put(&writer, load_rcx, sizeof(load_rcx));
		put_distance(&writer, SITE_JUMP_BYTES + SITE_SYSCALL_BYTES);
		put_jump(&writer, entry);
		put(&writer, site->syscall, SITE_SYSCALL_BYTES);
		put_moved(&writer, after, site->end);
		put_jump(&writer, site->end);
	}
	memcpy(stub + PATCH_STUB_RETURN_AT, &after, sizeof(after));
	return !writer.failed;
}

static void
write_jump(const struct site *site, const uint8_t *stub)
{
	uint8_t bytes[SITE_JUMP_BYTES] = {OPCODE_JUMP};
	int32_t distance = (int32_t)((intptr_t)stub - (intptr_t)(site->start + SITE_JUMP_BYTES));
	uint8_t *start = (uint8_t *)site->start;

	memcpy(bytes + 1, &distance, sizeof(distance));
	memcpy(start, bytes, sizeof(bytes));
	memset(start + SITE_JUMP_BYTES, OPCODE_TRAP, site->end - start - SITE_JUMP_BYTES);
}

static bool
starts_with(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

static int
plan_object(struct dl_phdr_info *info, size_t size, void *argument)
{
	struct plan *plan = argument;
	const char *slash = strrchr(info->dlpi_name, '/');
	const char *name = slash ? slash + 1 : info->dlpi_name;
	bool is_loader =
		starts_with(name, LOADER) || (info->dlpi_addr && info->dlpi_addr == getauxval(AT_BASE));
	bool is_library = false;
	size_t first_site = plan->list.count;
	const char *failure;

	(void)size;
	for (size_t i = 0; i < BB_COUNT_OF(LIBRARIES); i++) {
		is_library |= starts_with(name, LIBRARIES[i]);
	}
	if (!is_loader && (!is_library || plan->loader_only)) {
		return 0;
	}
	failure = plan->object_count == OBJECTS_MAX ? "there are too many C libraries"
						    : sites_find(info, plan->wanted, &plan->list);
	if (failure) {
		return bb_fail(plan->error, -ENOEXEC, "%s cannot be patched at %#lx: %s", info->dlpi_name,
			       (uintptr_t)plan->list.trouble - info->dlpi_addr, failure);
	}
	if (plan->list.count > first_site) {
		plan->has_libc |= starts_with(name, LIBRARIES[0]);
		plan->objects[plan->object_count++] =
			(struct object){info->dlpi_name, is_loader, first_site, plan->list.count};
	}
	return 0;
}

static int
protect(const void *start, const void *end, int protection)
{
	uintptr_t first = bb_round_down((uintptr_t)start, PAGE_BYTES);

	return (int)raw(SYS_mprotect, first, (uintptr_t)end - first, protection);
}

static int
protect_object(const struct plan *plan, const struct object *object, int protection)
{
	return protect(plan->list.sites[object->first_site].start, plan->list.sites[object->end_site - 1].end,
		       protection);
}

static int
write_stubs(const struct plan *plan)
{
	int status = protect(patch_stubs, patch_stubs + PATCH_STUB_COUNT, PROT_READ | PROT_WRITE);

	for (size_t i = 0; i < plan->object_count && status == 0; i++) {
		const struct object *object = &plan->objects[i];

		for (size_t site = object->first_site; site < object->end_site; site++) {
			if (!write_stub(patch_stubs[site], &plan->list.sites[site],
					object->is_loader ? patch_loader_entry : patch_entry)) {
				return bb_fail(plan->error, -ENOEXEC,
					       "%s is loaded too far away to be patched", object->name);
			}
		}
	}
	if (status == 0) {
		status = protect(patch_stubs, patch_stubs + PATCH_STUB_COUNT, PROT_READ | PROT_EXEC);
	}
	return status ? bb_fail(plan->error, status, "this system forbids changes to code") : 0;
}

/* The code stays executable throughout: this very function calls into it. */
static int
write_jumps(const struct plan *plan)
{
	int status = 0;

	for (size_t i = 0; i < plan->object_count && status == 0; i++) {
		status = protect_object(plan, &plan->objects[i], PROT_READ | PROT_WRITE | PROT_EXEC);
	}
	for (size_t site = 0; site < plan->list.count && status == 0; site++) {
		write_jump(&plan->list.sites[site], patch_stubs[site]);
	}
	for (size_t i = 0; i < plan->object_count; i++) {
		protect_object(plan, &plan->objects[i], PROT_READ | PROT_EXEC);
	}
	return status ? bb_fail(plan->error, status, "this system forbids changes to code") : 0;
}

int
patch_system_calls(bool (*wanted)(long number), struct bb_error *error)
{
	struct site sites[PATCH_STUB_COUNT];
	struct plan plan = {
		.wanted = wanted,
		.error = error,
		.list = {.sites = sites, .capacity = PATCH_STUB_COUNT},
	};
	int status = dl_iterate_phdr(plan_object, &plan);

	if (status == 0 && !plan.has_libc) {
		return bb_fail(error, -ENOEXEC, "the program's C library is not glibc");
	}
	if (status == 0) {
		status = write_stubs(&plan);
	}
	return status ? status : write_jumps(&plan);
}

int
patch_loader(bool (*wanted)(long number), struct bb_error *error)
{
	struct site sites[LOADER_SITES_MAX];
	struct plan plan = {
		.wanted = wanted,
		.error = error,
		.list = {.sites = sites, .capacity = LOADER_SITES_MAX},
		.loader_only = true,
	};
	int status = dl_iterate_phdr(plan_object, &plan) ?: write_stubs(&plan);

	for (original_count = 0; status == 0 && original_count < plan.list.count; original_count++) {
		const struct site *site = &sites[original_count];
		struct original *original = &originals[original_count];

		*original =
			(struct original){.start = (uint8_t *)site->start, .size = site->end - site->start};
		memcpy(original->bytes, original->start, original->size);
	}
	return status ?: write_jumps(&plan);
}

void
patch_restore_loader(void)
{
	if (original_count == 0) {
		return;
	}
	const uint8_t *end = originals[original_count - 1].start + originals[original_count - 1].size;

	if (protect(originals[0].start, end, PROT_READ | PROT_WRITE | PROT_EXEC) == 0) {
		for (size_t i = 0; i < original_count; i++) {
			memcpy(originals[i].start, originals[i].bytes, originals[i].size);
		}
		protect(originals[0].start, end, PROT_READ | PROT_EXEC);
	}
	original_count = 0;
}

static bool
is_within(uintptr_t address, const void *start, const void *end)
{
	return address >= (uintptr_t)start && address < (uintptr_t)end;
}

/* For a site whose stub holds the `syscall`, it may give that copy. */
uintptr_t
patch_interrupted_site(uintptr_t rip, uintptr_t rcx)
{
	uintptr_t after = patch_current_site;

	if (is_within(rip, patch_stubs, patch_stubs + PATCH_STUB_COUNT)) {
		after = *(const uintptr_t *)(bb_round_down(rip, PATCH_STUB_BYTES) + PATCH_STUB_RETURN_AT);
	} else if (is_within(rip, patch_loader_entry, patch_entry_noted) ||
		   is_within(rip, patch_entry_leaving, patch_entry_end)) {
		after = rcx;
	}
	return after ? after - SITE_SYSCALL_BYTES : 0;
}
