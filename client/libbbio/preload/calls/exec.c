/* Runs a program that lies on the mount: a binary from a copy in memory, a script by its interpreter. */
#include <elf.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "calls.h"
#include "core/process.h"
#include "handover.h"
#include "linking.h"
#include "preload/hook/environment.h"
#include "preload/hook/memory.h"
#include "preload/hook/thread.h"
#include "preload/map/snapshot.h"

#define FIRST_LINE_MAX 256 /* as in Linux */
#define BLANKS " \t"
#define DELETED " (deleted)"

long
serve_local_exec(struct call *call, const struct trap *local)
{
	struct trap exec = *local;

	if (environment_links_to_mount(&exec)) {
		linking_add_auditor(call, &exec);
	}
	return handover_exec(call, &exec);
}

/* The copy is named by the program's path, if that fits. */
static long
exec_binary(struct call *call, const struct bbio_file *file, off_t size)
{
	char path[BBIO_PATH_MAX];
	long length = paths_name(call, &call->at[0], path);
	int fd = snapshot_take(call, file, length > 0 && length <= SNAPSHOT_NAME_MAX ? path : "program", 0,
			       size);
	struct trap exec = {SYS_execveat, {fd, (long)"", call->rest[0], call->rest[1], AT_EMPTY_PATH}, false};
	long result;

	bbio_close_keeping_locks(client_of(call), file);
	if (fd < 0) {
		return fd;
	}
	if (linking_has_run_path(fd)) {
		linking_add_auditor(call, &exec);
	}
	result = serve_local_exec(call, &exec);
	raw(SYS_close, fd);
	return result;
}

/* Shows the /proc/self/exe of such a copy as that path. */
long
serve_local_readlink(struct call *call, const struct trap *local)
{
	const long prefix = strlen(PROGRAM_PREFIX), suffix = strlen(DELETED);
	char *link = (char *)call->rest[0];
	long length = call_outside(call, local);

	if (length > prefix + suffix && memcmp(link, PROGRAM_PREFIX "/", prefix + 1) == 0 &&
	    memcmp(link + length - suffix, DELETED, suffix) == 0) {
		length -= prefix + suffix;
		memmove(link, link + prefix, length);
		memset(link + length, 0, prefix + suffix);
	}
	return length;
}

/* Appends all of the caller's arguments but the first, and a NULL. */
static int
append_arguments(const char *const *given, const char **next, const char *const *end)
{
	for (size_t i = 0; given; i++) {
		if (!memory_page_is_readable(&given[i])) {
			return -EFAULT;
		}
		if (!given[i]) {
			break;
		}
		if (next + 1 == end) {
			return -E2BIG;
		}
		*next = given[i];
		next += i > 0;
	}
	*next = NULL;
	return 0;
}

/* It may lie on the mount too. */
static long
exec_interpreter(struct call *script_call, struct trap *exec)
{
	struct call call = *script_call;

	call.type = call_type_of(exec->number);
	call.trap = exec;
	call.kernel_result = CALL_PASS;
	call.flags = 0;
	call.files[0] = NULL;
	this_thread.call = &call;

	long result = prepare_paths(&call);

	this_thread.call = script_call;
	script_call->owes_cancellation = call.owes_cancellation;
	return result;
}

/* `line` is what follows "#!": the interpreter, and perhaps one argument. */
static long
exec_script(struct call *call, char *line, const char *script)
{
	const char **arguments = (const char **)(call->scratch + SCRATCH_ARGUMENTS_AT);
	const char **next = arguments;
	char *interpreter = line + strspn(line, BLANKS);
	char *end = strchrnul(interpreter, '\n');
	char *option;

	/* The interpreter is itself a script on the mount. */
	if (call->rest[0] == (long)arguments) {
		return -ELOOP;
	}
	while (end > interpreter && strchr(BLANKS, end[-1])) {
		end--;
	}
	*end = '\0';
	if (interpreter == end) {
		return -ENOEXEC;
	}
	*next++ = interpreter;
	option = interpreter + strcspn(interpreter, BLANKS);
	if (option < end) {
		*option++ = '\0';
		*next++ = option + strspn(option, BLANKS);
	}
	*next++ = script;

	struct trap exec = {SYS_execve, {(long)interpreter, (long)arguments, call->rest[1]}, false};
	long result = append_arguments((const char *const *)call->rest[0], next,
				       (const char **)(call->scratch + SCRATCH_ENVIRONMENT_AT));

	return result ?: exec_interpreter(call, &exec);
}

/* The name by which the interpreter can open the script. */
static const char *
script_name(const struct call *call, char buffer[BBIO_PATH_MAX])
{
	const char *path = (const char *)call_argument(call, call->type->path[0]);
	int directory = call_directory(call, 0);

	path = path ?: "";
	if (directory == AT_FDCWD || path[0] == '/') {
		return path;
	}
	snprintf(buffer, BBIO_PATH_MAX, "/dev/fd/%d%s%s", directory, path[0] ? "/" : "", path);
	return buffer;
}

long
serve_exec(struct call *call)
{
	char line[FIRST_LINE_MAX + 1] = {0};
	char name[BBIO_PATH_MAX];
	struct bbio_file file;
	struct stat st;
	long result;

	result = bbio_access(client_of(call), &call->at[0], X_OK, false)
			 ?: bbio_open(client_of(call), &call->at[0], O_RDONLY, 0, &file, &st);
	if (result != 0) {
		return result;
	}
	result = S_ISREG(st.st_mode) ? bbio_pread(client_of(call), &file, line, FIRST_LINE_MAX, 0) : -EACCES;
	if (result >= 0 && memcmp(line, ELFMAG, SELFMAG) == 0) {
		return exec_binary(call, &file, st.st_size);
	}
	bbio_close_keeping_locks(client_of(call), &file);
	if (result >= 0) {
		result = memcmp(line, "#!", 2) == 0 ? exec_script(call, line + 2, script_name(call, name))
						    : -ENOEXEC;
	}
	return result;
}
