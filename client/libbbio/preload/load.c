/*
 * libbbio.so makes the burst buffer appear at the mount, for programs that know nothing of it.
 *
 *     patch/     redirects the C library's system calls to dispatch()
 *     hook/      filters them: decides, cheaply and anywhere, whether a call may concern the mount
 *     calls/     serves those that do, in terms of bbio.h, and follows the process through fork and exec
 *     map/       mmap
 *     process/   what they all use: descriptors, the working directory and the client
 *
 * doc/semantics.md says what a program sees.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "calls/calls.h"
#include "calls/handover.h"
#include "calls/linking.h"
#include "patch/patch.h"
#include "process/hidden.h"

static void
refuse(const struct bb_error *why)
{
	char line[sizeof(why->text) + 256];

	snprintf(line, sizeof(line), "%.128s is not available to this program, because %s; use bbmount",
		 mount_point.options.mount, why->text);
	process_tell(line);
}

/*
 * The mount may cover a local directory, as a forwarded one does, and a job may start inside that. Its
 * relative paths are the mount's as well. The kernel's working directory stays, for programs that the preload
 * cannot reach.
 */
static const char *
starts_in_mount(char path[BBIO_PATH_MAX])
{
	return mount_point.covers_directory && raw(SYS_getcwd, path, BBIO_PATH_MAX) > 0
		       ? bbio_below_mount(&mount_point.options, path)
		       : NULL;
}

static long
enter_mount(struct call *call)
{
	char path[BBIO_PATH_MAX];
	const struct bbio_at at = {.path = starts_in_mount(path)};
	struct bbio_file directory;

	call->fabric_allowed = false;
	if (process_need_client(call->process) == 0 &&
	    bbio_open(client_of(call), &at, O_PATH | O_DIRECTORY, 0, &directory, NULL) == 0) {
		process_set_cwd(call->process, &directory);
	} else {
		process_tell("the working directory is a local one that the mount hides, and relative paths "
			     "lead there");
	}
	return 0;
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
	mount_point_init();
	linking_init();
	main_process.umask = raw(SYS_umask, 0077);
	raw(SYS_umask, main_process.umask);
	if (patch_system_calls(call_is_hooked, &why) != 0) {
		refuse(&why);
		return;
	}
	hidden_init();
	if (handover_is_waiting()) {
		call_serve(&(struct call){.trap = &(struct trap){0}, .process = &main_process},
			   handover_serve_arrival);
	}
	if (starts_in_mount((char[BBIO_PATH_MAX]){0}) != NULL) {
		call_serve(&(struct call){.trap = &(struct trap){0}, .process = &main_process}, enter_mount);
	}
}
