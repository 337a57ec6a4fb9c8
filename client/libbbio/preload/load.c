/*
 * libbbio.so makes the burst buffer appear at the mount, for programs that know nothing of it.
 *
 *     patch/     redirects the C library's system calls to dispatch()
 *     hook/      decides, cheaply and anywhere, whether a call may concern the mount
 *     process/   descriptors, the working directory and the lease, through fork and exec
 *     calls/     the calls, in terms of bbio.h
 *     map/       mmap
 *
 * doc/semantics.md says what a program sees.
 */
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "patch/patch.h"
#include "process/handover.h"
#include "process/hidden.h"

static bool
is_hooked(long number)
{
	return call_type_of(number) != NULL;
}

static void
read_settings(void)
{
	const char *mount = mount_point.options.mount;
	struct statfs below = {0};

	bbio_options_init(&mount_point.options, &mount_point.complaint);
	mount_point.name = strrchr(mount, '/') + 1;
	memcpy(mount_point.parent, mount, mount_point.name - mount);
	/* What reaches bbmount has come to the right place. */
	mount_point.covers_directory =
		raw(SYS_statfs, mount, &below) == 0 && below.f_type != FUSE_SUPER_MAGIC;
}

static void
refuse(const struct bb_error *why)
{
	char line[sizeof(why->text) + 256];

	snprintf(line, sizeof(line), "%.128s is not available to this program, because %s; use bbmount",
		 mount_point.options.mount, why->text);
	process_tell(line);
}

/*
 * Runs before every other constructor, since those may use files too. That includes the C library's, which
 * would set `environ` to the same value.
 */
__attribute__((constructor)) static void
load(int argument_count, char **arguments, char **environment)
{
	struct bb_error why;

	(void)argument_count;
	(void)arguments;
	environ = environ ?: environment;
	read_settings();
	main_process.umask = raw(SYS_umask, 0077);
	raw(SYS_umask, main_process.umask);
	if (patch_system_calls(is_hooked, &why) != 0) {
		refuse(&why);
		return;
	}
	hidden_init();
	if (handover_is_waiting()) {
		call_serve(&(struct call){.trap = &(struct trap){0}, .process = &main_process},
			   handover_serve_arrival);
	}
}
