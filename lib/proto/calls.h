/*
 * What every sender of calls on files needs, be it a client or a target: the arguments in their wire form,
 * and the rules for following referrals. Nothing here allocates or keeps state.
 */
#pragma once

#include "proto/proto.h"

/*
 * The enum bb_open_flag bits for the flags of open(2). O_NOFOLLOW is not among them: it is BB_FLAG_NOFOLLOW.
 */
uint32_t bb_open_flags(int flags);

/* With the ids as the target has them. */
void bb_attr_to_stat(const struct bb_attr *attr, struct stat *st);

/* ---- Finding the shard that a path belongs to ---- */

#define BB_ROOT_INO 1

/* The first component of a path from the root, which decides its home. It points into the path. */
struct bb_top_name {
	const char *text;
	size_t length; /* 0 if the path stays at the root, or leaves it */
	bool is_last;
};

struct bb_top_name bb_top_name_of(const char *path);

/*
 * Whether the request is about the last entry of its path `index`, and not about the file that the entry
 * names. The entry of a top-level directory is the root's, and the directory itself is its home's.
 */
bool bb_names_entry(const struct bb_request *request, unsigned index);

/* The referrals of one call. Starts zeroed. */
struct bb_trail {
	unsigned paths; /* that it has been given, each by a symbolic link or by ".." */
	uint32_t path_hash;
	unsigned repeats;
	uint64_t circling_since_ns;
};

/*
 * Counts a referral to `path`, which is NULL for a call that has none. While a tree changes hands, two shards
 * may refer the same path to each other, and that is waited out. Returns the nanoseconds to wait before going
 * on, -ELOOP after too many links, or -EIO once the call has gone round in circles for `timeout_ns`.
 */
int64_t bb_trail_extend(struct bb_trail *trail, const char *path, uint64_t now_ns, uint64_t timeout_ns);
