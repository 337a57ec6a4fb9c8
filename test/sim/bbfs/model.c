#include "sim/bbfs/model.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "util/random.h"

static bool
is_directory(const struct tree *tree, uint8_t node)
{
	return S_ISDIR(tree->nodes[node].mode);
}

static bool
is_empty(const struct tree *tree, uint8_t node)
{
	static const uint8_t none[MODEL_NAMES];

	return memcmp(tree->nodes[node].children, none, sizeof(none)) == 0;
}

static bool
contains(const struct tree *tree, uint8_t outer, uint8_t inner)
{
	for (int name = 0; name < MODEL_NAMES && outer != 0; name++) {
		if (outer == inner || contains(tree, tree->nodes[outer].children[name], inner)) {
			return true;
		}
	}
	return false;
}

uint32_t
model_nlink(const struct tree *tree, uint8_t node)
{
	uint32_t names = node == MODEL_TOP, subdirectories = 0;

	for (int name = 0; name < MODEL_NAMES; name++) {
		for (int directory = 1; directory < MODEL_NODES; directory++) {
			names += tree->nodes[directory].children[name] == node;
		}
		subdirectories += is_directory(tree, tree->nodes[node].children[name]);
	}
	return is_directory(tree, node) && names > 0 ? 2 + subdirectories : names;
}

void
model_collect(struct tree *tree)
{
	for (uint8_t node = 1; node < MODEL_NODES; node++) {
		if (!tree->nodes[node].held && model_nlink(tree, node) == 0) {
			tree->nodes[node] = (struct node){0};
		}
	}
}

static int
add_name(struct tree *tree, const struct action *action, uint8_t *entry)
{
	if (*entry != 0) {
		return -EEXIST;
	}
	if (action->kind == CREATE) {
		tree->nodes[action->node] = (struct node){.ino = action->ino, .mode = action->mode};
	} else if (is_directory(tree, action->node)) {
		return -EPERM;
	} else if (model_nlink(tree, action->node) == 0) {
		return -ENOENT;
	}
	*entry = action->node;
	return 0;
}

static int
check_removable(const struct tree *tree, uint8_t node, bool as_directory)
{
	if (is_directory(tree, node) != as_directory) {
		return as_directory ? -ENOTDIR : -EISDIR;
	}
	return is_empty(tree, node) ? 0 : -ENOTEMPTY;
}

static int
remove_name(struct tree *tree, const struct action *action, uint8_t *entry)
{
	int status = *entry == 0 ? -ENOENT : check_removable(tree, *entry, action->kind == RMDIR);

	if (status == 0) {
		*entry = 0;
	}
	return status;
}

static int
move_name(struct tree *tree, const struct action *action, uint8_t *from)
{
	uint8_t *to = &tree->nodes[action->to_directory].children[action->to_name];
	uint8_t source = *from, target = *to;
	bool exchange = action->kind == EXCHANGE;

	if (source == 0 || (exchange && target == 0)) {
		return -ENOENT;
	}
	if (contains(tree, source, action->to_directory)) {
		return -EINVAL;
	}
	if (contains(tree, target, action->directory)) {
		return exchange ? -EINVAL : -ENOTEMPTY;
	}
	if (source == target) {
		return 0;
	}
	int status = exchange || target == 0 ? 0 : check_removable(tree, target, is_directory(tree, source));

	if (status == 0) {
		*from = exchange ? target : 0;
		*to = source;
	}
	return status;
}

int
model_change_tree(struct tree *tree, const struct action *action)
{
	uint8_t *entry = &tree->nodes[action->directory].children[action->name];
	struct node *node = &tree->nodes[action->node];

	switch (action->kind) {
	case CREATE:
	case LINK:
		return add_name(tree, action, entry);
	case UNLINK:
	case RMDIR:
		return remove_name(tree, action, entry);
	case RENAME:
	case EXCHANGE:
		return move_name(tree, action, entry);
	case CHMOD:
		if (S_ISLNK(node->mode)) {
			return -EOPNOTSUPP;
		}
		node->mode = (node->mode & S_IFMT) | (action->mode & ACCESSPERMS);
		return 0;
	default:
		if (S_ISLNK(node->mode) || (action->length == 0 && node->xattr_size == 0)) {
			return S_ISLNK(node->mode) ? -EPERM : -ENODATA;
		}
		node->xattr_size = action->length;
		node->xattr_byte = action->seed;
		return 0;
	}
}

void
model_data(const struct action *action, uint8_t *bytes)
{
	uint64_t state = action->seed;

	for (uint64_t at = 0; at < action->length; at += 8) {
		uint64_t word = bb_random(&state);

		memcpy(bytes + at, &word, action->length - at < 8 ? action->length - at : 8);
	}
}

/* Both ends are rounded down to blocks. */
static void
make_hole(struct content *content, uint64_t from, uint64_t to)
{
	for (uint64_t block = from / 4096; block < to / 4096 && block < MODEL_FILE_MAX / 4096; block++) {
		if (content->written[block]) {
			memset(content->bytes + block * 4096, 0, 4096);
		}
		content->written[block] = false;
	}
}

static void
grow(struct content *content, uint64_t size)
{
	if (size > content->size) {
		memset(content->bytes + content->size, 0, size - content->size);
		content->size = size;
	}
}

static void
put_data(struct content *content, const struct action *action, uint64_t offset)
{
	grow(content, offset + action->length);
	model_data(action, content->bytes + offset);
	for (uint64_t block = offset / 4096; block * 4096 < offset + action->length; block++) {
		content->written[block] = true;
	}
}

uint64_t
model_blocks(const struct content *content)
{
	uint64_t blocks = 0;

	for (size_t block = 0; block < MODEL_FILE_MAX / 4096; block++) {
		blocks += content->written[block];
	}
	return blocks;
}

/* A file has no more blocks, here and elsewhere, than its size needs. */
static void
count_elsewhere(struct content *content, uint64_t gained)
{
	uint64_t most = (content->size + 4095) / 4096 - model_blocks(content);

	content->blocks_elsewhere += gained;
	content->blocks_elsewhere = content->blocks_elsewhere < most ? content->blocks_elsewhere : most;
}

void
model_change_content(struct content *content, const struct action *action)
{
	switch (action->kind) {
	case CREATE:
		make_hole(content, 0, MODEL_FILE_MAX);
		content->size = content->blocks_elsewhere = content->note = 0;
		return;
	case WRITE:
	case FILL:
	case APPEND:
		put_data(content, action, action->kind == APPEND ? content->size : action->offset);
		return;
	case TRUNCATE:
		grow(content, action->offset);
		make_hole(content, action->offset + 4095, MODEL_FILE_MAX);
		content->size = action->offset;
		break;
	case EVICT:
	case SHED:
		make_hole(content, action->offset,
			  action->kind == EVICT ? action->offset + action->length : MODEL_FILE_MAX);
		break;
	default:
		grow(content, action->offset);
		count_elsewhere(content, action->length);
	}
	content->note = action->seed != 0 ? action->seed : content->note;
}
