#include "rpc/zero_copy.h"

#define CACHE_LINE_BYTES 64
#define PREFETCHED_LINES 4

void
zero_copies_register(struct reactor *reactor)
{
	const struct store_config *config = &reactor->server->store->config;

	reactor->reads_in_place = config->drive_count > 0;
	for (unsigned i = 0; i < config->drive_count && reactor->reads_in_place; i++) {
		const struct drive *drive = config->drives[i];

		reactor->reads_in_place =
			drive->memory != NULL &&
			fabric_register(reactor->domain, drive->memory, drive->size_bytes, FABRIC_LOCAL,
					&reactor->drive_regions[i], NULL) == 0;
	}
}

void
zero_copies_deregister(struct reactor *reactor)
{
	for (unsigned i = 0; i < reactor->server->store->config.drive_count; i++) {
		fabric_deregister(reactor->drive_regions[i]);
	}
}

struct zero_copy *
zero_copy_begin(struct bbfs_io *io, const struct reactor *reactor)
{
	struct server *server = reactor->server;
	struct zero_copy *read = reactor->reads_in_place ? bb_pool_get(&server->zero_copies) : NULL;

	if (read == NULL) {
		return NULL;
	}
	if (!bbfs_zero_copy_begin(server->store->fs, io, &read->lent)) {
		bb_pool_put(&server->zero_copies, read);
		return NULL;
	}
	read->server = server;
	/* The small reads of a batch then wait for memory together, not each in its turn. */
	for (size_t i = 0; i < PREFETCHED_LINES; i++) {
		__builtin_prefetch(read->lent.blocks + i * CACHE_LINE_BYTES);
	}
	return read;
}

/* The flag is written only when it changes, since every reactor reads it in every poll. */
void
zero_copies_poll(struct server *server)
{
	bool wanted = server->store->fs != NULL && bbfs_zero_copy_stalls_writes(server->store->fs);

	if (wanted != zero_copies_are_wanted_back(server)) {
		server->wants_zero_copies_back = wanted;
	}
}

struct fabric_region *
zero_copy_region(const struct zero_copy *read, const struct reactor *reactor)
{
	return reactor->drive_regions[BB_CONTAINER_OF(read->lent.device, struct drive, device)->index];
}

static void
give_back(struct task *task)
{
	struct zero_copy *read = BB_CONTAINER_OF(task, struct zero_copy, task);

	bbfs_zero_copy_end(read->server->store->fs, &read->lent);
	bb_pool_put(&read->server->zero_copies, read);
}

void
zero_copy_end(struct zero_copy *read, struct reactor *reactor)
{
	env_hand_over(reactor->env, reactor->server->env, &read->task, give_back);
}
