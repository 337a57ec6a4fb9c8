#include "sim/cluster/model/tree.h"

#include <assert.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#define ROOT 1

/*
 * Where several errors apply, POSIX allows any of them. So each call first gathers the set of those that do.
 */
typedef uint64_t errors_t;

#define ERROR_IF(condition, number) ((condition) ? (errors_t)1 << (number) : 0)

struct place {
	errors_t errors;     /* of the way there */
	uint8_t *entry;	     /* in its parent; NULL if there are any */
	struct inode *inode; /* NULL if the entry is empty */
};

void
tree_init(struct tree *tree)
{
	*tree = (struct tree){.inodes[ROOT] = {.type = ENTRY_DIRECTORY, .link_count = 1}};
}

static struct place
resolve(struct tree *tree, const struct path *path)
{
	struct place place = {.inode = &tree->inodes[ROOT]};

	for (unsigned i = 0; i < path->depth; i++) {
		if (place.inode == NULL || place.inode->type != ENTRY_DIRECTORY) {
			return (struct place){.errors =
						      ERROR_IF(true, place.inode == NULL ? ENOENT : ENOTDIR)};
		}
		place.entry = &place.inode->children[path->names[i]];
		place.inode = *place.entry != 0 ? &tree->inodes[*place.entry] : NULL;
	}
	return place;
}

static errors_t
must_exist(struct place place)
{
	return place.errors ?: ERROR_IF(place.inode == NULL, ENOENT);
}

static bool
is(struct place place, enum entry_type type)
{
	return place.inode != NULL && place.inode->type == type;
}

static bool
has_entries(struct place place)
{
	return place.inode != NULL && memcmp(place.inode->children, (uint8_t[NAMES]){0}, NAMES) != 0;
}

static bool
lies_below(const struct path *path, const struct path *ancestor)
{
	return path->depth > ancestor->depth && memcmp(path->names, ancestor->names, ancestor->depth) == 0;
}

/*
 * In a cluster each top-level directory is a tree with a home of its own, and the root's files are another.
 */
static bool
may_cross_homes(const struct op *op, struct place source)
{
	const struct path *from = &op->path, *to = &op->new_path;

	if (g_history.target_count == 1) {
		return false;
	}
	/*
	 * A rename moves an entry of the root. A link starts from the inode, which for a directory is at its
	 * * home.
	 */
	if (from->depth == 1 && to->depth == 1) {
		return op->kind == OP_LINK && is(source, ENTRY_DIRECTORY);
	}
	return from->depth == 1 || to->depth == 1 || from->names[0] != to->names[0];
}

/* ---- Which errors apply ---- */

static errors_t
open_errors(const struct op *op, struct place place)
{
	if (op->flags & O_DIRECTORY) {
		return must_exist(place) | ERROR_IF(is(place, ENTRY_FILE), ENOTDIR);
	}
	return (op->flags & O_CREAT ? place.errors : must_exist(place)) |
	       ERROR_IF(is(place, ENTRY_DIRECTORY), EISDIR) |
	       ERROR_IF(place.inode != NULL && (op->flags & O_EXCL), EEXIST);
}

static errors_t
rename_errors(const struct op *op, struct place from, struct place to)
{
	errors_t errors = must_exist(from) | to.errors |
			  ERROR_IF(to.inode != NULL && (op->flags & RENAME_NOREPLACE), EEXIST);

	if (from.inode == to.inode) {
		return errors;
	}
	return errors | ERROR_IF(is(from, ENTRY_DIRECTORY) && lies_below(&op->new_path, &op->path), EINVAL) |
	       ERROR_IF(is(from, ENTRY_DIRECTORY) && is(to, ENTRY_FILE), ENOTDIR) |
	       ERROR_IF(is(from, ENTRY_FILE) && is(to, ENTRY_DIRECTORY), EISDIR) |
	       ERROR_IF(has_entries(to), ENOTEMPTY);
}

