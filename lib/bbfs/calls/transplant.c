/*
 * Moves a namespace to another store, as a stream of parcels. Each leaves the receiver's files adding up, so
 * it may crash anywhere: a directory comes before what is in it, and links are counted as they arrive.
 */
#include "bbfs/calls/access.h"

#define REQUEST_IDS_MOVED 512 /* each displaces one of the receiver's own */
#define REMOVALS_PER_CALL 256

enum parcel_kind {
	PARCEL_NODE =
		1, /* a name and its inode, with a link's target as the value; no name if `parent` is 0 */
	PARCEL_ATTRIBUTE,
	PARCEL_REQUEST_ID, /* `parent` is the request id, and `cookie` its result */
};

struct parcel {
	uint32_t size; /* without padding */
	uint16_t kind;
	uint16_t name_size; /* with its NUL */
	uint64_t parent;
	uint64_t cookie;
	struct inode_record state;
	char name_and_value[];
};

static_assert(sizeof(struct parcel) + BBFS_NAME_MAX + 1 + BBFS_XATTR_MAX + 8 <= BBFS_PARCEL_MAX, "one fits");

/* ---- Sending ---- */

/* bbfs_export.private_ */
struct __attribute__((may_alias)) cursor {
	uint64_t stage;
	uint64_t parent; /* with `cookie`, the entry that is being sent */
	uint64_t cookie;
	uint64_t ino;
	uint64_t sent; /* of that inode's parcels, or of the request ids */
};

enum {
	AT_ROOT,
	AMONG_NAMES,
	AMONG_ORPHANS,
	AMONG_REQUEST_IDS
};

struct packing {
	struct bbfs *fs;
	struct bbfs_export *export;
	struct cursor *cursor;
	char *buffer;
	size_t size;
	size_t room;
};

/* These return false when the buffer is full. */
static bool
pack(struct packing *packing, const struct parcel *head, const char *name, size_t name_size,
     const void *value, size_t value_size)
{
	struct parcel *parcel = (struct parcel *)(packing->buffer + packing->size);
	size_t size = sizeof(*parcel) + name_size + 1 + value_size;

	if (packing->size + record_room(size) > packing->room) {
		return false;
	}
	memset(parcel, 0, record_room(size));
	*parcel = *head;
	parcel->size = size;
	parcel->name_size = name_size + 1;
	memcpy(parcel->name_and_value, name, name_size);
	memcpy(parcel->name_and_value + parcel->name_size, value, value_size);
	packing->size += record_room(size);
	packing->cursor->sent++;
	return true;
}

static size_t
value_size_of(const struct xattr *xattr)
{
	return xattr->record.header.size - sizeof(xattr->record) - xattr->record.name_size;
}

static bool
pack_inode(struct packing *packing, struct inode *inode, const struct entry *entry)
{
	struct parcel head = {.kind = PARCEL_NODE, .state = inode->state};
	const struct xattr *target = bbfs_xattr(inode, "", 0);
	uint64_t index = 1;

	if (entry != NULL) {
		head.parent = entry->parent->state.ino;
		head.cookie = entry->cookie;
	}
	if (packing->cursor->sent == 0 &&
	    !pack(packing, &head, entry != NULL ? entry->name : "", entry != NULL ? entry->name_size : 0,
		  target != NULL ? target->record.name_and_value : "",
		  target != NULL ? value_size_of(target) : 0)) {
		return false;
	}
	head.kind = PARCEL_ATTRIBUTE;
	for (const struct xattr *xattr = inode->xattrs; xattr != NULL; xattr = xattr->next) {
		const struct xattr_record *record = &xattr->record;
		bool stays = xattr == target || (inode->state.ino == BBFS_ROOT && !is_users(xattr));

		if (!stays && index++ >= packing->cursor->sent &&
		    !pack(packing, &head, record->name_and_value, record->name_size,
			  record->name_and_value + record->name_size, value_size_of(xattr))) {
			return false;
		}
	}
	packing->cursor->sent = 0;
	return true;
}

static bool
pack_root(struct packing *packing)
{
	packing->cursor->parent = BBFS_ROOT;
	packing->cursor->cookie = FIRST_COOKIE;
	return !packing->export->with_root || pack_inode(packing, bbfs_inode(packing->fs, BBFS_ROOT), NULL);
}

