/* The bytes on the devices, which doc/format.md explains. Any change here is a new format version. */
#pragma once

#include <assert.h>
#include <stdint.h>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "these structures are stored as they lie in memory");

#define FORMAT_VERSION 1
#define LABEL_MAGIC "bbfs\r\n\x1a"
#define LABEL_COPIES 2 /* in the first blocks of each device; its part of the ring follows */
#define MEMBERS_MAX 64
#define DEVICE_BLOCKS_MIN 4096
#define BATCH_BLOCKS_MIN 16
#define BATCH_BLOCKS_MAX 64
#define RING_BATCHES_MIN 32 /* on each device */
#define REQUEST_ID_SLOTS_MAX 65536
#define INO_BITS 48	/* the bits above are for a shard, and are 0 */
#define ADDRESS_BITS 40 /* an address is a block's number, with its member's number above */
#define CHUNK_BLOCKS 32
/* The last of the directories that have no name, after the root and BBFS_OBJECTS. */
#define ROWS_DIRECTORY 3
#define FIRST_COOKIE 3 /* after those of "." and ".." */

/*
 * An attribute of this name holds a top-level directory's quota in 8 bytes; one on the root, with a uid in
 * decimal after it, a user's.
 */
#define QUOTA_PREFIX "quota."
#define PRIVATE_PREFIX "private."
#define USER_PREFIX "user."
#define ELSEWHERE_NAME "elsewhere" /* a file's count of blocks in other stores, in 8 bytes */

/* One sector, so that it is never torn. The first three fields mean the same in every version. */
struct label {
	char magic[8];
	uint32_t crc; /* of all that follows */
	uint32_t version;
	uint8_t uuid[16];
	uint8_t secret[16];
	uint64_t log_id; /* random and never shown, so that nothing else passes for a batch */
	uint64_t ino_base;
	uint32_t batch_blocks;
	uint32_t request_id_slots;

	uint64_t blocks;
	uint64_t ring_blocks;
	uint32_t member;
	uint32_t forming; /* it holds nothing yet, and is blank unless member 0 counts it */

	/* Kept current on member 0 only. */
	uint64_t tail;
	uint64_t durable_sequence;
	uint32_t member_count;
	uint8_t zeros[396];
};

struct batch {
	uint32_t crc;  /* of all that follows, up to `size` */
	uint32_t size; /* in bytes, with this header */
	uint64_t log_id;
	uint64_t sequence;
	uint64_t next; /* the position of the batch that follows */
	uint64_t next_ino;
};

enum record_type {
	RECORD_INODE = 1,
	RECORD_INODE_GONE,
	RECORD_ENTRY,
	RECORD_ENTRY_GONE,
	RECORD_BLOCKS,
	RECORD_TRUNCATE,
	RECORD_XATTR,
	RECORD_XATTR_GONE,
	RECORD_REQUEST_ID,
	RECORD_HOLE,
	RECORD_TYPES,
};

enum {
	INODE_LINKABLE = 1 << 0,
	BLOCKS_SCATTERED = 1 << 0,
	BLOCKS_UNFLUSHED = 1 << 1, /* the data shares its flush with this batch */
};

/* A record states what something now is, never how it changed. Records start at multiples of 8 bytes. */
struct record {
	uint8_t type;
	uint8_t flags;
	uint16_t size; /* with this header, without padding */
};

enum {
	ATIME,
	MTIME,
	CTIME,
	TIMES
};

struct inode_record {
	struct record header;
	uint32_t mode;
	uint64_t ino;
	union {
		uint64_t size;
		uint64_t last_parent; /* of a directory that has been removed */
	};
	union {
		uint64_t append_end; /* of what bbfs_reserve_append() set aside */
		uint64_t next_cookie;
	};
	int64_t sec[TIMES];
	uint32_t nsec[TIMES];
	uint32_t nlink;
	uint32_t uid;
	uint32_t gid;
};

/*
 * RECORD_INODE_GONE; RECORD_ENTRY_GONE, whose key is a cookie; RECORD_TRUNCATE, whose key is the first block
 * to go; RECORD_HOLE, whose key is the one chunk to go.
 */
struct drop_record {
	struct record header;
	uint32_t zero;
	uint64_t ino;
	uint64_t key;
};

struct entry_record {
	struct record header;
	uint32_t zero;
	uint64_t parent;
	uint64_t cookie;
	uint64_t ino;
	char name[];
};

/*
 * Maps the blocks that `mask` names in one chunk. A CRC for each follows the addresses. If it is scattered
 * there is an address for each too; else there is one, to which a block's place in the chunk is added.
 */
struct blocks_record {
	struct record header;
	uint32_t mask;
	uint64_t ino;
	uint64_t chunk;
	uint64_t addresses[];
};

/* Also RECORD_XATTR_GONE, with no value. A symbolic link's target is the value of the empty name. */
struct xattr_record {
	struct record header;
	uint32_t name_size;
	uint64_t ino;
	char name_and_value[];
};

enum request_id_ring {
	RING_OF_CALLS,
	RING_OF_WRITES,
	REQUEST_ID_RINGS
};

struct request_id_record {
	struct record header;
	uint32_t ring;
	uint64_t serial; /* from 1; it takes slot serial % request_id_slots of its ring */
	uint64_t request_id;
	/* For a write: its fingerprint in the upper half, and the blocks that it gained in the lower. */
	uint64_t result;
};

static_assert(sizeof(struct label) == 512 && sizeof(struct batch) == 40, "format 1");
static_assert(sizeof(struct inode_record) == 80 && sizeof(struct request_id_record) == 32, "format 1");

static inline uint64_t
record_room(uint64_t size)
{
	return (size + 7) & ~UINT64_C(7);
}
