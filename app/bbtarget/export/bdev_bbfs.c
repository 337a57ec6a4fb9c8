#include "export/bdev_bbfs.h"

#include "spdk/string.h"

#include "bdev/fairshare/rpc_params.h"
#include "cache/cache.h"
#include "export/transfer.h"
#include "meta/meta.h"
#include "store/commit.h"
#include "util/units.h"
#include "util/util.h"

#define START_OVER 1

static unsigned file_count;
static struct condition one_gone;

static int
init_module(void)
{
	return 0;
}

static int
context_size(void)
{
	return sizeof(struct export_io);
}

static struct spdk_bdev_module module = {
	.name = "bbfs", .module_init = init_module, .get_ctx_size = context_size};
SPDK_BDEV_MODULE_REGISTER(bbfs, &module)

/* ---- The bdev ---- */

/* The bdev layer turns write-zeroes, compare and copy into reads and writes. */
static bool
supports(void *file, enum spdk_bdev_io_type type)
{
	(void)file;
	return type == SPDK_BDEV_IO_TYPE_READ || type == SPDK_BDEV_IO_TYPE_WRITE ||
	       type == SPDK_BDEV_IO_TYPE_FLUSH || type == SPDK_BDEV_IO_TYPE_RESET ||
	       type == SPDK_BDEV_IO_TYPE_ABORT;
}

/* The path is today's, since a directory above the file may have been renamed. */
static void
write_options(const struct exported_file *file, const char *key, struct spdk_json_write_ctx *json)
{
	char path[BBFS_PATH_MAX];

	if (bbfs_path_of(g_target.store->fs, file->ino, path) < 0) {
		path[0] = '\0';
	}
	rpc_mend_utf8(path);
	spdk_json_write_named_object_begin(json, key);
	spdk_json_write_named_string(json, "name", file->tenant.name);
	spdk_json_write_named_string(json, "path", path);
	spdk_json_write_named_string(json, "job", file->tenant.job_id);
	spdk_json_write_named_uint64(json, "size_bytes", file->tenant.bdev.blockcnt * BBFS_BLOCK_SIZE);
	spdk_json_write_object_end(json);
}

static int
dump_info(void *file, struct spdk_json_write_ctx *json)
{
	write_options(file, "bbfs", json);
	return 0;
}

static void
write_config(struct spdk_bdev *bdev, struct spdk_json_write_ctx *json)
{
	spdk_json_write_object_begin(json);
	spdk_json_write_named_string(json, "method", "bdev_bbfs_create");
	write_options(bdev->ctxt, "params", json);
	spdk_json_write_object_end(json);
}

static void
release(struct tenant *tenant)
{
	struct exported_file *file = (struct exported_file *)tenant;

	bbfs_unpin(g_target.store->fs, file->ino);
	tenant_released(tenant);
	free(file);
	file_count--;
	condition_signal(&one_gone);
}

static const struct spdk_bdev_fn_table functions = {
	.destruct = tenant_destruct,
	.submit_request = tenant_submit,
	.io_type_supported = supports,
	.get_io_channel = tenant_get_channel,
	.dump_info_json = dump_info,
	.write_config_json = write_config,
};

const struct tenant_backend bdev_bbfs_backend = {
	.module = &module,
	.functions = &functions,
	.product_name = "bbfs",
	.channel_bytes = sizeof(struct export_channel),
	.open_channel = transfers_open_channel,
	.close_channel = transfers_close_channel,
	.start = transfer_start,
	.release = release,
};

unsigned
bdev_bbfs_count(void)
{
	return file_count;
}

void
bdev_bbfs_stop(void)
{
	if (file_count > 0) {
		tenants_remove(&bdev_bbfs_backend);
	}
	while (file_count > 0) {
		condition_wait(g_target.env, &one_gone, UINT64_MAX);
	}
}

/* ---- Creation. After each change to the file it starts over, since clients may have made others. ---- */

static void
describe(struct exported_file *file, const struct bdev_bbfs_options *options, uint64_t size_bytes)
{
	struct spdk_bdev *bdev = &file->tenant.bdev;
	struct spdk_uuid store_uuid;
	struct bbfs_info info;

	file->tenant.backend = &bdev_bbfs_backend;
	memcpy(file->tenant.name, options->name, sizeof(file->tenant.name));
	memcpy(file->tenant.job_id, options->job, sizeof(file->tenant.job_id));
	bdev->blocklen = BBFS_BLOCK_SIZE;
	bdev->blockcnt = size_bytes / BBFS_BLOCK_SIZE;
	/* The store takes one buffer of whole blocks. */
	bdev->required_alignment = (uint8_t)spdk_u32log2(BBFS_BLOCK_SIZE);
	bdev->max_num_segments = 1;
	/* The same after a restart, or a host would take it for another disk. */
	bbfs_get_info(g_target.store->fs, &info);
	memcpy(&store_uuid, info.uuid, sizeof(store_uuid));
	spdk_uuid_generate_sha1(&bdev->uuid, &store_uuid, (const char *)&file->ino, sizeof(file->ino));
}

static int
refuse_pinned(const struct bdev_bbfs_options *options, struct bb_error *error)
{
	return bb_fail(error, -EBUSY, "%s is a bdev already; delete that one first", options->path);
}

static int
export_file(const struct bdev_bbfs_options *options, uint64_t ino, uint64_t size_bytes,
	    struct bb_error *error)
{
	struct exported_file *file = calloc(1, sizeof(*file));

	if (file == NULL) {
		return bb_fail(error, -ENOMEM, "the target is short of memory");
	}
	if (bbfs_pin(g_target.store->fs, ino) != 0) {
		free(file);
		return refuse_pinned(options, error);
	}
	file_count++;
	file->ino = ino;
	describe(file, options, size_bytes);
	return tenant_register(&file->tenant, error);
}

