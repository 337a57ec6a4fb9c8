/*
 * Applies records: the only way in which the namespace changes. Replay starts in the middle of history, so a
 * record may speak of an inode whose own record comes later, or remove what replay never saw.
 */
#include "bbfs/store.h"

void
bbfs_item_renew(struct bbfs *fs, struct item *item, enum record_type type)
{
	if (item->type != 0) {
		if (item->position == fs->log.head) {
			return;
		}
		TAILQ_REMOVE(&fs->log.items, item, link);
	}
	item->type = type;
	item->position = fs->log.head;
	TAILQ_INSERT_TAIL(&fs->log.items, item, link);
}

void
bbfs_item_forget(struct bbfs *fs, struct item *item)
{
	TAILQ_REMOVE(&fs->log.items, item, link);
}

uint64_t
bbfs_item_bytes(const struct item *item)
{
	switch (item->type) {
	case RECORD_INODE:
		return sizeof(struct inode_record);
	case RECORD_ENTRY:
		return ENTRY_BYTES(((const struct entry *)item)->name_size);
	case RECORD_BLOCKS:
		return CHUNK_BYTES +
		       CHUNK_BYTES_PER_BLOCK * __builtin_popcount(((const struct chunk *)item)->present);
	case RECORD_XATTR:
		return record_room(((const struct xattr *)item)->record.header.size);
	default:
		return sizeof(struct request_id_record);
	}
}

static void
keep(struct bbfs *fs, struct item *item, enum record_type type)
{
	bool is_new = item->type == 0;

	bbfs_item_renew(fs, item, type);
	if (is_new) {
		fs->log.live_bytes += bbfs_item_bytes(item);
	}
}

static void
discard(struct bbfs *fs, struct item *item)
{
	if (item->type != 0) {
		fs->log.live_bytes -= bbfs_item_bytes(item);
		bbfs_item_forget(fs, item);
	}
}

/* ---- Inodes ---- */

/* The store's own numbers come first, so that the map is shallow while it has no others. */
static uint64_t
key_of(const struct bbfs *fs, uint64_t ino)
{
	return ino == BBFS_ROOT ? 0 : (ino - fs->identity.ino_base) % (UINT64_C(1) << INO_BITS);
}

struct inode *
bbfs_inode(const struct bbfs *fs, uint64_t ino)
{
	return ino == fs->identity.ino_base || ino >> INO_BITS != 0
		       ? NULL
		       : bbfs_radix_get(&fs->inodes, key_of(fs, ino));
}

uint64_t
bbfs_next_inode(const struct bbfs *fs, uint64_t ino)
{
	const struct inode *inode = bbfs_radix_next(&fs->inodes, ino == 0 ? 0 : key_of(fs, ino) + 1);

	return inode != NULL ? inode->state.ino : 0;
}

static struct inode *
find_or_make(struct bbfs *fs, uint64_t ino)
{
	struct inode *inode = bbfs_inode(fs, ino);

	if (inode == NULL) {
		inode = bbfs_must(bb_pool_get(&fs->inode_pool));
		*inode = (struct inode){.state.ino = ino};
		bbfs_radix_set(&fs->forest, &fs->inodes, key_of(fs, ino), inode, 0);
		fs->inode_count++;
	}
	return inode;
}

/* Returns NULL if the inode has had contents of the other type. */
static struct inode *
find_or_make_container(struct bbfs *fs, uint64_t ino, enum record_type contents_type)
{
	struct inode *inode = find_or_make(fs, ino);

	if (inode->contents_type == 0) {
		inode->contents_type = contents_type;
	}
	return inode->contents_type == contents_type ? inode : NULL;
}

