/* Encodes records into the open batch, and checks those that come back from a device. */
#include "bbfs/store.h"

void
bbfs_emit_inode(struct bbfs *fs, const struct inode_record *state)
{
	struct inode_record *record = bbfs_log_draft(fs, RECORD_INODE, sizeof(*record));

	*record = *state;
	record->header.type = RECORD_INODE;
	record->header.size = sizeof(*record);
	bbfs_log_emit(fs, &record->header);
}

void
bbfs_emit_drop(struct bbfs *fs, enum record_type type, uint64_t ino, uint64_t key)
{
	if (type == RECORD_INODE_GONE && fs->gone != NULL && bbfs_inode(fs, ino)->xattrs != NULL) {
		fs->gone(fs->gone_context, ino);
	}
	struct drop_record *record = bbfs_log_draft(fs, type, sizeof(*record));

	record->ino = ino;
	record->key = key;
	bbfs_log_emit(fs, &record->header);
}

void
bbfs_emit_entry(struct bbfs *fs, uint64_t parent, uint64_t cookie, uint64_t ino, const char *name)
{
	size_t size = strlen(name);
	struct entry_record *record = bbfs_log_draft(fs, RECORD_ENTRY, sizeof(*record) + size);

	record->parent = parent;
	record->cookie = cookie;
	record->ino = ino;
	memcpy(record->name, name, record->header.size - sizeof(*record));
	bbfs_log_emit(fs, &record->header);
}

void
bbfs_emit_xattr(struct bbfs *fs, enum record_type type, uint64_t ino, const char *name, const void *value,
		size_t size)
{
	struct xattr_record *record = bbfs_log_draft(fs, type, sizeof(*record) + strlen(name) + size);

	record->ino = ino;
	record->name_size = strlen(name);
	memcpy(record->name_and_value, name, record->name_size);
	if (size > 0) {
		memcpy(record->name_and_value + record->name_size, value, size);
	}
	bbfs_log_emit(fs, &record->header);
}

static void
emit_request_id(struct bbfs *fs, enum request_id_ring ring, uint64_t request_id, uint64_t spent_request_id,
		uint64_t result)
{
	if (request_id != 0) {
		struct request_id_record *record = bbfs_log_draft(fs, RECORD_REQUEST_ID, sizeof(*record));

		record->ring = ring;
		record->serial = bbfs_request_id_serial(fs, ring, spent_request_id);
		record->request_id = request_id;
		record->result = result;
		bbfs_log_emit(fs, &record->header);
	}
}

void
bbfs_emit_request_id(struct bbfs *fs, uint64_t request_id, uint64_t result)
{
	emit_request_id(fs, RING_OF_CALLS, request_id, 0, result);
}

int
bbfs_note(struct bbfs *fs, uint64_t request_id, uint64_t result)
{
	int status = bbfs_log_admit(fs, sizeof(struct request_id_record), 0);

	if (status == 0) {
		bbfs_emit_request_id(fs, request_id, result);
	}
	return status;
}

void
bbfs_emit_write_request_id(struct bbfs *fs, const struct bbfs_io *io, uint32_t blocks_gained)
{
	emit_request_id(fs, RING_OF_WRITES, io->request_id, io->spent_request_id,
			(uint64_t)io->fingerprint << 32 | blocks_gained);
}

static uint64_t
blocks_record_size(uint64_t count, bool scattered)
{
	return sizeof(struct blocks_record) + (scattered ? count : 1) * sizeof(uint64_t) +
	       count * sizeof(uint32_t);
}

static struct blocks_record *
draft_blocks(struct bbfs *fs, uint64_t ino, uint64_t chunk, const struct mapping *mapping)
{
	unsigned first = __builtin_ctz(mapping->mask);
	uint64_t base = mapping->addresses[first] - first;
	uint64_t count = 0;
	bool scattered = false;

	for (uint32_t left = mapping->mask; left != 0; left &= left - 1, count++) {
		scattered |= mapping->addresses[__builtin_ctz(left)] != base + __builtin_ctz(left);
	}
	struct blocks_record *record =
		bbfs_log_draft(fs, RECORD_BLOCKS, blocks_record_size(count, scattered));
	uint64_t *address = record->addresses;
	uint32_t *crc = (uint32_t *)(address + (scattered ? count : 1));

	record->header.flags = scattered ? BLOCKS_SCATTERED : 0;
	record->mask = mapping->mask;
	record->ino = ino;
	record->chunk = chunk;
	*address = base;
	for (uint32_t left = mapping->mask; left != 0; left &= left - 1) {
		*crc++ = mapping->crcs[__builtin_ctz(left)];
		if (scattered) {
			*address++ = mapping->addresses[__builtin_ctz(left)];
		}
	}
	return record;
}

void
bbfs_emit_blocks(struct bbfs *fs, uint64_t ino, uint64_t chunk, const struct mapping *mapping)
{
	struct blocks_record *record = draft_blocks(fs, ino, chunk, mapping);

	if (fs->needs_flush) {
		record->header.flags |= BLOCKS_UNFLUSHED;
		fs->log.open_has_unflushed = true;
	}
	bbfs_log_emit(fs, &record->header);
}

/* ---- Logging an item again ---- */

/* Applying this record would retire the very blocks that it maps. */
static void
emit_chunk_again(struct bbfs *fs, struct chunk *chunk)
{
	struct mapping mapping = {.mask = chunk->present};

	for (uint32_t left = chunk->present; left != 0; left &= left - 1) {
		unsigned slot = __builtin_ctz(left);

		mapping.addresses[slot] = chunk_address(chunk, slot);
		mapping.crcs[slot] = chunk->crcs[slot];
	}
	draft_blocks(fs, chunk->ino, chunk->index, &mapping);
	bbfs_item_renew(fs, &chunk->item, RECORD_BLOCKS);
}

