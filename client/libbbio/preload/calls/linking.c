#include "linking.h"

#include <link.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "preload/hook/environment.h"

#define AUDIT "LD_AUDIT="

/* Where the linker has put this library's first byte. */
extern const char __ehdr_start[] __attribute__((visibility("hidden"))); // NOLINT(*-reserved-identifier)

static const char *own_path;

static int
note_if_own(struct dl_phdr_info *info, size_t size, void *unused)
{
	(void)size;
	(void)unused;
	own_path = info->dlpi_addr == (uintptr_t)__ehdr_start ? info->dlpi_name : NULL;
	return own_path != NULL;
}

void
linking_init(void)
{
	dl_iterate_phdr(note_if_own, NULL);
}

/* The entry that names the auditor, which lies beside this library. False if it is not there. */
static bool
name_auditor(char entry[BBIO_PATH_MAX])
{
	const char *slash = strrchr(own_path, '/');

	return slash &&
	       snprintf(entry, BBIO_PATH_MAX, AUDIT "%.*s/libbbio-audit.so", (int)(slash - own_path),
			own_path) < BBIO_PATH_MAX &&
	       raw(SYS_access, entry + strlen(AUDIT), R_OK) == 0;
}

static bool
read_at(int fd, void *object, size_t size, uint64_t offset)
{
	return raw(SYS_pread64, fd, object, size, offset) == (long)size;
}

bool
linking_has_run_path(int fd)
{
	Elf64_Ehdr header = {0};
	Elf64_Phdr segment = {0};
	Elf64_Dyn entry = {0};

	read_at(fd, &header, sizeof(header), 0);
	for (unsigned i = 0; i < header.e_phnum && segment.p_type != PT_DYNAMIC; i++) {
		read_at(fd, &segment, sizeof(segment), header.e_phoff + i * sizeof(segment));
	}
	for (uint64_t at = segment.p_offset;
	     segment.p_type == PT_DYNAMIC && read_at(fd, &entry, sizeof(entry), at) && entry.d_tag != DT_NULL;
	     at += sizeof(entry)) {
		if (entry.d_tag == DT_RPATH || entry.d_tag == DT_RUNPATH) {
			return true;
		}
	}
	return false;
}

/* The loader heeds every LD_AUDIT that it finds, so the program's own stays as it is. */
void
linking_add_auditor(struct call *call, struct trap *exec)
{
	const size_t room = (CALL_SCRATCH_BYTES - SCRATCH_ENVIRONMENT_AT - BBIO_PATH_MAX) / sizeof(char *);
	const char **entries = (const char **)(call->scratch + SCRATCH_ENVIRONMENT_AT);
	char *added = (char *)&entries[room];
	const char *const *given = environment_of(exec);
	size_t count = 0;

	if (!own_path || !environment_lists(given, "LD_PRELOAD=", own_path) || !name_auditor(added) ||
	    environment_lists(given, AUDIT, added + strlen(AUDIT))) {
		return;
	}
	for (; environment_entry(given, count) && count < room - 2; count++) {
		entries[count] = given[count];
	}
	if (count < room - 2) {
		entries[count] = added;
		entries[count + 1] = NULL;
		exec->args[environment_position(exec)] = (long)entries;
	}
}