/* Depth first. */
static bool
pack_names(struct packing *packing)
{
	struct cursor *cursor = packing->cursor;

	for (;;) {
		const struct inode *parent = bbfs_inode(packing->fs, cursor->parent);
		const struct entry *entry = bbfs_radix_next(&parent->contents, cursor->cookie - FIRST_COOKIE);

		if (entry == NULL && cursor->parent == BBFS_ROOT) {
			return true;
		}
		if (entry == NULL) {
			entry = LIST_FIRST(&parent->names);
		} else if (cursor->parent != BBFS_ROOT ||
			   packing->export->takes(entry->inode->state.ino, packing->export->argument)) {
			if (!pack_inode(packing, entry->inode, entry)) {
				return false;
			}
			if (is_directory(entry->inode)) {
				cursor->parent = entry->inode->state.ino;
				cursor->cookie = FIRST_COOKIE;
				continue;
			}
		}
		cursor->parent = entry->parent->state.ino;
		cursor->cookie = entry->cookie + 1;
	}
}

/* An orphan may be closed, and so go, between two calls. */
static bool
pack_orphans(struct packing *packing)
{
	struct cursor *cursor = packing->cursor;

	for (cursor->ino = cursor->ino ?: BBFS_ROOT; cursor->ino != 0;
	     cursor->ino = bbfs_next_inode(packing->fs, cursor->ino), cursor->sent = 0) {
		struct inode *inode = bbfs_inode(packing->fs, cursor->ino);

		if (inode != NULL && inode->state.nlink == 0 && S_ISREG(inode->state.mode) &&
		    inode->state.uid != BBFS_OBJECT_UID && !pack_inode(packing, inode, NULL)) {
			return false;
		}
	}
	return true;
}

static bool
pack_request_ids(struct packing *packing)
{
	const struct bbfs *fs = packing->fs;
	uint64_t latest = fs->request_ids.serials[RING_OF_CALLS];
	uint64_t count = bb_min(latest, REQUEST_IDS_MOVED);

	while (packing->cursor->sent < count) {
		uint64_t serial = latest - count + 1 + packing->cursor->sent;
		const struct request_id_record *record =
			&bbfs_request_id_slot(fs, RING_OF_CALLS, serial)->record;
		const struct parcel head = {
			.kind = PARCEL_REQUEST_ID, .parent = record->request_id, .cookie = record->result};

		if (!pack(packing, &head, "", 0, "", 0)) {
			return false;
		}
	}
	return true;
}

size_t
bbfs_export(struct bbfs *fs, struct bbfs_export *export, void *buffer, size_t room)
{
	static bool (*const stages[])(struct packing *) = {
		[AT_ROOT] = pack_root,
		[AMONG_NAMES] = pack_names,
		[AMONG_ORPHANS] = pack_orphans,
		[AMONG_REQUEST_IDS] = pack_request_ids,
	};
	struct cursor *cursor = (struct cursor *)export->private_;
	struct packing packing = {fs, export, cursor, buffer, 0, room};

	while (cursor->stage < BB_COUNT_OF(stages) && stages[cursor->stage](&packing)) {
		cursor->stage++;
	}
	return packing.size;
}

/* ---- Receiving ---- */

struct node {
	struct inode_record state;
	struct inode *parent; /* NULL for the root and for an orphan */
	uint64_t cookie;
	const char *name;
	const char *target;
	size_t target_size;
};

static bool
is_name(const char *name)
{
	return name[0] != '\0' && strlen(name) <= BBFS_NAME_MAX && strchr(name, '/') == NULL &&
	       strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}

static bool
is_sound(const struct bbfs *fs, const struct node *node, const struct inode *old)
{
	struct inode_record state = node->state;

	state.header = (struct record){RECORD_INODE, 0, sizeof(state)};
	if (!bbfs_record_is_sound(fs, &state.header, sizeof(state)) || state.ino == BBFS_OBJECTS ||
	    state.ino == ROWS_DIRECTORY || (old != NULL && (old->state.mode ^ state.mode) & S_IFMT) ||
	    S_ISLNK(state.mode) != (node->target_size > 0) || node->target_size >= BBFS_PATH_MAX) {
		return false;
	}
	if (node->parent == NULL) {
		return state.ino == BBFS_ROOT || S_ISREG(state.mode);
	}
	return state.ino != BBFS_ROOT && is_directory(node->parent) && node->parent->state.nlink > 0 &&
	       is_name(node->name) && node->cookie >= FIRST_COOKIE && node->cookie < BBFS_FILE_SIZE_MAX;
}

