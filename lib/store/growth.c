#include "store/growth.h"

#include "bbfs/shard.h"

/* Only the last piece of a write is ever smaller. */
#define PIECE_BYTES_MIN (2 * BBFS_BLOCK_SIZE)

void
growth_note_write(struct store *store, const struct bbfs_attr *file, uint64_t request_id, uint64_t offset,
		  uint64_t bytes)
{
	struct growth_note *growth = &store->growths[file->ino % STORE_GROWTH_SLOTS];

	if (growth->request_id == request_id) {
		return;
	}
	/* A small overwrite is spared the search for other changes, since its write cannot grow the file. */
	bool may_grow = bytes >= PIECE_BYTES_MIN || offset + bytes > file->size;
	bool is_size_known = may_grow && bbfs_changes_under_way(store->fs, file->ino) == 0;

	*growth = (struct growth_note){request_id, is_size_known ? file->size : UINT64_MAX};
}

void
growth_forget(struct store *store, uint64_t ino)
{
	store->growths[ino % STORE_GROWTH_SLOTS].request_id = 0;
}

uint64_t
growth_floor(const struct store *store, uint64_t ino, uint64_t request_id)
{
	const struct growth_note *growth = &store->growths[ino % STORE_GROWTH_SLOTS];

	return request_id != 0 && growth->request_id == request_id ? growth->size_before : UINT64_MAX;
}
