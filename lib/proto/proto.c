#include "proto/proto.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "proto/cluster.h"
#include "proto/spread.h"
#include "proto/stage.h"
#include "util/crc32c.h"
#include "util/util.h"

_Static_assert(sizeof(struct bb_request) == 80 && sizeof(struct bb_reply) == 24, "headers are fixed");
_Static_assert(sizeof(struct bb_hello) == 368 && sizeof(struct bb_welcome) == 248, "the greeting is fixed");
_Static_assert(sizeof(struct bb_attr) == 88 && sizeof(struct bb_lock) == 32, "results are fixed");

/* What each operation's payload holds. */
static const struct shape {
	uint16_t argument_bytes;
	uint16_t strings;
	uint32_t max_data_bytes;
	bool may_rma;
} shapes[BB_OP_END] = {
	[BB_OP_HELLO] = {.argument_bytes = sizeof(struct bb_hello), .max_data_bytes = BB_GROUPS_MAX * 4},
	[BB_OP_OPEN] = {.strings = 1},
	[BB_OP_STAT] = {.strings = 1},
	[BB_OP_ACCESS] = {.strings = 1},
	[BB_OP_PATH_OF] = {.strings = 1},
	[BB_OP_MKDIR] = {.strings = 1},
	[BB_OP_MKNOD] = {.strings = 1},
	[BB_OP_SYMLINK] = {.strings = 2},
	[BB_OP_LINK] = {.argument_bytes = sizeof(struct bb_file), .strings = 2},
	[BB_OP_UNLINK] = {.strings = 1},
	[BB_OP_RMDIR] = {.strings = 1},
	[BB_OP_RENAME] = {.argument_bytes = sizeof(struct bb_file), .strings = 2},
	[BB_OP_READLINK] = {.strings = 1},
	[BB_OP_SETATTR] = {.argument_bytes = sizeof(struct bb_times), .strings = 1},
	[BB_OP_TRUNCATE] = {.strings = 1},
	[BB_OP_GETXATTR] = {.strings = 2},
	[BB_OP_LISTXATTR] = {.strings = 1},
	[BB_OP_SETXATTR] = {.strings = 2, .max_data_bytes = BB_XATTR_MAX},
	[BB_OP_REMOVEXATTR] = {.strings = 2},
	[BB_OP_SETLK] = {.argument_bytes = sizeof(struct bb_lock)},
	[BB_OP_GETLK] = {.argument_bytes = sizeof(struct bb_lock)},
	[BB_OP_LOCATE] = {.strings = 1},
	[BB_OP_PLACE] = {.argument_bytes = sizeof(struct bb_placement), .strings = 1},
	[BB_OP_STAGE] = {.argument_bytes = sizeof(struct bb_stage_task),
			 .max_data_bytes = BB_STEPS_BYTES_MAX},
	[BB_OP_CACHES] = {.strings = 1, .max_data_bytes = BB_CACHES_BYTES_MAX},
	[BB_OP_TREE] = {.argument_bytes = sizeof(struct bb_tree), .strings = 1},
	[BB_OP_DROP] = {.max_data_bytes = BB_OBJECTS_MAX * sizeof(struct bb_object)},
	[BB_OP_TRUNCATE_OBJECT] = {.argument_bytes = sizeof(struct bb_object)},
	[BB_OP_FIND_GARBAGE] = {.max_data_bytes = BB_OBJECTS_MAX * sizeof(struct bb_object)},
	[BB_OP_HAND_OVER] = {.max_data_bytes = BB_PEER_DATA_MAX},
	[BB_OP_RELAY] = {.max_data_bytes = BB_REQUEST_MAX - sizeof(struct bb_request)},
	[BB_OP_READ] = {.may_rma = true},
	[BB_OP_WRITE] = {.max_data_bytes = BB_INLINE_WRITE_MAX, .may_rma = true},
	[BB_OP_APPEND] = {.max_data_bytes = BB_INLINE_WRITE_MAX, .may_rma = true},
};