/* 1 if the entry is to be made, 0 if it is there or none is wanted. */
static int
needs_entry(struct bbfs *fs, const struct node *node, const struct inode *old)
{
	if (node->parent == NULL) {
		return 0;
	}
	if (old != NULL && is_directory(old)) {
		return !LIST_EMPTY(&old->names) && LIST_FIRST(&old->names)->parent == node->parent ? 0
												   : -EEXIST;
	}
	const struct entry *entry = bbfs_names_find(&fs->names, node->parent, node->name, strlen(node->name));

	if (entry != NULL) {
		return entry->inode == old ? 0 : -EEXIST;
	}
	return bbfs_radix_get(&node->parent->contents, node->cookie - FIRST_COOKIE) == NULL ? 1 : -EEXIST;
}

static void
emit_node(struct bbfs *fs, const struct node *node, const struct inode *old, bool named)
{
	struct inode_record state = node->state;

	if (S_ISDIR(state.mode)) {
		state.nlink = old != NULL ? old->state.nlink : 2;
		state.next_cookie =
			bb_max(state.next_cookie, old != NULL ? old->state.next_cookie : FIRST_COOKIE);
	} else {
		state.nlink = (old != NULL ? old->state.nlink : 0) + named;
	}
	if (S_ISLNK(state.mode)) {
		bbfs_emit_xattr(fs, RECORD_XATTR, state.ino, "", node->target, node->target_size);
	}
	bbfs_emit_inode(fs, &state);
	if (named) {
		struct inode_record parent = node->parent->state;

		parent.nlink += S_ISDIR(state.mode);
		parent.next_cookie = bb_max(parent.next_cookie, node->cookie + 1);
		bbfs_emit_entry(fs, parent.ino, node->cookie, state.ino, node->name);
		bbfs_emit_inode(fs, &parent);
		bbfs_set_tree(fs, bbfs_inode(fs, state.ino), node->parent->tree);
	}
	/* A file with no name waits for bbfs_hold(), as after a restart. */
	if (!named && old == NULL) {
		bbfs_inode(fs, state.ino)->holds++;
		bbfs_holds_push(&fs->orphans, bbfs_inode(fs, state.ino));
	}
	if (state.nlink == 0) {
		fs->orphans_expire_ns = fs->env.now_ns(fs->env.context) + fs->orphan_grace_ns;
	}
}

/* What an earlier import left of an inode that has no name here may be out of date. */
static int
strip(struct bbfs *fs, struct inode *inode, bool only_users)
{
	for (struct xattr *xattr = inode->xattrs, *next; xattr != NULL; xattr = next) {
		char name[BBFS_NAME_MAX + 1] = "";

		next = xattr->next;
		if (only_users && !is_users(xattr)) {
			continue;
		}
		int status = bbfs_log_admit(fs, XATTR_BYTES(BBFS_NAME_MAX, 0), 0);

		if (status != 0) {
			return status;
		}
		memcpy(name, xattr->record.name_and_value, xattr->record.name_size);
		bbfs_emit_xattr(fs, RECORD_XATTR_GONE, inode->state.ino, name, NULL, 0);
	}
	return 0;
}

static int
take_node(struct bbfs *fs, struct node *node, const char *mark)
{
	struct inode *old = bbfs_inode(fs, node->state.ino);
	bool is_top = node->parent != NULL && node->parent->state.ino == BBFS_ROOT;

	node->cookie = is_top ? node->parent->state.next_cookie : node->cookie;

	int named = is_sound(fs, node, old) ? needs_entry(fs, node, old) : -EINVAL;

	if (named < 0) {
		return named;
	}
	uint64_t target_bytes = XATTR_BYTES(0, node->target_size);
	uint64_t growth = sizeof(node->state) + ENTRY_BYTES(strlen(node->name)) + target_bytes;
	int status = old != NULL && old->state.nlink == 0 ? strip(fs, old, false) : 0;

	status = status ?: bbfs_begin(fs, 2 * BBFS_CALL_BYTES + target_bytes, growth);
	if (status == 0) {
		emit_node(fs, node, old, named);
		status = is_top && mark != NULL ? bbfs_set_private(fs, node->state.ino, mark, "", 0) : 0;
		bbfs_end(fs);
	}
	return status;
}

