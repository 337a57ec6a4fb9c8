/*
 * The target's own access to files, anywhere in its cluster, as one user and one job. Each call is a request
 * that the file's target checks and schedules like a client's, and it has a client's timeout and errors. A
 * path that leaves the namespace gives -BB_EESCAPED.
 *
 * On fibers of the store's reactor. Any number of them may use one `struct ns` at once.
 */
#pragma once

#include <sys/stat.h>

#include "proto/cluster.h"
#include "rpc/peer.h"

struct cluster;
struct ns;

struct ns_settings {
	struct peer_identity who;
	uint64_t timeout_ns; /* 0: a client's usual one */

	/* For new files, as in a client's settings. NULL and 0 leave the choice to the cluster. */
	const char *targets;
	struct bb_placement placement;
};

/* `settings` are copied. NULL if memory is short. */
struct ns *ns_create(struct server *server, struct cluster *cluster, const struct ns_settings *settings);

/* The calls that are under way end soon with -ESHUTDOWN, as do all later ones. Harmless for NULL. */
void ns_cancel(struct ns *ns);

/* When no call is under way. It closes the files that are still open. Harmless for NULL. */
void ns_destroy(struct ns *ns);

struct ns_file {
	struct bb_file wire;
	uint32_t shard; /* its home when it was opened */
};

/* A path from `base`, which is NULL for the root. Without a path, the base itself. */
struct ns_at {
	const struct ns_file *base;
	const char *path;
	bool nofollow;
};

#define NS_PATH(text) (&(const struct ns_at){.path = (text)})
#define NS_ENTRY(text) (&(const struct ns_at){.path = (text), .nofollow = true})
#define NS_FILE(file) (&(const struct ns_at){.base = (file)})

/* ---- Names and attributes: as the system calls, but that a failure is a negative errno ---- */

int ns_open(struct ns *ns, const struct ns_at *at, int flags, mode_t mode, struct ns_file *file,
	    struct stat *st);
int ns_close(struct ns *ns, const struct ns_file *file);

int ns_stat(struct ns *ns, const struct ns_at *at, struct stat *st);
int ns_chmod(struct ns *ns, const struct ns_at *at, mode_t mode);
int ns_chown(struct ns *ns, const struct ns_at *at, uint32_t uid, uint32_t gid);
int ns_set_times(struct ns *ns, const struct ns_at *at, const struct timespec times[2]);
int ns_truncate(struct ns *ns, const struct ns_at *at, uint64_t size);
ssize_t ns_getxattr(struct ns *ns, const struct ns_at *at, const char *name, void *value, size_t size);
int ns_setxattr(struct ns *ns, const struct ns_at *at, const char *name, const void *value, size_t size);

int ns_mkdir(struct ns *ns, const struct ns_at *at, mode_t mode);
int ns_rmdir(struct ns *ns, const struct ns_at *at);
int ns_symlink(struct ns *ns, const char *target, const struct ns_at *at);
ssize_t ns_readlink(struct ns *ns, const struct ns_at *at, char *target, size_t size);

/* `op` is BB_OP_LINK or BB_OP_RENAME. -EXDEV if the paths are on different shards. */
int ns_link_or_rename(struct ns *ns, enum bb_op op, const struct ns_at *from, const struct ns_at *to);

/* With `unchanged`, it gives -ESTALE unless the file still has that inode number and modification time. */
int ns_unlink(struct ns *ns, const struct ns_at *at, const struct stat *unchanged);

/* Its path from the root, with no link, "." or ".." on the way. */
int ns_path_of(struct ns *ns, const struct ns_at *at, char path[BB_PATH_MAX]);

/*
 * Fills `buffer` with the struct bb_entry records after `*cookie`, and moves that on. Returns their bytes,
 * which are 0 at the end.
 */
ssize_t ns_readdir(struct ns *ns, const struct ns_file *directory, uint64_t *cookie, void *buffer,
		   size_t size);

/* ---- Data, of plain and of striped files ---- */

/* Returns the bytes read, which are fewer than `size` only at the end of the file. */
ssize_t ns_read(struct ns *ns, const struct ns_file *file, void *buffer, size_t size, uint64_t offset);

/* Returns 0 once all of it is durable. After a failure, a first part may have been written. */
int ns_write(struct ns *ns, const struct ns_file *file, const void *buffer, size_t size, uint64_t offset);

/* `whence` is SEEK_DATA or SEEK_HOLE. */
off_t ns_seek(struct ns *ns, const struct ns_file *file, uint64_t offset, int whence);
