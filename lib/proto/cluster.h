/*
 * What the wire protocol adds for a cluster: its members, and where a file's stripes are. doc/protocol.md
 * explains it. Nothing here allocates or keeps state.
 */
#pragma once

#include "proto/proto.h"

/* ---- MAP: `offset` is the index to list from, and the reply's `value` the number of members in all ---- */

#define BB_MEMBERS_MAX 4096

enum bb_member_flag {
	BB_MEMBER_ROOT = 1 << 0,    /* it holds the root directory now */
	BB_MEMBER_RETIRED = 1 << 1, /* it has no address, and `successor` has its trees */
	BB_MEMBER_DOWN = 1 << 2,    /* as far as the target that answers knows */
	BB_MEMBER_DRAINING = 1 << 3,
};

struct bb_member {
	uint32_t shard;
	uint32_t successor;
	uint32_t flags;
	uint16_t family;  /* AF_INET or AF_INET6; 0 while its address is not known */
	uint16_t port;	  /* of its control socket */
	uint8_t host[16]; /* in network order */
};

/* A target's shard. Never 0. */
uint32_t bb_shard_of_name(const char *name, size_t length);

/* The consistent hash: a new top-level directory goes to the eligible shard of the highest rank. */
uint64_t bb_shard_rank(const char *name, size_t length, uint32_t shard);

/* ---- LOCATE ---- */

enum bb_locate_flag {
	BB_LOCATE_ENTRY = 1 << 0, /* the call is about the last component's entry, not about what it names */
};

/* ---- PLACE: its arguments are a bb_placement, and its string the allowed targets, with commas ---- */

#define BB_PATTERN_MAX 64
#define BB_STRIPE_BYTES_DEFAULT (1024 * 1024)
#define BB_STRIPE_BYTES_UNIT (64 * 1024) /* a stripe is a multiple of it */
#define BB_STRIPE_BYTES_MAX (1024 * 1024 * 1024)

enum bb_place_flag {
	BB_PLACE_WRITE = 1 << 0, /* a write is to follow: give the file a layout, and the segment a pattern */
	BB_PLACE_FIX = 1 << 1,	 /* give the file a layout with these settings, if it has none */
};

/* 0 leaves the choice to the target. It counts only when the file gets its layout. */
struct bb_placement {
	uint32_t stripe_count;
	uint32_t stripe_bytes;
};

struct bb_stripe {
	struct bb_file file; /* for requests with BB_FLAG_STRIPE */
	uint32_t shard;
	uint32_t reserved;
};

enum bb_segment_flag {
	BB_SEGMENT_HEAD = 1 << 0, /* the range is in the file's own inode, and `width` is 0 */
	BB_SEGMENT_ONCE = 1 << 1, /* the answer is for this call only */
};

/*
 * The byte at `offset` is on pattern[(offset - start) / stripe_bytes % width]. Without BB_SEGMENT_HEAD, a
 * width of 0 is a hole. A file with no layout is one head, of generation 0. The reply's `value` is the file's
 * size.
 */
struct bb_segment {
	uint64_t generation;
	uint64_t start;
	uint64_t end; /* exclusive */
	uint32_t stripe_bytes;
	uint16_t width;
	uint16_t flags;
	struct bb_stripe pattern[BB_PATTERN_MAX]; /* only `width` of them are sent */
};

/* ---- SETTLE ---- */

enum bb_settle_flag {
	BB_SETTLE_WROTE = 1 << 0,
	BB_SETTLE_FELL_SHORT =
		1 << 1, /* it ran out of space, and later stripes may have landed beyond the end */
};