static void
copy_again(struct bbfs *fs, struct item *item, const void *record)
{
	size_t size = ((const struct record *)record)->size;

	memcpy(bbfs_log_draft(fs, item->type, size), record, size);
	bbfs_item_renew(fs, item, item->type);
}

void
bbfs_emit_again(struct bbfs *fs, struct item *item)
{
	const struct entry *entry = (const struct entry *)item;

	switch (item->type) {
	case RECORD_INODE:
		copy_again(fs, item, &((struct inode *)item)->state);
		break;
	case RECORD_ENTRY:
		bbfs_emit_entry(fs, entry->parent->state.ino, entry->cookie, entry->inode->state.ino,
				entry->name);
		break;
	case RECORD_BLOCKS:
		emit_chunk_again(fs, (struct chunk *)item);
		break;
	case RECORD_XATTR:
		copy_again(fs, item, &((struct xattr *)item)->record);
		break;
	default:
		copy_again(fs, item, &((struct request_id *)item)->record);
	}
}

/* ---- Checking ---- */

static bool
is_ino(const struct bbfs *fs, uint64_t ino)
{
	return ino != 0 && ino != fs->identity.ino_base && ino >> INO_BITS == 0;
}

static bool
inode_is_sound(const struct bbfs *fs, const void *bytes)
{
	const struct inode_record *record = bytes;

	return record->header.size == sizeof(*record) && is_ino(fs, record->ino) &&
	       record->size <= BBFS_FILE_SIZE_MAX && record->append_end <= BBFS_FILE_SIZE_MAX &&
	       (S_ISREG(record->mode) || S_ISDIR(record->mode) || S_ISLNK(record->mode));
}

static bool
drop_is_sound(const struct bbfs *fs, const void *bytes)
{
	return is_ino(fs, ((const struct drop_record *)bytes)->ino);
}

static bool
entry_is_sound(const struct bbfs *fs, const void *bytes)
{
	const struct entry_record *record = bytes;
	size_t size = record->header.size - sizeof(*record);

	return is_ino(fs, record->parent) && is_ino(fs, record->ino) && record->ino != BBFS_ROOT &&
	       record->cookie >= FIRST_COOKIE && size > 0 && size <= BBFS_NAME_MAX &&
	       memchr(record->name, '/', size) == NULL && memchr(record->name, '\0', size) == NULL;
}

static bool
blocks_are_sound(const struct bbfs *fs, const void *bytes)
{
	const struct blocks_record *record = bytes;
	bool scattered = record->header.flags & BLOCKS_SCATTERED;
	struct mapping mapping;

	if (!is_ino(fs, record->ino) || record->mask == 0 ||
	    record->chunk >= BBFS_FILE_SIZE_MAX / BLOCK / CHUNK_BLOCKS ||
	    record->header.size != blocks_record_size(__builtin_popcount(record->mask), scattered)) {
		return false;
	}
	bbfs_decode_blocks(record, &mapping);
	for (uint32_t left = mapping.mask; left != 0; left &= left - 1) {
		uint64_t address = mapping.addresses[__builtin_ctz(left)];

		if (address_member(address) >= fs->member_count ||
		    address_block(address) >= fs->members[address_member(address)].blocks) {
			return false;
		}
	}
	return true;
}

static bool
xattr_is_sound(const struct bbfs *fs, const void *bytes)
{
	const struct xattr_record *record = bytes;
	size_t size = record->header.size - sizeof(*record);

	return is_ino(fs, record->ino) && record->name_size <= bb_min(size, BBFS_NAME_MAX) &&
	       size - record->name_size <= (record->name_size > 0 ? BBFS_XATTR_MAX : BBFS_PATH_MAX - 1);
}

static bool
request_id_is_sound(const struct bbfs *fs, const void *bytes)
{
	const struct request_id_record *record = bytes;

	(void)fs;
	return record->header.size == sizeof(*record) && record->request_id != 0 &&
	       record->ring < REQUEST_ID_RINGS;
}

bool
bbfs_record_is_sound(const struct bbfs *fs, const struct record *record, uint64_t room)
{
	static const struct {
		size_t size_min;
		bool (*is_sound)(const struct bbfs *fs, const void *bytes);
	} types[RECORD_TYPES] = {
		[RECORD_INODE] = {sizeof(struct inode_record), inode_is_sound},
		[RECORD_INODE_GONE] = {sizeof(struct drop_record), drop_is_sound},
		[RECORD_ENTRY] = {sizeof(struct entry_record), entry_is_sound},
		[RECORD_ENTRY_GONE] = {sizeof(struct drop_record), drop_is_sound},
		[RECORD_BLOCKS] = {sizeof(struct blocks_record), blocks_are_sound},
		[RECORD_TRUNCATE] = {sizeof(struct drop_record), drop_is_sound},
		[RECORD_HOLE] = {sizeof(struct drop_record), drop_is_sound},
		[RECORD_XATTR] = {sizeof(struct xattr_record), xattr_is_sound},
		[RECORD_XATTR_GONE] = {sizeof(struct xattr_record), xattr_is_sound},
		[RECORD_REQUEST_ID] = {sizeof(struct request_id_record), request_id_is_sound},
	};

	return room >= sizeof(*record) && record->type < RECORD_TYPES &&
	       types[record->type].is_sound != NULL && record->size >= types[record->type].size_min &&
	       record_room(record->size) <= room && types[record->type].is_sound(fs, record);
}
