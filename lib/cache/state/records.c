#include "cache/state/records.h"

#include <stdio.h>

#include "cache/state/location.h"
#include "store/private.h"

#define OPTIONS_ATTRIBUTE "cache.options"
#define OPTIONS_FORMAT 1

#define VERSION_FORMAT 1

/* One list of fields both writes a record and reads it. Numbers are little-endian. */
struct codec {
	bool reads;
	bool has_failed; /* a field would have passed `size`, or is not understood */
	size_t size, at;
	uint8_t *bytes;
};

static void
require(struct codec *codec, bool condition)
{
	codec->has_failed = codec->has_failed || !condition;
}

static uint64_t
code_number(struct codec *codec, uint64_t value, size_t size)
{
	uint64_t result = 0;

	require(codec, size <= codec->size - codec->at);
	for (size_t i = 0; i < size && !codec->has_failed; i++, codec->at++) {
		if (!codec->reads) {
			codec->bytes[codec->at] = (uint8_t)(value >> 8 * i);
		}
		result |= (uint64_t)codec->bytes[codec->at] << 8 * i;
	}
	return result;
}

#define CODE(codec, field) ((field) = (typeof(field))code_number(codec, (uint64_t)(field), sizeof(field)))

static void
code_string(struct codec *codec, char *text, size_t room)
{
	size_t i = 0;

	while (i < room && CODE(codec, text[i]) != '\0') {
		i++;
	}
	require(codec, i < room);
}

static void
code_format(struct codec *codec, uint8_t format)
{
	require(codec, code_number(codec, format, sizeof(format)) == format);
}

static void
code_time(struct codec *codec, struct bbfs_time *time)
{
	CODE(codec, time->sec);
	CODE(codec, time->nsec);
}

static void
code_version(struct codec *codec, struct node_record *record)
{
	code_format(codec, VERSION_FORMAT);
	CODE(codec, record->version.is_known);
	CODE(codec, record->version.ino);
	CODE(codec, record->version.size);
	code_time(codec, &record->version.mtime);
	code_time(codec, &record->version.ctime);
	CODE(codec, record->version.inode_crc);
	if (CODE(codec, record->has_pending)) {
		CODE(codec, record->pending.append_bytes);
		code_time(codec, &record->pending.mtime);
		require(codec, CODE(codec, record->pending.crc_count) <= APPEND_PIECES_MAX);
		require(codec, record->pending.append_bytes <= APPEND_BYTES_MAX ||
				       record->pending.append_bytes == PENDING_ANYTHING);
		for (size_t i = 0; i < record->pending.crc_count && !codec->has_failed; i++) {
			CODE(codec, record->pending.crcs[i]);
		}
	}
}

static void
code_node(struct codec *codec, struct node_record *record)
{
	CODE(codec, record->ino);
	CODE(codec, record->type);
	require(codec, record->type != 0 && (record->type & ~S_IFMT) == 0);
	require(codec, CODE(codec, record->flags) < NODE_FLAGS_END);
	CODE(codec, record->fetch_limit);
	CODE(codec, record->backed_bytes);
	CODE(codec, record->directories[0]);
	CODE(codec, record->directories[1]);
	code_string(codec, record->names[0], sizeof(record->names[0]));
	code_string(codec, record->names[1], sizeof(record->names[1]));
	record->has_version = codec->at < codec->size;
	if (record->has_version) {
		code_version(codec, record);
	}
}

struct tombstone_name
tombstone_name(int tombstone)
{
	struct tombstone_name name;

	snprintf(name.text, sizeof(name.text), "cache.gone.%d", tombstone);
	return name;
}

int
node_save(struct node *node)
{
	const struct location *both[2] = {node->location, node->next_location};
	uint8_t bytes[sizeof(struct node_record)];
	struct codec codec = {.size = sizeof(bytes), .bytes = bytes};
	struct node_record record = {.ino = node->ino,
				     .type = node->type,
				     .flags = node->flags,
				     .fetch_limit = node->fetch_limit,
				     .backed_bytes = node->backed_bytes,
				     .version = node->version,
				     .has_pending = node->pending != NULL};
	int rc = 0;

	for (size_t i = 0; i < BB_COUNT_OF(both); i++) {
		if (both[i] != NULL) {
			record.directories[i] = both[i]->directory_ino;
			stpcpy(record.names[i], both[i]->name);
		}
	}
	if (node->pending != NULL) {
		record.pending = *node->pending;
	}
	code_node(&codec, &record);
	assert(!codec.has_failed);
	if (!node->is_removed) {
		rc = bbfs_set_private(node->caches->fs, node->ino, NODE_ATTRIBUTE, bytes, codec.at);
	} else if (node->tombstone >= 0) {
		rc = bbfs_set_private(node->caches->fs, node->cache->top->ino,
				      tombstone_name(node->tombstone).text, bytes, codec.at);
	}
	node->is_unsaved = rc != 0;
	return rc;
}