static int
explain(const struct bdev_bbfs_options *options, int status, struct bb_error *error)
{
	if (status == -EREMOTE) {
		return bb_fail(error, status,
			       "%s is striped, and a bdev must be on one target; name a new file",
			       options->path);
	}
	if (status == -EBUSY) {
		return refuse_pinned(options, error);
	}
	return bb_fail(error, status, "cannot use %s: %s", options->path, spdk_strerror(-status));
}

/* Waits for a change to the file, or for room in the log. */
static int
sync_and_start_over(const struct bdev_bbfs_options *options, struct bb_error *error)
{
	int rc = store_sync(g_target.store);

	return rc != 0 ? explain(options, rc, error) : START_OVER;
}

struct growth {
	struct bbfs_io io;
	struct completion done;
};

static void
on_grown(struct bbfs_io *io, int status)
{
	completion_finish(&BB_CONTAINER_OF(io, struct growth, io)->done, status);
}

static int
grow(const struct bdev_bbfs_options *options, uint64_t ino, struct bb_error *error)
{
	struct growth growth = {{.ino = ino, .offset = options->size_bytes, .done = on_grown},
				{.env = g_target.env}};

	bbfs_extend(g_target.store->fs, &growth.io);

	int rc = completion_wait(&growth.done);

	return rc != 0 ? explain(options, rc, error) : START_OVER;
}

/* Nothing is reserved, so this only catches a size that could never be filled. */
static int
check_room(const struct bdev_bbfs_options *options, uint64_t allocated_bytes, struct bb_error *error)
{
	struct bbfs_info info;

	bbfs_get_info(g_target.store->fs, &info);
	if (options->size_bytes > allocated_bytes + info.free_bytes) {
		return bb_fail(error, -ENOSPC, "%s cannot grow to %s with %s free; ask for less",
			       options->path, bb_format_size(options->size_bytes).text,
			       bb_format_size(info.free_bytes).text);
	}
	return 0;
}

/* These three return 0, a negative errno, or START_OVER. */
static int
make_file(const struct bdev_bbfs_options *options, const struct bbfs_place *place, struct bb_error *error)
{
	const struct bbfs_caller root = {0};
	uint64_t ino;

	if (options->size_bytes == 0) {
		return bb_fail(error, -ENOENT, "there is no %s; give a size to have it made", options->path);
	}
	int rc = check_room(options, 0, error);

	if (rc != 0) {
		return rc;
	}
	rc = bbfs_create(g_target.store->fs, &root, place, S_IFREG | 0600, NULL, &ino);
	if (rc != 0 && rc != -EAGAIN) {
		return explain(options, rc, error);
	}
	return sync_and_start_over(options, error);
}

static int
use_file(const struct bdev_bbfs_options *options, uint64_t ino, struct bb_error *error)
{
	struct bbfs_attr attr;

	if (bbfs_getattr(g_target.store->fs, ino, &attr) != 0 || !S_ISREG(attr.mode)) {
		return bb_fail(error, -EINVAL, "%s is not a regular file; name one, or a new path",
			       options->path);
	}
	if (options->must_be_own && attr.uid != 0 && attr.uid != geteuid()) {
		return bb_fail(error, -EPERM,
			       "%s belongs to uid %" PRIu32
			       ", who could read and write the bdev; remove it, or name it with --path",
			       options->path, attr.uid);
	}
	if (options->size_bytes == 0 && attr.size < BBFS_BLOCK_SIZE) {
		return bb_fail(error, -EINVAL, "%s is smaller than a block; give a size", options->path);
	}
	uint64_t changes = bbfs_change_count(g_target.store->fs);
	int rc = layout_keep_whole(g_target.meta, ino);

	if (rc == -EAGAIN || bbfs_change_count(g_target.store->fs) != changes) {
		return sync_and_start_over(options, error);
	}
	if (rc != 0) {
		return explain(options, rc, error);
	}
	if (options->size_bytes <= attr.size) {
		return export_file(options, ino, options->size_bytes ?: attr.size, error);
	}
	return check_room(options, attr.allocated_bytes, error) ?: grow(options, ino, error);
}

static int
look(const struct bdev_bbfs_options *options, struct bb_error *error)
{
	struct bbfs_place place;

	if (options->size_bytes % BBFS_BLOCK_SIZE != 0) {
		return bb_fail(error, -EINVAL, "the size %" PRIu64 " is not a multiple of %d",
			       options->size_bytes, BBFS_BLOCK_SIZE);
	}
	int rc = tenant_check_name(options->name, error);

	if (rc != 0) {
		return rc;
	}
	rc = trees_resolve_here(g_target.meta, options->path, &place, error);
	if (rc == -EREMOTE) {
		return rc;
	}
	if (rc == BBFS_ESCAPED || rc == -ENOENT) {
		return bb_fail(error, -ENOENT,
			       "the directory of %s is not in the store; paths start at its root, without "
			       "the mount",
			       options->path);
	}
	if (rc == 0 && cache_holds(g_target.caches, place.parent)) {
		return bb_fail(error, -EINVAL, "%s is in a cache, whose files cannot be bdevs",
			       options->path);
	}
	if (rc != 0) {
		return explain(options, rc, error);
	}
	return place.ino == 0 ? make_file(options, &place, error) : use_file(options, place.ino, error);
}

int
bdev_bbfs_create(const struct bdev_bbfs_options *options, struct bb_error *error)
{
	int rc;

	do {
		rc = lifecycle_need_store(error) ?: look(options, error);
	} while (rc == START_OVER);
	return rc;
}
