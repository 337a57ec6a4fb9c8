/*
 * The input is a list of edits to the label and the log of a real store, whose checksums are then made right
 * again. A mount must refuse the result or be able to use it, and salvage must be able to read it.
 */
#include <unistd.h>

#include "bbfs/store.h"
#include "fuzz.h"

#define DEVICE_BYTES (DEVICE_BLOCKS_MIN * BLOCK)
#define WORDS_MAX 4096
#define STEPS_MAX 10000 /* a call that takes more will never end */

/* Works on one 4-byte word of those in use. */
struct edit {
	uint16_t word;
	uint8_t how;
	uint8_t value;
};

enum {
	SET_BYTE,
	ADD,
	COPY_WORD,
	SET_ALL_BITS,
	SPOIL_CHECKSUM,
	HOWS
};

static _Alignas(BBFS_BLOCK_SIZE) char image[DEVICE_BYTES], pristine[DEVICE_BYTES], buffer[4 * BLOCK];
static bool changed[DEVICE_BLOCKS_MIN];
static uint32_t word_offsets[WORDS_MAX], word_count;

static struct {
	void *bytes;
	size_t size;
	bool taken;
} buffers[16];

static const struct bbfs_caller root;
static struct bbfs_device_io *finished; /* linked through their scratch */
static struct bbfs *fs;
static bool done;

/* ---- A device in memory, and calls that run to their end ---- */

static void
submit(struct bbfs_device *device, struct bbfs_device_io *io)
{
	assert(io->offset + io->length <= device->size_bytes);
	if (io->op == BBFS_DEVICE_READ) {
		memcpy(io->buffer, image + io->offset, io->length);
	} else if (io->op == BBFS_DEVICE_WRITE) {
		memcpy(image + io->offset, io->buffer, io->length);
		memset(changed + io->offset / BLOCK, true, io->length / BLOCK);
	}
	memcpy(io->scratch, &finished, sizeof(void *));
	finished = io;
}

static void
await(void)
{
	for (unsigned steps = 0; !done; steps++) {
		struct bbfs_device_io *io = finished;

		assert(steps < STEPS_MAX);
		if (io != NULL) {
			memcpy(&finished, io->scratch, sizeof(void *));
			io->done(io, 0);
		} else {
			bbfs_poll(fs);
		}
	}
	done = false;
}

static uint64_t
now_ns(void *context)
{
	return context == NULL;
}

/* Under ASan a large malloc costs more than the rest of a mount, so buffers are used again. */
static void *
alloc_buffer(void *context, size_t size)
{
	size_t i = 0;

	(void)context;
	while (buffers[i].bytes != NULL && (buffers[i].taken || buffers[i].size != size)) {
		i++;
		assert(i < BB_COUNT_OF(buffers));
	}
	buffers[i].bytes = buffers[i].bytes ?: malloc(size);
	buffers[i].size = size;
	buffers[i].taken = true;
	return buffers[i].bytes;
}

static void
free_buffer(void *context, void *bytes)
{
	(void)context;
	for (size_t i = 0; i < BB_COUNT_OF(buffers); i++) {
		buffers[i].taken &= buffers[i].bytes != bytes;
	}
}

/* This makes inode numbers small, so that an edit can turn one into another. */
static void
draw(void *context, void *bytes, size_t size)
{
	(void)context;
	memset(bytes, 0, size);
	*(char *)bytes = 1;
}

static void
log_line(void *context, const char *line)
{
	(void)context;
	assert(strchr(line, '\n') == NULL);
}

static void
on_mounted(void *unused, struct bbfs *mounted, int status, const struct bb_error *error)
{
	(void)unused;
	assert(status == 0 || error->text[0] != '\0');
	fs = mounted;
	done = true;
}

static void
on_unmounted(void *unused, int status)
{
	(void)unused;
	(void)status;
	done = true;
}

static void
on_io(struct bbfs_io *io, int status)
{
	on_unmounted(io, status);
}

