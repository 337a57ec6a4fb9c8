#include "calls.h"

#include <stdlib.h>

/* Asks again for as long as the log is busy. */
#define PATIENTLY(call) \
	({ \
		int result; \
		for (int tries = 0; (result = (call)) == -EAGAIN; tries++) { \
			CU_ASSERT_FATAL(tries < 100000); \
			sync_store(); \
		} \
		result; \
	})

struct rig *rig;
struct bbfs_caller caller;

void
start_rig(const uint64_t *sizes_mib)
{
	if (rig != NULL) {
		rig_free(rig);
	}
	rig = rig_new(1);
	become(0, 0);
	for (; *sizes_mib != 0; sizes_mib++) {
		rig_add_disk(rig, *sizes_mib * BB_MIB, true);
	}
}

void
become(uint32_t uid, uint32_t gid)
{
	caller = (struct bbfs_caller){.uid = uid, .gid = gid};
}

static int sync_status;

static void
synced(struct bbfs_waiter *waiter, int status)
{
	(void)waiter;
	sync_status = status;
}

int
sync_store(void)
{
	struct bbfs_waiter waiter = {.done = synced};

	sync_status = 1;
	bbfs_sync(rig->fs, &waiter);
	ASSERT_EQ(sync_status, 1);
	while (sync_status == 1) {
		CU_ASSERT_FATAL(rig_step(rig));
	}
	return sync_status;
}

void
crash_and_mount(void)
{
	rig_crash(rig, true);
	CU_assertImplementation(rig_mount(rig) == 0, __LINE__, rig->error.text, __FILE__, "", CU_TRUE);
}

struct bbfs_info
info(void)
{
	struct bbfs_info result;

	bbfs_get_info(rig->fs, &result);
	return result;
}

static int
locate(const char *path, struct bbfs_place *place)
{
	return bbfs_resolve(rig->fs, &caller, BBFS_ROOT, path, BBFS_ENTRY_ONLY, place);
}

uint64_t
ino_of(const char *path)
{
	struct bbfs_place place;

	return locate(path, &place) == 0 ? place.ino : 0;
}

struct bbfs_attr
attr_of(const char *path)
{
	struct bbfs_attr attr = {0};

	bbfs_getattr(rig->fs, ino_of(path), &attr);
	return attr;
}

static int
create(const char *path, uint32_t mode, const char *target)
{
	struct bbfs_place place;
	uint64_t ino;

	return locate(path, &place) ?: PATIENTLY(bbfs_create(rig->fs, &caller, &place, mode, target, &ino));
}

int
make(const char *path, uint32_t mode)
{
	return create(path, mode, NULL);
}

uint64_t
make_file(const char *path)
{
	ASSERT_EQ(make(path, S_IFREG | 0644), 0);
	return ino_of(path);
}

int
make_symlink(const char *path, const char *target)
{
	return create(path, S_IFLNK, target);
}

int
make_link(const char *from, const char *to)
{
	struct bbfs_place place;

	return locate(to, &place) ?: PATIENTLY(bbfs_link(rig->fs, &caller, ino_of(from), &place));
}

int
unlink_at(const char *path)
{
	struct bbfs_place place;

	return locate(path, &place) ?: PATIENTLY(bbfs_remove(rig->fs, &caller, &place, false));
}

int
rmdir_at(const char *path)
{
	struct bbfs_place place;

	return locate(path, &place) ?: PATIENTLY(bbfs_remove(rig->fs, &caller, &place, true));
}

int
move(const char *from, const char *to, uint32_t flags)
{
	struct bbfs_place source, target;

	return locate(from, &source) ?: locate(to, &target) ?: PATIENTLY(bbfs_rename(rig->fs, &caller, &source, &target, flags));
}

int
set(const char *path, uint32_t which, struct bbfs_attr attr)
{
	return PATIENTLY(bbfs_setattr(rig->fs, &caller, ino_of(path), which, &attr));
}

static void
request_done(struct bbfs_io *io, int status)
{
	struct request *request = BB_CONTAINER_OF(io, struct request, io);

	request->done = true;
	request->status = status;
}

struct request *
begin(void (*call)(struct bbfs *, struct bbfs_io *), uint64_t ino, uint64_t offset, uint64_t length, int byte)
{
	uint64_t size = bb_round_up(length, RIG_BLOCK) + RIG_BLOCK;
	struct request *request = malloc(sizeof(*request) + size);

	*request = (struct request){
		.io = {.ino = ino,
		       .offset = offset,
		       .length = length,
		       .buffer = request->buffer,
		       .crcs = request->crcs,
		       .uid = caller.uid,
		       .request_id = caller.request_id,
		       .origin = request,
		       .done = request_done},
	};
	memset(request->buffer, ~byte, size);
	memset(request->buffer + offset % RIG_BLOCK, byte, length);
	if (call == bbfs_write) {
		rig_set_crcs(&request->io);
	}
	call(rig->fs, &request->io);
	CU_ASSERT_FALSE(request->done);
	return request;
}

static int
run(struct request *request)
{
	while (!request->done) {
		CU_ASSERT_FATAL(rig_step(rig));
	}
	return request->status;
}

int
await(struct request *request)
{
	int status = run(request);

	free(request);
	return status;
}

int
fill(uint64_t ino, uint64_t offset, uint64_t length, int byte)
{
	return await(begin(bbfs_write, ino, offset, length, byte));
}

int
resize(uint64_t ino, uint64_t size)
{
	return await(begin(bbfs_truncate, ino, size, 0, 0));
}

static bool
is_all(const uint8_t *bytes, size_t size, int byte)
{
	return bytes[0] == byte && memcmp(bytes, bytes + 1, size - 1) == 0;
}

int
holds(uint64_t ino, uint64_t offset, uint64_t length, int byte)
{
	int result = 1;

	for (uint64_t step; length > 0 && result == 1; offset += step, length -= step) {
		step = bb_min(length, BBFS_IO_MAX);

		struct request *request = begin(bbfs_read, ino, offset, step, ~byte);

		result = run(request) ?: rig_crcs_match(&request->io) ? 0 : -EBADMSG;
		result = result
				 ?: request->io.length == step &&
					    is_all(request->buffer + offset % RIG_BLOCK, step, byte);
		free(request);
	}
	return result;
}

uint64_t
fill_store(uint64_t ino, int byte)
{
	uint64_t size = 0;

	for (uint64_t step = BBFS_IO_MAX; step >= RIG_BLOCK; step /= 2) {
		int status;

		while ((status = fill(ino, size, step, byte)) == 0) {
			size += step;
		}
		ASSERT_EQ(status, -ENOSPC);
	}
	return size;
}

uint64_t
find_block(const struct disk *disk, int byte)
{
	uint64_t offset = 0;

	while (!is_all(disk->medium.bytes + offset, RIG_BLOCK, byte)) {
		offset += RIG_BLOCK;
		CU_ASSERT_FATAL(offset < disk->device.size_bytes);
	}
	return offset;
}