int
bbfs_plant(struct bbfs *fs, const char *name, const struct bbfs_attr *attr)
{
	struct node node = {
		.state = {.ino = attr->ino,
			  .mode = S_IFDIR | (attr->mode & ALLPERMS),
			  .uid = attr->uid,
			  .gid = attr->gid,
			  .sec = {attr->atime.sec, attr->mtime.sec, attr->ctime.sec},
			  .nsec = {attr->atime.nsec, attr->mtime.nsec, attr->ctime.nsec}},
		.parent = bbfs_inode(fs, BBFS_ROOT),
		.name = name,
	};

	return bbfs_inode(fs, attr->ino) != NULL ? -EEXIST : take_node(fs, &node, NULL);
}

static int
take_attribute(struct bbfs *fs, uint64_t ino, const char *name, const char *value, size_t size)
{
	struct inode *inode = bbfs_inode(fs, ino);
	uint64_t limit_bytes;

	if (inode == NULL || name[0] == '\0' || size > BBFS_XATTR_MAX) {
		return -EINVAL;
	}
	if (strcmp(name, QUOTA_PREFIX) == 0) {
		if (size != sizeof(limit_bytes) || LIST_EMPTY(&inode->names)) {
			return -EINVAL;
		}
		memcpy(&limit_bytes, value, size);
		return bbfs_set_directory_quota(fs, LIST_FIRST(&inode->names)->name, limit_bytes);
	}
	int status = bbfs_log_admit(fs, XATTR_BYTES(strlen(name), size), XATTR_BYTES(strlen(name), size));

	if (status == 0) {
		bbfs_emit_xattr(fs, RECORD_XATTR, ino, name, value, size);
	}
	return status;
}

static int
take(struct bbfs *fs, const struct parcel *parcel, const char *mark)
{
	const char *name = parcel->name_and_value;
	const char *value = name + parcel->name_size;
	size_t size = parcel->size - sizeof(*parcel) - parcel->name_size;
	struct node node = {parcel->state, bbfs_inode(fs, parcel->parent), parcel->cookie, name, value, size};
	uint64_t result;

	switch (parcel->kind) {
	case PARCEL_NODE:
		return parcel->parent != 0 && node.parent == NULL ? -EINVAL : take_node(fs, &node, mark);
	case PARCEL_ATTRIBUTE:
		return take_attribute(fs, parcel->state.ino, name, value, size);
	case PARCEL_REQUEST_ID:
		return bbfs_recall(fs, parcel->parent, &result)
			       ? 0
			       : bbfs_note(fs, parcel->parent, parcel->cookie);
	default:
		return -EINVAL;
	}
}

static bool
is_framed(const struct parcel *parcel, size_t room)
{
	return room >= sizeof(*parcel) && record_room(parcel->size) <= room && parcel->name_size > 0 &&
	       parcel->name_size <= BBFS_NAME_MAX + 1 &&
	       parcel->size >= sizeof(*parcel) + parcel->name_size &&
	       parcel->name_and_value[parcel->name_size - 1] == '\0';
}

int
bbfs_import(struct bbfs *fs, const void *parcels, size_t size, size_t *done, const char *mark)
{
	while (*done < size) {
		const struct parcel *parcel = (const struct parcel *)((const char *)parcels + *done);
		int status = is_framed(parcel, size - *done) ? take(fs, parcel, mark) : -EINVAL;

		if (status != 0) {
			return status;
		}
		*done += record_room(parcel->size);
	}
	return 0;
}

int
bbfs_clear(struct bbfs *fs, uint64_t directory)
{
	const struct bbfs_caller superuser = {0};
	struct inode *top = bbfs_inode(fs, directory);
	struct inode *at = top;
	struct bbfs_place place;

	if (top == NULL || !is_directory(top)) {
		return top == NULL ? -ESTALE : -ENOTDIR;
	}
	for (int removed = 0; removed < REMOVALS_PER_CALL;) {
		const struct entry *entry = bbfs_radix_next(&at->contents, 0);

		if (entry == NULL && at == top) {
			return strip(fs, top, true);
		}
		if (entry == NULL) {
			at = bbfs_parent(fs, at);
		} else if (is_directory(entry->inode) && entry->inode->contents.root != NULL) {
			at = entry->inode;
		} else {
			bbfs_look_up(fs, at->state.ino, entry->name, &place);

			int status = bbfs_remove(fs, &superuser, &place, is_directory(entry->inode));

			if (status != 0) {
				return status;
			}
			removed++;
		}
	}
	return -EAGAIN;
}
