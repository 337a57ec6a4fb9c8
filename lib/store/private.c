#include "store/private.h"

#include <inttypes.h>
#include <stdio.h>

#include "store/store.h"

#define QUIET_NS (10 * BB_NS_PER_SEC)

void
private_complain(struct store *store, uint64_t ino, const char *what)
{
	/* Files share the slots, which bounds the lines when a great many are in doubt. */
	uint64_t *quiet_until_ns = &store->quiet_until_ns[ino % STORE_COMPLAINT_SLOTS];
	uint64_t now_ns = store->env->now_ns;
	char path[BBFS_PATH_MAX];

	if (now_ns < *quiet_until_ns) {
		return;
	}
	*quiet_until_ns = now_ns + QUIET_NS;
	if (bbfs_path_of(store->fs, ino, path) != 0) {
		snprintf(path, sizeof(path), "inode %" PRIu64, ino);
	}
	env_log(store->env, "%.300s: %s", path, what);
}

int
private_reject(struct store *store, uint64_t ino, const char *name)
{
	struct bb_error what;

	bb_error_set(&what, "its record \"%s\" is missing, damaged or of a later version; nothing is freed",
		     name);
	private_complain(store, ino, what.text);
	return -EIO;
}

int
private_refuse_store(struct store *store, struct bb_error *error)
{
	return bb_fail(error, -EIO,
		       "%s has a record of its cluster or of a cache that this version cannot read; run the "
		       "version that wrote "
		       "it, or copy the files out with bbctl fsck --salvage",
		       store_name(store));
}

int
private_load(struct store *store, uint64_t ino, const char *name, void *value, size_t size)
{
	int length = bbfs_get_private(store->fs, ino, name, value, size);

	if (length == -ENODATA || length == -ESTALE) {
		return -ENODATA;
	}
	return length == (int)size ? 0 : private_reject(store, ino, name);
}