/* 0 unless it is the count of blocks elsewhere. */
static uint64_t
blocks_in(const struct xattr_record *record)
{
	uint64_t blocks = 0;

	if (record->name_size == strlen(ELSEWHERE_NAME) &&
	    record->header.size == sizeof(*record) + record->name_size + sizeof(blocks) &&
	    memcmp(record->name_and_value, ELSEWHERE_NAME, record->name_size) == 0) {
		memcpy(&blocks, record->name_and_value + record->name_size, sizeof(blocks));
	}
	return bb_min(blocks, BBFS_FILE_SIZE_MAX / BLOCK);
}

uint64_t
bbfs_charged_blocks(const struct inode *inode)
{
	uint64_t elsewhere = 0;

	for (const struct xattr *xattr = inode->xattrs; xattr != NULL && elsewhere == 0;
	     xattr = xattr->next) {
		elsewhere = blocks_in(&xattr->record);
	}
	return inode->blocks + elsewhere;
}

static bool
apply_inode(struct bbfs *fs, const void *bytes)
{
	const struct inode_record *record = bytes;
	struct inode *inode = find_or_make(fs, record->ino);
	int64_t handed_over = record->uid != inode->state.uid ? (int64_t)bbfs_charged_blocks(inode) : 0;

	bbfs_charge(fs, inode, -handed_over);
	inode->state = *record;
	bbfs_charge(fs, inode, handed_over);
	keep(fs, &inode->item, RECORD_INODE);
	return true;
}

static void
remove_xattr(struct bbfs *fs, struct inode *inode, struct xattr **link)
{
	struct xattr *xattr = *link;

	bbfs_charge(fs, inode, -(int64_t)blocks_in(&xattr->record));
	*link = xattr->next;
	discard(fs, &xattr->item);
	free(xattr);
}

static bool
apply_inode_gone(struct bbfs *fs, const void *bytes)
{
	const struct drop_record *record = bytes;
	struct inode *inode = bbfs_inode(fs, record->ino);

	if (inode == NULL) {
		return true;
	}
	if (inode->contents_type == RECORD_BLOCKS) {
		bbfs_chunks_truncate(fs, inode, 0);
	}
	if (inode->contents.root != NULL || !LIST_EMPTY(&inode->names)) {
		return false;
	}
	while (inode->xattrs != NULL) {
		remove_xattr(fs, inode, &inode->xattrs);
	}
	discard(fs, &inode->item);
	bbfs_radix_remove(&fs->forest, &fs->inodes, key_of(fs, record->ino));
	bb_pool_put(&fs->inode_pool, inode);
	fs->inode_count--;
	return true;
}

/* ---- Entries ---- */

static bool
apply_entry(struct bbfs *fs, const void *bytes)
{
	const struct entry_record *record = bytes;
	size_t size = record->header.size - sizeof(*record);
	struct inode *parent = find_or_make_container(fs, record->parent, RECORD_ENTRY);

	if (parent == NULL) {
		return false;
	}
	struct entry *entry = bbfs_radix_get(&parent->contents, record->cookie - FIRST_COOKIE);

	if (entry != NULL) {
		LIST_REMOVE(entry, alias);
	} else {
		entry = bbfs_must(calloc(1, sizeof(*entry) + size + 1));
		entry->parent = parent;
		entry->cookie = record->cookie;
		entry->name_size = size;
		memcpy(entry->name, record->name, size);
		bbfs_names_add(&fs->names, entry);
		bbfs_radix_set(&fs->forest, &parent->contents, record->cookie - FIRST_COOKIE, entry, 0);
	}
	entry->inode = find_or_make(fs, record->ino);
	LIST_INSERT_HEAD(&entry->inode->names, entry, alias);
	keep(fs, &entry->item, RECORD_ENTRY);
	return true;
}

static bool
apply_entry_gone(struct bbfs *fs, const void *bytes)
{
	const struct drop_record *record = bytes;
	struct inode *parent = find_or_make_container(fs, record->ino, RECORD_ENTRY);
	struct entry *entry =
		parent != NULL ? bbfs_radix_get(&parent->contents, record->key - FIRST_COOKIE) : NULL;

	if (entry != NULL) {
		bbfs_radix_remove(&fs->forest, &parent->contents, record->key - FIRST_COOKIE);
		bbfs_names_remove(&fs->names, entry);
		LIST_REMOVE(entry, alias);
		discard(fs, &entry->item);
		free(entry);
	}
	return parent != NULL;
}

