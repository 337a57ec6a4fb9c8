/* Directories and their entries. */
#include "core/calls/compose.h"

int
bbio_path_of(struct bbio *client, const struct bbio_at *at, char path[BBIO_PATH_MAX])
{
	struct call call = {.request.op = BB_OP_PATH_OF, .result = {path, BBIO_PATH_MAX}};
	int rc = call_run_at(client, &call, at);

	if (rc == 0) {
		path[bb_min(call.reply.value, BBIO_PATH_MAX - 1)] = '\0';
	}
	return (int)call_value_or(&call, rc);
}

int
bbio_mkdir(struct bbio *client, const struct bbio_at *at, mode_t mode)
{
	return call_run_at(client, &(struct call){.request = {.op = BB_OP_MKDIR, .arg.mode = mode}}, at);
}

int
bbio_mknod(struct bbio *client, const struct bbio_at *at, mode_t mode)
{
	return call_run_at(client, &(struct call){.request = {.op = BB_OP_MKNOD, .arg.mode = mode}}, at);
}

int
bbio_symlink(struct bbio *client, const char *target, const struct bbio_at *at)
{
	return call_run_with_text(client, &(struct call){.request.op = BB_OP_SYMLINK}, at, target);
}

static int
run_between(struct bbio *client, struct call *call, const struct bbio_at *from, const struct bbio_at *to)
{
	call_add_part(call, &call->second_base, sizeof(call->second_base));
	call_aim(call, from);
	call_add_path(call, to, 1);
	return call_run(client, call);
}

int
bbio_link(struct bbio *client, const struct bbio_at *from, const struct bbio_at *to)
{
	return run_between(client, &(struct call){.request.op = BB_OP_LINK}, from, to);
}

int
bbio_rename(struct bbio *client, const struct bbio_at *from, const struct bbio_at *to, unsigned flags)
{
	return run_between(client, &(struct call){.request = {.op = BB_OP_RENAME, .arg.flags = flags}}, from,
			   to);
}

int
bbio_unlink(struct bbio *client, const struct bbio_at *at)
{
	return call_run_at(client, &(struct call){.request.op = BB_OP_UNLINK}, at);
}

int
bbio_rmdir(struct bbio *client, const struct bbio_at *at)
{
	return call_run_at(client, &(struct call){.request.op = BB_OP_RMDIR}, at);
}

ssize_t
bbio_readlink(struct bbio *client, const struct bbio_at *at, char *target, size_t size)
{
	struct call call = {.request = {.op = BB_OP_READLINK, .flags = BB_FLAG_NOFOLLOW},
			    .result = {target, size}};

	return call_run_at(client, &call, at) ?: (ssize_t)bb_min(call.reply.value, size);
}

ssize_t
bbio_readdir(struct bbio *client, const struct bbio_file *directory, uint64_t *cookie, void *buffer,
	     size_t size)
{
	struct call call = {.request = {.op = BB_OP_READDIR, .offset = *cookie, .size = size},
			    .result = {buffer, size}};
	int rc = call_run_on(client, &call, directory);

	if (rc != 0) {
		return rc;
	}
	*cookie = call.reply.value;
	return (ssize_t)bb_min(call.reply.length - sizeof(call.reply), size);
}