/* Returns false if there is no such record. */
static bool
begin_reading(struct caches *caches, struct codec *codec, uint64_t ino, const char *attribute, uint8_t *bytes,
	      size_t room)
{
	int size = bbfs_get_private(caches->fs, ino, attribute, bytes, room);

	*codec = (struct codec){.reads = true, .size = size > 0 ? (size_t)size : 0, .bytes = bytes};
	return size != -ENODATA;
}

static int
end_reading(struct caches *caches, const struct codec *codec, uint64_t ino, const char *attribute)
{
	return codec->has_failed || codec->at != codec->size ? private_reject(caches->store, ino, attribute)
							     : 0;
}

int
node_record_load(struct caches *caches, uint64_t ino, const char *attribute, struct node_record *record)
{
	uint8_t bytes[sizeof(*record)];
	struct codec codec;

	if (!begin_reading(caches, &codec, ino, attribute, bytes, sizeof(bytes))) {
		return -ENODATA;
	}
	memset(record, 0, sizeof(*record));
	code_node(&codec, record);
	return end_reading(caches, &codec, ino, attribute);
}

static void
code_options(struct codec *codec, struct cache *cache)
{
	code_format(codec, OPTIONS_FORMAT);
	CODE(codec, cache->read_only);
	CODE(codec, cache->is_surveyed);
	code_string(codec, cache->real_path, sizeof(cache->real_path));
}

static size_t
cache_record_size(const struct cache_record *record)
{
	return offsetof(struct cache_record, groups) + record->group_count * sizeof(uint32_t);
}

int
cache_save(struct cache *cache)
{
	const struct cache_record *record = &cache->record;
	uint8_t bytes[BB_PATH_MAX + 3];
	struct codec codec = {.size = sizeof(bytes), .bytes = bytes};
	int rc = bbfs_begin(cache->caches->fs, CACHE_RECORD_BYTES, 0);

	if (rc != 0) {
		return rc;
	}
	code_options(&codec, cache);
	bbfs_set_private(cache->caches->fs, cache->top->ino, CACHE_ATTRIBUTE, record,
			 cache_record_size(record));
	bbfs_set_private(cache->caches->fs, cache->top->ino, OPTIONS_ATTRIBUTE, bytes, codec.at);
	bbfs_end(cache->caches->fs);
	return 0;
}

int
cache_record_load(struct caches *caches, uint64_t ino, struct cache_record *record)
{
	int size = bbfs_get_private(caches->fs, ino, CACHE_ATTRIBUTE, record, sizeof(*record));

	if (size == -ENODATA) {
		return size;
	}
	bool is_sound = size > 0 && (size_t)size == cache_record_size(record) &&
			record->closing <= CLOSING_RESTORING &&
			memchr(record->path, '\0', sizeof(record->path)) != NULL;

	return is_sound ? 0 : private_reject(caches->store, ino, CACHE_ATTRIBUTE);
}

/* A cache that release 0.1.0 made has none. */
int
cache_load_options(struct cache *cache)
{
	uint8_t bytes[BB_PATH_MAX + 3];
	struct codec codec;

	if (!begin_reading(cache->caches, &codec, cache->top->ino, OPTIONS_ATTRIBUTE, bytes, sizeof(bytes))) {
		return 0;
	}
	code_options(&codec, cache);
	return end_reading(cache->caches, &codec, cache->top->ino, OPTIONS_ATTRIBUTE);
}

int
cache_erase(const struct cache *cache)
{
	static const char *const attributes[] = {NODE_ATTRIBUTE, OPTIONS_ATTRIBUTE, CACHE_ATTRIBUTE};
	int rc = bbfs_begin(cache->caches->fs, BB_COUNT_OF(attributes) * BBFS_CALL_BYTES, 0);

	if (rc != 0) {
		return rc;
	}
	for (size_t i = 0; i < BB_COUNT_OF(attributes); i++) {
		bbfs_set_private(cache->caches->fs, cache->top->ino, attributes[i], NULL, 0);
	}
	bbfs_end(cache->caches->fs);
	return 0;
}
