/*
 * The metadata service: names, attributes and layouts, in one namespace over many targets. README.md lists
 * the files, and doc/striping.md explains the design. On the store's reactor. On a target that is alone, all
 * that concerns other targets does nothing.
 */
#pragma once

#include "cluster/cluster.h"
#include "meta/layout/garbage.h"
#include "meta/layout/segment.h"
#include "meta/ops/ops.h"

/* In place of a segment's index: the part of a file that is in its own inode. */
#define PART_HEAD SEGMENTS_MAX

/*
 * The part of a file that the migrator is copying. Clients cannot write to it, nor read it if it is a
 * segment.
 */
struct hold {
	uint64_t ino; /* 0 for none */
	unsigned part;
	bool has_refused; /* a client is waiting to ask again */
};

/* While this target hands its names to a successor, it serves none of them. */
struct freeze {
	bool is_on;
	uint64_t progress_ns; /* when the hand-over last got further */
};

/* A hand-over to this target, as it is stored. */
struct arrival {
	uint64_t attempt;
	uint32_t from; /* 0 if none is under way */
	uint32_t committed;
};

struct meta {
	struct env *env;
	struct store *store;
	struct server *server;
	struct cluster *cluster;
	struct clients *clients;
	struct bbfs *fs; /* the store's, from meta_load() on */

	/* Set by lib/target, or NULL: whether the file is in a cache, which needs all its data here. */
	bool (*is_cached)(void *context, uint64_t ino);
	void *hook_context;

	/* lib/repair sets these three, and requests consult them. */
	struct hold hold;
	struct freeze freeze;
	struct arrival arrival;

	struct garbage garbage;	      /* requests fill it, and lib/repair empties it */
	struct trees *trees;	      /* see trees/intents.h */
	struct candidate *candidates; /* room for layout/placement.c to weigh every member */
};

/* NULL if memory is short. Destroying NULL is harmless. */
struct meta *meta_create(struct server *server, struct cluster *cluster, struct clients *clients);
void meta_destroy(struct meta *meta);

/* Once the store is mounted and the cluster is loaded, and before any request is served. */
int meta_load(struct meta *meta, struct bb_error *error);

/* Once this target can be called. Stopping is on a fiber. */
int meta_start(struct meta *meta, struct bb_error *error);
void meta_stop(struct meta *meta);

/* Whether this target is being emptied. */
bool meta_is_draining(struct meta *meta);

/* Whether its trees are on their way to its successor, or have arrived. */
bool meta_has_handed_over(struct meta *meta);

static inline bool
meta_has_arrival(const struct meta *meta)
{
	return meta->arrival.from != 0;
}

/* Whether this target may serve a request about names or a file now: 0, -BB_EBUSY or -BB_EREFERRED. */
int meta_screen(struct meta *meta, struct call *call);

/* The whole cluster's, of which the free space is that of the targets that take data now. */
void meta_get_space(struct meta *meta, struct bb_statfs *space);

meta_handler op_locate, op_place, op_settle, op_tree;

/* ---- trees/resolve.c ---- */

/* As bbfs_resolve(), and refers what is another target's. */
int trees_resolve(struct meta *meta, struct call *call, unsigned which, uint64_t base,
		  enum bbfs_follow follow, struct bbfs_place *place);

/* For the target's own use. Returns -EREMOTE, and says which target to ask, if the path is another's. */
int trees_resolve_here(struct meta *meta, const char *path, struct bbfs_place *place, struct bb_error *error);

/* ---- trees/changes.c: each does what the store's call does, unless other targets have a part in it ---- */

int trees_mkdir(struct meta *meta, struct call *call, const struct bbfs_place *place, uint32_t mode);
int trees_rmdir(struct meta *meta, struct call *call, const struct bbfs_place *place);
int trees_rename(struct meta *meta, struct call *call, const struct bbfs_place *from,
		 const struct bbfs_place *to, uint32_t flags);

/* ---- layout/ ---- */

/* Whether a READ, WRITE, APPEND or SEEK may go to call->ino itself: 0, -BB_EELSEWHERE, -BB_EBUSY or -EIO. */
int layout_check_plain(struct meta *meta, struct call *call);

#define LAYOUT_XATTR "bbtarget.layout"

/* As bbfs_getxattr(), of lines that say where a file's data is. `text` has room for BB_INLINE_READ_MAX. */
int layout_describe(struct meta *meta, uint64_t ino, char *text, size_t size);

/* As bbfs_truncate(), and the layout follows. */
void layout_truncate(struct meta *meta, struct bbfs_io *io);

/* Has all of a file's data stay here from now on. -EREMOTE if some is elsewhere already. */
int layout_keep_whole(struct meta *meta, uint64_t ino);
