#include "store/store.h"

#include <stdlib.h>
#include <string.h>

#include "env/fiber.h"

/* ---- What bbfs needs of the env ---- */

static uint64_t
read_wall_clock(void *context)
{
	return env_clock_ns(((struct store *)context)->env, CLOCK_REALTIME);
}

static void *
alloc_buffer(void *context, size_t size)
{
	struct env *env = ((struct store *)context)->env;

	return env->ops->alloc_buffer(env, size);
}

static void
free_buffer(void *context, void *buffer)
{
	struct store *store = context;

	if (!store_has_hung(store)) {
		store->env->ops->free_buffer(store->env, buffer);
	}
}

static void
draw_random(void *context, void *bytes, size_t size)
{
	env_random(((struct store *)context)->env, bytes, size);
}

static void
write_log(void *context, const char *line)
{
	env_log(((struct store *)context)->env, "%s", line);
}

/* ---- Its life ---- */

struct store *
store_create(struct env *env, const struct store_config *config)
{
	struct store *store = calloc(1, sizeof(*store));

	if (store == NULL) {
		return NULL;
	}
	store->env = env;
	store->config = *config;
	env_random(env, store->secret, sizeof(store->secret));
	bb_pool_init(&store->commands, sizeof(struct drive_command));
	for (unsigned i = 0; i < config->drive_count; i++) {
		drive_attach(config->drives[i], store, i);
	}
	return store;
}

void
store_destroy(struct store *store)
{
	if (store != NULL) {
		assert(store->fs == NULL);
		timer_cancel(store->env, &store->watchdog);
		bb_pool_destroy(&store->commands);
		free(store);
	}
}

struct mounting {
	struct store *store;
	struct bb_error *error;
	struct completion done;
};

static void
on_mounted(void *argument, struct bbfs *fs, int status, const struct bb_error *error)
{
	struct mounting *mounting = argument;
	struct bbfs_info info;

	mounting->store->fs = fs;
	if (status == 0) {
		bbfs_get_info(fs, &info);
		memcpy(mounting->store->secret, info.secret, sizeof(info.secret));
	} else {
		bb_error_set(mounting->error, "%s", error->text);
	}
	completion_finish(&mounting->done, status);
}

int
store_mount(struct store *store, struct bb_error *error)
{
	struct mounting mounting = {store, error, {.env = store->env}};
	struct bbfs_device *devices[STORE_DRIVES_MAX];
	const struct bbfs_mount_options options = {
		.env = {store, read_wall_clock, alloc_buffer, free_buffer, draw_random, write_log},
		.devices = devices,
		.device_count = store->config.drive_count,
		.erase = store->config.erase,
		.orphan_grace_ns = STORE_GRACE_NS,
	};

	for (unsigned i = 0; i < store->config.drive_count; i++) {
		devices[i] = drive_describe(store->config.drives[i]);
	}
	return bbfs_mount(&options, on_mounted, &mounting, error) ?: completion_wait(&mounting.done);
}

static void
on_unmounted(void *argument, int status)
{
	struct mounting *mounting = argument;

	mounting->store->fs = NULL;
	completion_finish(&mounting->done, status);
}

int
store_unmount(struct store *store, struct bb_error *error)
{
	struct mounting mounting = {store, error, {.env = store->env}};

	if (store->fs == NULL) {
		return 0;
	}
	bbfs_unmount(store->fs, on_unmounted, &mounting);

	int rc = completion_wait(&mounting.done);

	if (rc != 0) {
		bb_error_set(error, "the store did not close cleanly, and will recover at the next start: %s",
			     strerror(-rc));
	}
	return rc;
}

/* ---- Open files ---- */

int
store_hold(struct store *store, uint64_t ino)
{
	return bbfs_hold(store->fs, ino);
}

void
store_release(struct store *store, uint64_t ino)
{
	if (!store->keeps_orphans) {
		bbfs_release(store->fs, ino);
	}
}

void
store_keep_orphans(struct store *store)
{
	store->keeps_orphans = true;
}