static errors_t
errors_of(const struct op *op, struct place place, struct place to)
{
	switch (op->kind) {
	case OP_OPEN:
		return open_errors(op, place);
	case OP_MKDIR:
		return place.errors | ERROR_IF(place.inode != NULL, EEXIST);
	case OP_RMDIR:
		return must_exist(place) | ERROR_IF(is(place, ENTRY_FILE), ENOTDIR) |
		       ERROR_IF(has_entries(place), ENOTEMPTY);
	case OP_UNLINK:
		return must_exist(place) | ERROR_IF(is(place, ENTRY_DIRECTORY), EISDIR);
	case OP_RENAME:
		return rename_errors(op, place, to);
	case OP_LINK:
		return must_exist(place) | to.errors | ERROR_IF(is(place, ENTRY_DIRECTORY), EPERM) |
		       ERROR_IF(to.inode != NULL, EEXIST);
	default:
		return must_exist(place);
	}
}

/* ---- Changes ---- */

static void
add_name(struct tree *tree, struct place place, struct inode *inode)
{
	assert(place.entry != NULL && inode != NULL);
	*place.entry = (uint8_t)(inode - tree->inodes);
	inode->link_count++;
}

static void
remove_name(struct place place)
{
	assert(place.entry != NULL);
	*place.entry = 0;
	if (place.inode != NULL && --place.inode->link_count == 0) {
		*place.inode = (struct inode){0};
	}
}

static struct inode *
create(struct tree *tree, struct place place, enum entry_type type)
{
	struct inode *inode = &tree->inodes[ROOT];

	while (inode->type != ENTRY_NONE) {
		inode++;
		assert(inode < tree->inodes + INODES_MAX);
	}
	inode->type = type;
	add_name(tree, place, inode);
	return inode;
}

/* ---- Findings ---- */

static struct inode *
find_inode(struct tree *tree, uint64_t ino)
{
	for (struct inode *inode = tree->inodes; inode < tree->inodes + INODES_MAX; inode++) {
		if (inode->ino == ino) {
			return inode;
		}
	}
	return NULL;
}

static bool
has_attributes(struct tree *tree, struct inode *inode, const struct op *op)
{
	if (inode->ino == 0 && find_inode(tree, op->ino) == NULL) {
		inode->ino = op->ino;
	}
	if (inode->ino != op->ino || inode->type != op->type) {
		return false;
	}
	/* An open's attributes are as those of an fstat that follows it, so others may come between. */
	return op->kind == OP_OPEN || op->type == ENTRY_DIRECTORY || inode->link_count == op->link_count;
}

static bool
has_listing(const struct tree *tree, const struct inode *directory, const struct op *op)
{
	for (unsigned name = 0; name < NAMES; name++) {
		if (op->entries[name] !=
		    tree->inodes[directory != NULL ? directory->children[name] : 0].type) {
			return false;
		}
	}
	return op->result >= 0 || (directory == NULL && op->result == -ENOENT);
}

static bool
apply_to_open_file(struct tree *tree, const struct op *op)
{
	struct inode *inode = find_inode(tree, op->ino);

	if (op->result == -ESTALE) {
		return inode == NULL;
	}
	if (op->kind == OP_LIST) {
		return has_listing(tree, inode, op);
	}
	return inode != NULL ? has_attributes(tree, inode, op) : op->link_count == 0;
}

bool
tree_apply(struct tree *tree, const struct op *op)
{
	if (op->opener != NULL) {
		return apply_to_open_file(tree, op);
	}
	struct place place = resolve(tree, &op->path), to = resolve(tree, &op->new_path);
	errors_t errors = errors_of(op, place, to);

	if (op->result == -EXDEV) {
		return may_cross_homes(op, place);
	}
	if (op->result < 0 && !op_is_in_doubt(op)) {
		return -op->result < 64 && (errors >> -op->result & 1);
	}
	if (errors != 0) {
		return false;
	}
	switch (op->kind) {
	case OP_MKDIR:
		create(tree, place, ENTRY_DIRECTORY);
		return true;
	case OP_RMDIR:
	case OP_UNLINK:
		remove_name(place);
		return true;
	case OP_RENAME:
		if (place.inode != to.inode) {
			remove_name(to);
			add_name(tree, to, place.inode);
			remove_name(place);
		}
		return true;
	case OP_LINK:
		add_name(tree, to, place.inode);
		return true;
	default:
		place.inode = place.inode ?: create(tree, place, ENTRY_FILE);
		return op_is_in_doubt(op) || has_attributes(tree, place.inode, op);
	}
}
