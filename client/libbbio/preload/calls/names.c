/* Directories and their entries, and the working directory. */
#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "calls.h"
#include "preload/hook/memory.h"

long
serve_mkdir(struct call *call)
{
	return bbio_mkdir(client_of(call), &call->at[0],
			  creation_mode(call, call->rest[0] & ~(S_ISUID | S_ISGID)));
}

long
serve_mknod(struct call *call)
{
	return bbio_mknod(client_of(call), &call->at[0],
			  (call->rest[0] & S_IFMT) | creation_mode(call, call->rest[0]));
}

long
serve_rmdir(struct call *call)
{
	return bbio_rmdir(client_of(call), &call->at[0]);
}

long
serve_unlink(struct call *call)
{
	return call->flags & AT_REMOVEDIR ? serve_rmdir(call) : bbio_unlink(client_of(call), &call->at[0]);
}

long
serve_rename(struct call *call)
{
	return bbio_rename(client_of(call), &call->at[0], &call->at[1], call->flags);
}

long
serve_link(struct call *call)
{
	return bbio_link(client_of(call), &call->at[0], &call->at[1]);
}

long
serve_symlink(struct call *call)
{
	const char *target = (const char *)call->trap->args[0];
	long length = memory_string_length(target, BBIO_PATH_MAX);

	return length < 0    ? length
	       : length == 0 ? -ENOENT
			     : bbio_symlink(client_of(call), target, &call->at[0]);
}

static long
copy_out(long destination, const void *bytes, long size)
{
	if (size > 0 && !memory_is_writable((void *)destination, size)) {
		return -EFAULT;
	}
	if (size > 0) {
		memcpy((void *)destination, bytes, size);
	}
	return size;
}

long
serve_readlink(struct call *call)
{
	int size = (int)call->rest[1];
	long length = size <= 0 ? -EINVAL : bbio_readlink(client_of(call), &call->at[0], call->scratch, size);

	if (length == -EINVAL && size > 0 && is_whole_file(&call->at[0])) {
		return -ENOENT;
	}
	return copy_out(call->rest[0], call->scratch, length);
}

/* The target's cookie is kept as the descriptor's offset. */
long
serve_getdents64(struct call *call)
{
	long fd = call->trap->args[0];
	uint64_t cookie = raw(SYS_lseek, fd, 0, SEEK_CUR);
	size_t size = bb_min((unsigned)call->rest[1], CALL_SCRATCH_BYTES);
	long length;

	if (!S_ISDIR(call->files[0]->is.type)) {
		return -ENOTDIR;
	}
	length = bbio_readdir(client_of(call), call->at[0].base, &cookie, call->scratch, size);
	length = copy_out(call->rest[0], call->scratch, length);
	if (length > 0) {
		raw(SYS_lseek, fd, cookie, SEEK_SET);
	}
	return length;
}

/* The older record is as long, and has its type after its name. */
long
serve_getdents(struct call *call)
{
	long length = serve_getdents64(call);

	for (long at = 0; at < length;) {
		char *record = (char *)call->rest[0] + at;
		const struct dirent64 *entry = (const struct dirent64 *)(call->scratch + at);

		memcpy(record + offsetof(struct dirent64, d_type), entry->d_name, strlen(entry->d_name) + 1);
		record[entry->d_reclen - 1] = (char)entry->d_type;
		at += entry->d_reclen;
	}
	return length;
}

long
serve_chdir(struct call *call)
{
	struct bbio_file directory;
	int status = bbio_open(client_of(call), &call->at[0], O_PATH | O_DIRECTORY, 0, &directory, NULL);

	status = status ?: bbio_access(client_of(call), BBIO_FILE(&directory), X_OK, false);
	status = status ?: placeholder_enter_directory(&directory);
	if (status == 0) {
		process_set_cwd(call->process, &directory);
	}
	return status;
}

long
serve_local_chdir(struct call *call, const struct trap *local)
{
	long result = call_kernel(local);

	if (result == 0 && call->process->cwd_in_mount) {
		process_set_cwd(call->process, NULL);
	}
	return result;
}

long
serve_getcwd(struct call *call)
{
	struct bbio_file cwd;
	long length;

	if (!process_cwd(call->process, &cwd)) {
		return CALL_PASS;
	}
	length = process_need_client(call->process) ?: paths_name(call, BBIO_FILE(&cwd), call->scratch);
	if (length < 0) {
		return length == -ESTALE ? -ENOENT : length;
	}
	return (size_t)length >= (size_t)call->trap->args[1]
		       ? -ERANGE
		       : copy_out(call->trap->args[0], call->scratch, length + 1);
}

long
serve_unsupported(struct call *call)
{
	struct stat st;

	return bbio_stat(client_of(call), &call->at[0], &st) ?: -EOPNOTSUPP;
}
