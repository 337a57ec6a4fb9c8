#include "core/calls/compose.h"

_Static_assert(BBIO_EESCAPED == BB_EESCAPED && BBIO_PATH_MAX == BB_PATH_MAX, "they are passed through");

void
call_add_part(struct call *call, const void *bytes, size_t size)
{
	if (size > 0) {
		call->parts[call->part_count++] = (struct iovec){(void *)bytes, size};
	}
}

void
call_add_string(struct call *call, const char *text)
{
	size_t length = strnlen(text, BB_PATH_MAX);

	call->reply.status = length == BB_PATH_MAX ? -ENAMETOOLONG : call->reply.status;
	call_add_part(call, text, length + 1);
}

/* A NULL `file` is the root. */
static void
call_set_base(struct call *call, unsigned index, const struct bbio_file *file)
{
	if (file != NULL) {
		*(index == 0 ? &call->request.file : &call->second_base) = wire_file(file);
		call->shards[index] = file->shard;
	}
}

void
call_add_path(struct call *call, const struct bbio_at *at, unsigned index)
{
	call_set_base(call, index, at->base);
	call->paths[index] = &call->parts[call->part_count];
	call_add_string(call, at->path != NULL ? at->path : "");
	call->escapes[index] = at->escape;
	/* The caller may be following an escape from the same buffer. */
	if (at->escape != NULL && at->escape != at->path) {
		at->escape[0] = '\0';
	}
}

void
call_aim(struct call *call, const struct bbio_at *at)
{
	call->request.flags |= at->nofollow ? BB_FLAG_NOFOLLOW : 0;
	call_add_path(call, at, 0);
}

int
call_run(struct bbio *client, struct call *call)
{
	return call->reply.status ?: route_call(client, call);
}

int
call_run_at(struct bbio *client, struct call *call, const struct bbio_at *at)
{
	call_aim(call, at);
	return call_run(client, call);
}

int
call_run_on(struct bbio *client, struct call *call, const struct bbio_file *file)
{
	call_set_base(call, 0, file);
	return call_run(client, call);
}

int
call_run_with_text(struct bbio *client, struct call *call, const struct bbio_at *at, const char *text)
{
	call_aim(call, at);
	call_add_string(call, text);
	return call_run(client, call);
}

ssize_t
call_value_or(const struct call *call, int rc)
{
	return rc != 0 ? rc : (ssize_t)call->reply.value;
}
