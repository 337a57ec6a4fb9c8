/* Runs a program that lies on the mount: a binary from a copy in memory, a script by its interpreter. */
#include <elf.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "calls.h"
#include "core/process.h"
#include "preload/hook/memory.h"
#include "preload/map/image.h"
#include "preload/process/handover.h"

#define FIRST_LINE_MAX 256 /* as in Linux */
#define BLANKS " \t"

static long
exec_binary(struct call *call, const struct bbio_file *file, off_t size)
{
	const char *slash = strrchr(call->at[0].path, '/');
	int fd = image_snapshot(call, file, slash ? slash + 1 : call->at[0].path, 0, size);
	const struct trap exec = {
		SYS_execveat, {fd, (long)"", call->rest[0], call->rest[1], AT_EMPTY_PATH}, false};
	long result;

	bbio_close_keeping_locks(client_of(call), file);
	if (fd < 0) {
		return fd;
	}
	result = handover_exec(call, &exec);
	raw(SYS_close, fd);
	return result;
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

/* `line` is what follows "#!": the interpreter, and perhaps one argument. */
static long
exec_script(struct call *call, char *line, const char *script)
{
	const char **arguments = (const char **)call->scratch;
	const char **next = arguments;
	char *interpreter = line + strspn(line, BLANKS);
	char *end = strchrnul(interpreter, '\n');
	char *option;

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
				       arguments + CALL_SCRATCH_BYTES / sizeof(*arguments));

	return result ?: handover_exec(call, &exec);
}

/* The name by which the interpreter can open the script. */
static const char *
script_name(const struct call *call, char buffer[BBIO_PATH_MAX])
{
	const char *path = (const char *)call_argument(call, call->type->path[0]);
	int directory = call->type->fd[0] ? (int)call_argument(call, call->type->fd[0]) : AT_FDCWD;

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