/* ---- Data ---- */

static bool
apply_blocks(struct bbfs *fs, const void *bytes)
{
	const struct blocks_record *record = bytes;
	struct inode *inode = find_or_make_container(fs, record->ino, RECORD_BLOCKS);

	if (inode != NULL) {
		bbfs_chunks_map(fs, inode, record);
	}
	return inode != NULL;
}

static bool
apply_truncate(struct bbfs *fs, const void *bytes)
{
	const struct drop_record *record = bytes;
	struct inode *inode = find_or_make_container(fs, record->ino, RECORD_BLOCKS);

	if (inode != NULL) {
		bbfs_chunks_truncate(fs, inode, record->key);
	}
	return inode != NULL;
}

static bool
apply_hole(struct bbfs *fs, const void *bytes)
{
	const struct drop_record *record = bytes;
	struct inode *inode = find_or_make_container(fs, record->ino, RECORD_BLOCKS);

	if (inode != NULL) {
		bbfs_chunks_drop(fs, inode, record->key);
	}
	return inode != NULL;
}

/* ---- Extended attributes and request ids ---- */

static struct xattr **
xattr_link(struct inode *inode, const char *name, size_t name_size)
{
	struct xattr **link = &inode->xattrs;

	while (*link != NULL && ((*link)->record.name_size != name_size ||
				 memcmp((*link)->record.name_and_value, name, name_size) != 0)) {
		link = &(*link)->next;
	}
	return link;
}

struct xattr *
bbfs_xattr(struct inode *inode, const char *name, size_t name_size)
{
	return *xattr_link(inode, name, name_size);
}

static bool
apply_xattr(struct bbfs *fs, const void *bytes)
{
	const struct xattr_record *record = bytes;
	struct inode *inode = find_or_make(fs, record->ino);
	struct xattr **link = xattr_link(inode, record->name_and_value, record->name_size);
	struct xattr *xattr = *link;
	bool goes = record->header.type != RECORD_XATTR;

	/* One of the same size changes in place, since a count of blocks does so with each write. */
	if (xattr != NULL && (goes || xattr->record.header.size != record->header.size)) {
		remove_xattr(fs, inode, link);
		xattr = NULL;
	}
	if (goes) {
		return true;
	}
	if (xattr == NULL) {
		xattr = bbfs_must(calloc(1, offsetof(struct xattr, record) + record->header.size));
		xattr->next = *link;
		*link = xattr;
	}
	bbfs_charge(fs, inode, (int64_t)(blocks_in(record) - blocks_in(&xattr->record)));
	memcpy(&xattr->record, record, record->header.size);
	keep(fs, &xattr->item, RECORD_XATTR);
	return true;
}

static bool
apply_request_id(struct bbfs *fs, const void *bytes)
{
	bbfs_request_ids_set(fs, bytes);
	return true;
}

bool
bbfs_apply(struct bbfs *fs, const struct record *record)
{
	static bool (*const appliers[RECORD_TYPES])(struct bbfs *, const void *) = {
		[RECORD_INODE] = apply_inode,		[RECORD_INODE_GONE] = apply_inode_gone,
		[RECORD_ENTRY] = apply_entry,		[RECORD_ENTRY_GONE] = apply_entry_gone,
		[RECORD_BLOCKS] = apply_blocks,		[RECORD_TRUNCATE] = apply_truncate,
		[RECORD_XATTR] = apply_xattr,		[RECORD_XATTR_GONE] = apply_xattr,
		[RECORD_REQUEST_ID] = apply_request_id, [RECORD_HOLE] = apply_hole,
	};

	return appliers[record->type](fs, record);
}
