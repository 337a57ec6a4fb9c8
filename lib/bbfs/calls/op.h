/* An operation on a file's data, which lives in the private part of its bbfs_io. */
#pragma once

#include "bbfs/store.h"

enum op_kind {
	OP_READ,
	OP_WRITE,
	OP_APPEND,
	OP_TRUNCATE
};

/* A block that a change covers in part. */
struct edge {
	char *old; /* its contents so far, or NULL for zeros */
	uint32_t old_crc;
	uint32_t index;	     /* in the buffer */
	uint32_t begin, end; /* the bytes that come from the caller */
};

struct __attribute__((may_alias)) op {
	struct bbfs_waiter waiter;
	struct bbfs *fs;
	struct inode *inode;
	enum op_kind kind;
	bool only_grows;  /* of a truncation */
	bool is_forced;	  /* of a truncation */
	bool spoils_edge; /* of a forced truncation, whose edge has proved unreadable */
	bool only_fills;  /* of a write */
	int (*along)(struct bbfs_io *io);
	uint64_t gained_blocks;
	struct group group;
	TAILQ_ENTRY(op) link; /* in its bucket, or among the readers */
	uint64_t first_block;
	uint64_t block_count;
	uint64_t sequence; /* of the batch that was open when a read began */

	/*
	 * A change claims blocks. An exclusive claim waits for earlier ones that overlap it, and holds up
	 * later ones.
	 */
	uint64_t claim_first, claim_last;
	bool exclusive;
	bool started;
	TAILQ_ENTRY(op) waiting;
	struct op_list held_up;

	uint32_t *crcs;
	uint32_t truncation_crc; /* a truncation brings no room for one */
	uint32_t edge_count;
	struct edge edges[2];
	uint64_t promised_blocks;
	struct account *accounts[2]; /* that have promised them too, or NULL */
	struct run_list runs;
};

static_assert(sizeof(struct op) <= sizeof(((struct bbfs_io *)NULL)->private_), "an op fits its bbfs_io");

static inline struct bbfs_io *
io_of(struct op *op)
{
	return BB_CONTAINER_OF(op, struct bbfs_io, private_);
}

static inline const struct chunk *
chunk_at(const struct inode *inode, uint64_t block)
{
	return bbfs_radix_get(&inode->contents, block / CHUNK_BLOCKS);
}

int bbfs_find_file(struct bbfs *fs, uint64_t ino, struct inode **inode);

/* Holds the file. Returns NULL, with the failure on its way to the caller, if there is none. */
struct op *bbfs_op_begin(struct bbfs *fs, struct bbfs_io *io, enum op_kind kind);

/* The first calls back now, so only from a completion; the second from the next poll. */
void bbfs_op_end(struct op *op, int status);
void bbfs_op_end_later(struct op *op, int status);

/* Logs that the file's data at `block` could not be used. */
void bbfs_op_complain(struct op *op, uint64_t block, const char *what);

/* The same, for the failure of op->group. */
void bbfs_op_complain_of_device(struct op *op, const char *verb);