static bool
mount_store(enum bbfs_mount_mode mode)
{
	static struct bbfs_device device = {
		.name = "image", .size_bytes = DEVICE_BYTES, .needs_flush = true, .submit = submit};
	static struct bbfs_device *devices[] = {&device};
	const struct bbfs_mount_options options = {
		.env = {NULL, now_ns, alloc_buffer, free_buffer, draw, log_line},
		.devices = devices,
		.device_count = 1,
		.mode = mode,
	};

	if (bbfs_mount(&options, on_mounted, NULL, NULL) != 0) {
		abort();
	}
	await();
	return fs != NULL;
}

static void
unmount_store(void)
{
	bbfs_unmount(fs, on_unmounted, NULL);
	await();
}

static void
run_io(void (*call)(struct bbfs *, struct bbfs_io *), uint64_t ino, uint64_t offset, uint64_t length)
{
	uint32_t crcs[sizeof(buffer) / BLOCK] = {0};
	struct bbfs_io io = {.ino = ino,
			     .offset = offset,
			     .length = length,
			     .buffer = buffer,
			     .crcs = crcs,
			     .request_id = offset,
			     .done = on_io};

	call(fs, &io);
	await();
}

/* The last two results stay good. */
static const struct bbfs_place *
place_of(const char *path)
{
	static struct bbfs_place places[2];
	static unsigned turn;
	struct bbfs_place *place = &places[turn++ % 2];

	bbfs_resolve(fs, &root, BBFS_ROOT, path, BBFS_ENTRY_ONLY, place);
	return place;
}

static uint64_t
make(const char *path, uint32_t mode)
{
	uint64_t ino = 0;

	bbfs_create(fs, &root, place_of(path), mode | S_IRWXU, "../d/f", &ino);
	return ino;
}

/* ---- Using a store ---- */

/* Its log gets every type of record. */
static void
make_history(void)
{
	make("d", S_IFDIR);
	make("d/e", S_IFDIR);
	make("d/link", S_IFLNK);
	bbfs_set_directory_quota(fs, "d", BB_MIB);
	bbfs_set_user_quota(fs, 0, BB_MIB);

	uint64_t file = make("d/f", S_IFREG);
	uint64_t orphan = make("orphan", S_IFREG);

	run_io(bbfs_write, file, 31 * BLOCK, 3 * BLOCK);
	run_io(bbfs_write, orphan, 1, 100);
	bbfs_hold(fs, orphan);
	bbfs_remove(fs, &root, place_of("orphan"), false);
	bbfs_link(fs, &root, file, place_of("d/e/twin"));
	bbfs_setxattr(fs, &root, file, "user.a", "1", 1, 0);
	bbfs_setxattr(fs, &root, file, "user.b", "2", 1, 0);
	bbfs_removexattr(fs, &root, file, "user.a");
	run_io(bbfs_truncate, file, 33 * BLOCK, 0);
	make("gone", S_IFDIR);
	bbfs_remove(fs, &root, place_of("gone"), true);
	bbfs_rename(fs, &root, place_of("d/link"), place_of("d/e/link"), 0);
	run_io(bbfs_append, file, 5, 10);
}

static bool
look_at_entry(void *unused, const char *name, uint64_t ino, uint32_t mode, uint64_t cookie)
{
	struct bbfs_attr attr;

	(void)unused;
	assert(name[0] != '\0' && strchr(name, '/') == NULL && cookie > 0);
	assert(bbfs_getattr(fs, ino, &attr) == 0 && attr.mode == mode);
	return true;
}

static void
look_at_quota(void *unused, const struct bbfs_quota *quota)
{
	(void)unused;
	assert(quota->used_bytes <= DEVICE_BYTES);
}

