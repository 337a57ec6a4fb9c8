#include "filters.h"

#include <errno.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "environment.h"
#include "links.h"
#include "memory.h"
#include "thread.h"

long
filter_descriptors(struct call *call)
{
	for (size_t i = 0; i < 2 && call->type->fd[i]; i++) {
		if (descriptors_holder(call->process, (int)call_argument(call, call->type->fd[i])) !=
		    HELD_BY_NOBODY) {
			return CALL_SERVE;
		}
	}
	return CALL_PASS;
}

static bool
is_word(const char *text, size_t length, const char *word)
{
	size_t same = 0;

	while (same < length && text[same] == word[same]) {
		same++;
	}
	return same == length && word[same] == '\0';
}

/* Without a symbolic link, a path can enter the mount only by the mount's own name, or through /proc. */
static bool
may_lead_in(const struct call *call, const char *name, size_t length)
{
	static const char *const THROUGH_PROC[] = {"fd", "stdin", "stdout", "stderr"};

	for (size_t i = 0; call->process->used && i < BB_COUNT_OF(THROUGH_PROC); i++) {
		if (is_word(name, length, THROUGH_PROC[i])) {
			return true;
		}
	}
	return is_word(name, length, mount_point.name) || is_word(name, length, "cwd") ||
	       (call->type->traits & READS_LINK && is_word(name, length, "exe"));
}

static bool
has_suspect_name(const struct call *call, const char *path)
{
	const char *name = path;

	for (const char *at = path; at - path < BBIO_PATH_MAX; at++) {
		if ((uintptr_t)at % PAGE_BYTES == 0 && !memory_page_is_readable(at)) {
			return false;
		}
		if (*at != '/' && *at != '\0') {
			continue;
		}
		if (may_lead_in(call, name, at - name)) {
			return true;
		}
		if (*at == '\0') {
			break;
		}
		name = at + 1;
	}
	return false;
}

long
filter_paths(struct call *call)
{
	const struct process *process = call->process;
	bool looks_up = false;

	for (size_t i = 0; i < 2 && call->type->path[i]; i++) {
		const char *path = (const char *)call_argument(call, call->type->path[i]);
		int directory = call_directory(call, i);
		bool readable = memory_page_is_readable(path);
		bool starts_inside = directory == AT_FDCWD
					     ? process->cwd_in_mount
					     : descriptors_holder(process, directory) != HELD_BY_NOBODY;

		if ((starts_inside && (!readable || path[0] != '/')) ||
		    (readable && has_suspect_name(call, path))) {
			return CALL_SERVE;
		}
		looks_up |= readable && path[0] != '\0';
	}
	return looks_up ? filter_links(call) : CALL_PASS;
}

long
filter_if_used(struct call *call)
{
	return call->process->used ? CALL_SERVE : CALL_PASS;
}

long
filter_chdir(struct call *call)
{
	if (call->process->cwd_in_mount) {
		return CALL_SERVE;
	}
	return call->type->path[0] ? filter_paths(call) : filter_descriptors(call);
}

long
filter_getcwd(struct call *call)
{
	return call->process->cwd_in_mount ? CALL_SERVE : CALL_PASS;
}

long
filter_exec(struct call *call)
{
	return call->process->used || environment_links_to_mount(call->trap) ? CALL_SERVE
									     : filter_paths(call);
}

/* A child that starts on a stack of its own cannot return through here. fork_notice() sees to it. */
long
filter_clone(struct call *call)
{
	const struct trap *trap = call->trap;
	const uint64_t *clone3_arguments = (const uint64_t *)trap->args[0];
	uint64_t flags = trap->number == SYS_vfork ? CLONE_VFORK | CLONE_VM : 0;
	uint64_t stack = 0;

	if (trap->number == SYS_clone) {
		flags = trap->args[0];
		stack = trap->args[1];
	} else if (trap->number == SYS_clone3) {
		if (!memory_page_is_readable(clone3_arguments)) {
			return CALL_PASS;
		}
		flags = clone3_arguments[0];
		stack = clone3_arguments[5];
	}
	if (flags & CLONE_VM && flags & CLONE_VFORK && !process_is_vfork_child(call->process)) {
		this_thread.vfork_handler = this_thread.handler.frame;
		this_thread.vfork_parent = (pid_t)raw(SYS_getpid);
	}
	return flags & (CLONE_VM | CLONE_FILES) || stack ? CALL_PASS : filter_if_used(call);
}

long
filter_umask(struct call *call)
{
	call->process->umask = call->trap->args[0] & 0777;
	return CALL_PASS;
}

long
filter_identity(struct call *call)
{
	call->kernel_result = call_kernel(call->trap);
	return call->process->client ? CALL_SERVE : call->kernel_result;
}

long
filter_mmap(struct call *call)
{
	long flags = call->trap->args[3];

	if (flags & MAP_FIXED && filter_mapped_range(call) == CALL_SERVE) {
		return CALL_SERVE;
	}
	return flags & MAP_ANONYMOUS ? CALL_PASS : filter_descriptors(call);
}

long
filter_mapped_range(struct call *call)
{
	memory_forget(call->trap->args[0], call->trap->args[1]);
	return call->process->mappings ? CALL_SERVE : CALL_PASS;
}

long
filter_mremap(struct call *call)
{
	if (call->trap->args[3] & MREMAP_FIXED) {
		memory_forget(call->trap->args[4], call->trap->args[2]);
	}
	return filter_mapped_range(call);
}

long
filter_recvmsg(struct call *call)
{
	const struct msghdr *message = (const struct msghdr *)call->trap->args[1];

	if (!memory_page_is_readable(&message->msg_controllen) || message->msg_controllen == 0) {
		return CALL_PASS;
	}
	call->kernel_result = call_kernel(call->trap);
	if (call->kernel_result < 0 || message->msg_controllen == 0 ||
	    ((const struct cmsghdr *)message->msg_control)->cmsg_level != SOL_SOCKET) {
		return call->kernel_result;
	}
	return CALL_SERVE;
}