static struct bb_time
to_wire(struct timespec time)
{
	return (struct bb_time){.sec = time.tv_sec, .nsec = (uint32_t)time.tv_nsec};
}

struct bb_attr
bb_attr_from_stat(const struct stat *st)
{
	return (struct bb_attr){
		.ino = st->st_ino,
		.size = (uint64_t)st->st_size,
		.allocated_bytes = (uint64_t)st->st_blocks * S_BLKSIZE,
		.mode = st->st_mode,
		.nlink = (uint32_t)st->st_nlink,
		.uid = st->st_uid,
		.gid = st->st_gid,
		.atime = to_wire(st->st_atim),
		.mtime = to_wire(st->st_mtim),
		.ctime = to_wire(st->st_ctim),
	};
}

int
bb_record_frame(const void *bytes, size_t available, size_t header_bytes, size_t max_bytes)
{
	if (available < sizeof(uint32_t)) {
		return 0;
	}
	uint32_t length = *(const uint32_t *)bytes;

	if (length < header_bytes || length > max_bytes) {
		return -EPROTO;
	}
	return bb_record_span(length) <= available ? (int)bb_record_span(length) : 0;
}

/* Whether a transfer's size agrees with the way that its data travels. */
static bool
transfer_fits(const struct bb_request *request, size_t data_bytes)
{
	if (request->flags & BB_FLAG_RMA) {
		return data_bytes == 0 && request->size > 0;
	}
	return request->op == BB_OP_READ ? request->size <= BB_INLINE_READ_MAX : request->size == data_bytes;
}

int
bb_request_decode(const struct bb_request *request, const void *payload, struct bb_payload *parts)
{
	if (request->op == 0 || request->op >= BB_OP_END) {
		return -ENOSYS;
	}
	const struct shape *shape = &shapes[request->op];
	size_t left = request->length - sizeof(*request);
	const char *next = payload;

	if ((request->flags & ~BB_FLAGS_ALL) != 0 || left < shape->argument_bytes) {
		return -EINVAL;
	}
	*parts = (struct bb_payload){.arguments = next, .strings = {"", ""}};
	next += shape->argument_bytes;
	left -= shape->argument_bytes;

	for (unsigned i = 0; i < shape->strings; i++) {
		const char *end = memchr(next, '\0', bb_min(left, BB_PATH_MAX));

		if (end == NULL) {
			return -EINVAL;
		}
		parts->strings[i] = next;
		left -= (size_t)(end + 1 - next);
		next = end + 1;
	}
	parts->data = next;
	parts->data_bytes = left;

	bool carried = shape->may_rma ? transfer_fits(request, left) : !(request->flags & BB_FLAG_RMA);

	return carried && left <= shape->max_data_bytes ? 0 : -EINVAL;
}

_Static_assert(BB_BLOCK_SIZE == BB_CRC_BLOCK_BYTES, "whole blocks are checksummed together");

uint32_t
bb_checksum(const void *data, uint64_t offset, size_t size, uint32_t *block_crcs)
{
	const char *next = data;
	uint32_t checksum = 0;

	while (size > 0) {
		uint32_t own[64];
		uint32_t *crcs = block_crcs ?: own;
		size_t part = bb_min(size, BB_BLOCK_SIZE - offset % BB_BLOCK_SIZE);
		size_t count = part == BB_BLOCK_SIZE ? bb_min(size / BB_BLOCK_SIZE, BB_COUNT_OF(own)) : 1;

		if (part == BB_BLOCK_SIZE) {
			bb_crc32c_blocks(next, count, crcs);
			part *= count;
		} else {
			crcs[0] = bb_crc32c(0, next, part);
		}
		next += part;
		offset += part;
		size -= part;
		checksum = bb_crc32c(checksum, crcs, count * sizeof(crcs[0]));
		block_crcs = block_crcs != NULL ? block_crcs + count : NULL;
	}
	return checksum;
}
