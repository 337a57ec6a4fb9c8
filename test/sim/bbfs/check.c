/* Compares everything that the store holds with the model. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "sim/bbfs/world.h"

struct listing {
	uint64_t inos[MODEL_NAMES];
	uint32_t strays;
};

static bool
list_entry(void *argument, const char *name, uint64_t ino, uint32_t mode, uint64_t cookie)
{
	struct listing *listing = argument;
	unsigned index = name[0] - 'a';

	(void)mode, (void)cookie;
	if (index < MODEL_NAMES && name[1] == '\0' && listing->inos[index] == 0) {
		listing->inos[index] = ino;
	} else if (name[0] != '.') {
		listing->strays++;
	}
	return true;
}

static void
check_directory(struct world *world, const struct node *node)
{
	struct listing listing = {0};

	bbfs_readdir(world->rig->fs, node->ino, 0, list_entry, &listing);
	for (int name = 0; name < MODEL_NAMES; name++) {
		expect(world,
		       listing.inos[name] == world->tree.nodes[node->children[name]].ino &&
			       listing.strays == 0,
		       "a directory's entry %c is wrong", 'a' + name);
	}
}

static void
check_file(struct world *world, const struct bbfs_attr *attr, const struct content *content)
{
	const struct call *call = &world->calls[0];
	int status = round_transfer(world, bbfs_read, attr->ino, 0, MODEL_FILE_MAX);
	uint64_t blocks = model_blocks(content) + content->blocks_elsewhere;
	uint64_t note = 0;

	bbfs_get_private(world->rig->fs, attr->ino, NOTE_NAME, &note, sizeof(note));
	expect(world, note == content->note, "a private attribute has parted from its change");
	expect(world, attr->size == content->size && attr->allocated_bytes == blocks * RIG_BLOCK,
	       "a file has %" PRIu64 " bytes in %" PRIu64 ", not %" PRIu64 " in %" PRIu64, attr->size,
	       attr->allocated_bytes, content->size, blocks * RIG_BLOCK);
	expect(world,
	       status == 0 && rig_crcs_match(&call->io) &&
		       memcmp(call->buffer, content->bytes, content->size) == 0,
	       "a file's data is wrong");
}

static void
check_link(struct world *world, const struct node *node)
{
	char target[BBFS_PATH_MAX];
	int size = bbfs_readlink(world->rig->fs, node->ino, target);

	expect(world, size == strlen(LINK_TARGET) && memcmp(target, LINK_TARGET, size) == 0,
	       "a link's target is wrong");
}

static void
check_xattr(struct world *world, const struct node *node)
{
	uint8_t value[BBFS_XATTR_MAX];
	int size = bbfs_getxattr(world->rig->fs, &world_root, node->ino, XATTR_NAME, value, sizeof(value));

	expect(world,
	       node->xattr_size == 0 ? size == -ENODATA
				     : size == (int)node->xattr_size && value[0] == node->xattr_byte &&
					       memcmp(value, value + 1, size - 1) == 0,
	       "an extended attribute is wrong");
}

/* Returns the space that it is charged for. */
static uint64_t
check_node(struct world *world, uint8_t index)
{
	const struct node *node = &world->tree.nodes[index];
	struct bbfs_attr attr = {0};

	if (!expect(world, bbfs_getattr(world->rig->fs, node->ino, &attr) == 0, "node %d is gone", index) ||
	    !expect(world, attr.mode == node->mode && attr.nlink == model_nlink(&world->tree, index),
		    "node %d has mode %o and %u links", index, attr.mode, attr.nlink)) {
		return 0;
	}
	check_xattr(world, node);
	if (S_ISDIR(node->mode)) {
		check_directory(world, node);
	} else if (S_ISLNK(node->mode)) {
		check_link(world, node);
	} else {
		check_file(world, &attr, &world->contents[index]);
	}
	return attr.allocated_bytes;
}

static void
add_charge(void *bytes, const struct bbfs_quota *quota)
{
	*(uint64_t *)bytes += quota->used_bytes;
}

void
check_store(struct world *world)
{
	uint64_t bytes = world->ballast_bytes, inodes = 1 + world->ballast_inodes;
	uint64_t bytes_elsewhere = 0, charged_bytes = 0;
	struct bbfs_info info;

	for (uint8_t index = 1; index < MODEL_NODES && !world->failed; index++) {
		if (world->tree.nodes[index].ino != 0) {
			bytes += check_node(world, index);
			bytes_elsewhere += world->contents[index].blocks_elsewhere * RIG_BLOCK;
			inodes++;
		}
	}
	bbfs_each_quota(world->rig->fs, add_charge, &charged_bytes);
	expect(world, charged_bytes == bytes, "the owner is charged %" PRIu64 " bytes, not %" PRIu64,
	       charged_bytes, bytes);
	bytes -= bytes_elsewhere;
	bbfs_get_info(world->rig->fs, &info);
	expect(world, info.inodes == inodes && info.total_bytes - info.free_bytes == bytes,
	       "the store counts %" PRIu64 " inodes and %" PRIu64 " bytes, not %" PRIu64 " and %" PRIu64,
	       info.inodes, info.total_bytes - info.free_bytes, inodes, bytes);
}
