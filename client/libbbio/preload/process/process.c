#include "process.h"

#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

struct process main_process;

void
process_lock(struct process *process)
{
	if (!process->used) {
		process->pid = (pid_t)raw(SYS_getpid);
		process->used = true;
	}
	mutex_lock(&process->mutex);
}

void
process_unlock(struct process *process)
{
	mutex_unlock(&process->mutex);
}

static void
tell_once(_Atomic bool *told, const char *line)
{
	const struct iovec parts[] = {{"libbbio: ", 9}, {(void *)line, strlen(line)}, {"\n", 1}};

	if (!atomic_exchange(told, true)) {
		raw(SYS_writev, STDERR_FILENO, parts, BB_COUNT_OF(parts));
	}
}

void
process_tell(const char *line)
{
	static _Atomic bool told;

	tell_once(&told, line);
}

void
process_tell_loss(const char *line)
{
	static _Atomic bool told;

	tell_once(&told, line);
}

bool
process_cwd(struct process *process, struct bbio_file *cwd)
{
	bool in_mount;

	if (!process->cwd_in_mount) {
		return false;
	}
	process_lock(process);
	in_mount = process->cwd_in_mount;
	*cwd = process->cwd;
	process_unlock(process);
	return in_mount;
}

void
process_set_cwd(struct process *process, const struct bbio_file *cwd)
{
	process_lock(process);
	process->cwd = cwd ? *cwd : (struct bbio_file){0};
	process->cwd_in_mount = cwd != NULL;
	process_unlock(process);
}
