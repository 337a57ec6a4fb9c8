/*
 * One namespace over many targets: what the operations call on the way, and the cluster's own operations.
 * doc/striping.md explains the design. On the store's reactor. On a target that is alone all of it does
 * nothing.
 *
 *   names/  which target has which top-level directory, and changes to those
 *   data/   layouts at a file's home, and the objects that hold its stripes
 *   drain/  emptying a target, and handing its names to an heir
 */
#pragma once

#include "data/data.h"
#include "meta/ops/ops.h"
#include "repair/repair.h"

struct meta {
	struct env *env;
	struct store *store;
	struct server *server;
	struct cluster *cluster;
	struct clients *clients;
};

/* The first comes before any request is served, and the second once this target can be called. */
void spread_load(step_done_fn done);
void spread_start(step_done_fn done);
void spread_stop(step_done_fn done);

/* Whether its trees are on their way to its successor, or have arrived. */
bool meta_has_handed_over(struct meta *meta);

/* Whether this target may serve a request about names or a file now: 0, -BB_EBUSY or -BB_EREFERRED. */
int meta_screen(struct meta *meta, struct call *call);

/* The whole cluster's, of which the free space is that of the targets that take data now. */
void meta_get_space(struct meta *meta, struct bb_statfs *space);

meta_handler op_locate, op_place, op_settle, op_tree;

/* ---- names/trees.c ---- */

/* As bbfs_resolve(), and refers what is another target's. */
int trees_resolve(struct meta *meta, struct call *call, unsigned which, uint64_t base,
		  enum bbfs_follow follow, struct bbfs_place *place);

/* For the target's own use. Returns -EREMOTE, and says which target to ask, if the path is another's. */
int trees_resolve_here(struct meta *meta, const char *path, struct bbfs_place *place, struct bb_error *error);

/* ---- names/intents.c: each does what the store's call does, unless other targets have a part in it ---- */

int intents_mkdir(struct meta *meta, struct call *call, const struct bbfs_place *place, uint32_t mode);
int intents_rmdir(struct meta *meta, struct call *call, const struct bbfs_place *place);
int intents_rename(struct meta *meta, struct call *call, const struct bbfs_place *from,
		   const struct bbfs_place *to, uint32_t flags);

/* ---- data/placing.c ---- */

/* Whether a READ, WRITE, APPEND or SEEK may go to call->ino itself: 0, -BB_EELSEWHERE, -BB_EBUSY or -EIO. */
int placing_check_plain(struct meta *meta, struct call *call);

/* ---- data/describe.c ---- */

#define LAYOUT_XATTR "bbtarget.layout"

/* As bbfs_getxattr(), of lines that say where a file's data is. `text` has room for BB_INLINE_READ_MAX. */
int describe_layout(struct meta *meta, uint64_t ino, char *text, size_t size);

/* ---- data/layout.c ---- */

/* As bbfs_truncate(), and the layout follows. */
void layout_truncate(struct meta *meta, struct bbfs *fs, struct bbfs_io *io);

/* Has all of a file's data stay here from now on. -EREMOTE if some is elsewhere already. */
int layout_keep_whole(struct meta *meta, uint64_t ino);
