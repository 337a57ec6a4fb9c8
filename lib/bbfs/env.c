/* What stands in for the parts of a bbfs_env that its user leaves out. */
#include <sodium.h>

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
