/*
 * Names on the backing file system that only one node of one store uses, so that nobody else opens or
 * replaces a file while it has one. On any thread.
 *
 * A *temporary* name is NAME.bbstage-aside-ID, or .bbstage-aside-ID-NAME if it is hidden. A file keeps it for
 * good if the store is lost meanwhile. So only what nobody would miss may be hidden: a file that its user has
 * removed, or a new one that is not yet whole.
 */
#pragma once

#include "bbfs/bbfs.h"

struct name_owner {
	uint32_t store_tag; /* from the store's uuid */
	uint64_t ino;	    /* in the store */
};

struct private_name {
	char text[BBFS_NAME_MAX + 1];
};

/* It has as much of `name` in it as fits. */
struct private_name temporary_name(struct name_owner owner, const char *name, bool is_hidden);

/*
 * The NAME in a temporary name of this owner. It is empty for any other, such as a user's that only looks so.
 */
struct private_name name_before_temporary(struct name_owner owner, const char *name);

bool name_is_temporary(struct name_owner owner, const char *name);

/* A hidden name, for the moment before the file is removed. */
struct private_name name_to_remove(struct name_owner owner);
