/* The store's surroundings: the heap, its log lines, and defaults for what a bbfs_env leaves out. */
#include <sodium.h>
#include <stdarg.h>
#include <stdio.h>

#include "bbfs/store.h"
#include "util/clock.h"

static uint64_t
wall_clock_ns(void *context)
{
	(void)context;
	return bb_clock_ns(CLOCK_REALTIME);
}

static void *
alloc_on_heap(void *context, size_t size)
{
	(void)context;
	return aligned_alloc(BLOCK, size);
}

static void
free_on_heap(void *context, void *buffer)
{
	(void)context;
	free(buffer);
}

static void
draw_random(void *context, void *bytes, size_t size)
{
	(void)context;
	randombytes_buf(bytes, size);
}

struct bbfs_env
bbfs_env_complete(struct bbfs_env env)
{
	env.now_ns = env.now_ns != NULL ? env.now_ns : wall_clock_ns;
	env.alloc_buffer = env.alloc_buffer != NULL ? env.alloc_buffer : alloc_on_heap;
	env.free_buffer = env.free_buffer != NULL ? env.free_buffer : free_on_heap;
	env.random = env.random != NULL ? env.random : draw_random;
	return env;
}

void *
bbfs_must(void *allocated)
{
	if (allocated == NULL) {
		fputs("bbfs: no memory is left for metadata; restart with more, and nothing acknowledged is "
		      "lost\n",
		      stderr);
		abort();
	}
	return allocated;
}

void
bbfs_say(struct bbfs *fs, const char *format, ...)
{
	char line[BBFS_PATH_MAX + 256];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	/* A file's name must not forge a line or steer a terminal. */
	for (char *at = line; *at != '\0'; at++) {
		if ((unsigned char)*at < ' ' || *at == '\x7f') {
			*at = '?';
		}
	}
	fs->env.log(fs->env.context, line);
}