/* A salvaged directory may have no parent, so its listing starts after "..". */
static void
look_at_all(uint64_t first_cookie)
{
	for (uint64_t ino = 0, offset; (ino = bbfs_next_inode(fs, ino)) != 0;) {
		bbfs_path_of(fs, ino, buffer);
		bbfs_readlink(fs, ino, buffer);
		bbfs_listxattr(fs, ino, buffer, sizeof(buffer));
		bbfs_readdir(fs, ino, first_cookie, look_at_entry, NULL);
		if (bbfs_seek(fs, ino, 0, SEEK_DATA, &offset) == 0) {
			run_io(bbfs_read, ino, offset, sizeof(buffer));
			bbfs_seek(fs, ino, offset, SEEK_HOLE, &offset);
		}
	}
}

static void
remove_all(void)
{
	static const char *const paths[] = {"d/e/twin", "d/e/link", "d/link", "d/f", "d/e", "d"};

	for (size_t i = 0; i < BB_COUNT_OF(paths); i++) {
		bbfs_remove(fs, &root, place_of(paths[i]), false);
		bbfs_remove(fs, &root, place_of(paths[i]), true);
	}
}

/* ---- Editing ---- */

static void
add_words(uint64_t start, uint64_t size)
{
	for (uint64_t at = start + sizeof(uint32_t); at < start + size; at += sizeof(uint32_t)) {
		assert(word_count < WORDS_MAX);
		word_offsets[word_count++] = at;
	}
}

static void
make_pristine(void)
{
	mount_store(BBFS_READ_WRITE);
	make_history();
	unmount_store();
	memcpy(pristine, image, sizeof(image));
	add_words(offsetof(struct label, crc), offsetof(struct label, zeros) - offsetof(struct label, crc));
	for (uint64_t at = LABEL_COPIES * BLOCK; ((struct batch *)(image + at))->size != 0; at += BLOCK) {
		add_words(at, ((struct batch *)(image + at))->size);
	}
}

static void
seal(uint64_t block)
{
	struct label *label = (struct label *)image;
	struct batch *batch = (struct batch *)(image + block * BLOCK);

	if (block == 0) {
		label->crc = bbfs_label_crc(label);
	} else if (batch->size >= sizeof(*batch) && batch->size <= BATCH_BLOCKS_MAX * BLOCK) {
		batch->crc = bbfs_batch_crc(batch);
	}
}

static void
apply_edit(struct edit edit)
{
	uint32_t offset = word_offsets[edit.word % word_count];
	uint32_t *word = (uint32_t *)(image + offset);

	switch (edit.how % HOWS) {
	case SET_BYTE:
		((uint8_t *)word)[edit.how / HOWS % sizeof(*word)] = edit.value;
		break;
	case COPY_WORD:
		*word = *(uint32_t *)(image + word_offsets[(edit.word + edit.value) % word_count]);
		break;
	case SET_ALL_BITS:
		*word = edit.value & 1 ? UINT32_MAX : 0;
		break;
	default:
		*word += (uint32_t)(edit.value % 16 - 8);
	}
	changed[offset / BLOCK] = true;
	if (edit.how % HOWS != SPOIL_CHECKSUM) {
		seal(offset / BLOCK);
	}
}

int
LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
	if (word_count == 0) {
		make_pristine();
	}
	for (bool *block = changed; (block = memchr(block, true, changed + sizeof(changed) - block)) != NULL;
	     *block = false) {
		memcpy(image + (block - changed) * BLOCK, pristine + (block - changed) * BLOCK, BLOCK);
	}
	for (size_t i = 0; i < size / sizeof(struct edit); i++) {
		apply_edit(((const struct edit *)input)[i]);
	}
	if (mount_store(BBFS_READ_WRITE)) {
		look_at_all(0);
		bbfs_each_quota(fs, look_at_quota, NULL);
		remove_all();
		make_history();
		unmount_store();
		/* What a store has accepted, it must not turn into damage. */
		if (!mount_store(BBFS_READ_ONLY)) {
			abort();
		}
		unmount_store();
	} else if (mount_store(BBFS_SALVAGE)) {
		look_at_all(FIRST_COOKIE - 1);
		unmount_store();
	}
	return 0;
}
