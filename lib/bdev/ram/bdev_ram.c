#include "bdev/ram/bdev_ram.h"

#include <linux/magic.h>
#include <sys/vfs.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "spdk/bdev_module.h"
#include "spdk/thread.h"
#include "spdk/util.h"

#include "bdev/common/disk.h"
#include "util/units.h"
#include "util/util.h"

#define BLOCK_BYTES 4096
#define STREAM_BYTES (32 * BB_KIB)

struct ram_bdev {
	struct disk common;
	char *memory;
	uint64_t size_bytes;
	int fd; /* of the file that it maps, or -1 */
};

static struct spdk_bdev_module ram_module = {.name = "bb_ram", .module_init = disk_init_module};
SPDK_BDEV_MODULE_REGISTER(bb_ram, &ram_module)

static char *
place_of(struct spdk_bdev_io *io)
{
	return ((struct ram_bdev *)io->bdev->ctxt)->memory + io->u.bdev.offset_blocks * BLOCK_BYTES;
}

static void
read_into_buffer(struct spdk_io_channel *channel, struct spdk_bdev_io *io, bool have_buffer)
{
	(void)channel;
	if (have_buffer) {
		spdk_copy_buf_to_iovs(io->u.bdev.iovs, io->u.bdev.iovcnt, place_of(io),
				      io->u.bdev.num_blocks * BLOCK_BYTES);
	}
	spdk_bdev_io_complete(io, have_buffer ? SPDK_BDEV_IO_STATUS_SUCCESS : SPDK_BDEV_IO_STATUS_FAILED);
}

/* A large write goes past the cache, which spares reading the old bytes in and evicting what is in use. */
static void
write_from_buffers(struct spdk_bdev_io *io)
{
	size_t size = io->u.bdev.num_blocks * BLOCK_BYTES;

#ifdef __SSE2__
	if (size >= STREAM_BYTES && io->u.bdev.iovs[0].iov_len >= size) {
		const __m128i *from = io->u.bdev.iovs[0].iov_base;
		__m128i *to = (__m128i *)place_of(io);

#pragma GCC unroll 8
		for (size_t i = 0; i < size / sizeof(*to); i++) {
			_mm_stream_si128(to + i, _mm_loadu_si128(from + i));
		}
		_mm_sfence();
		return;
	}
#endif
	spdk_copy_iovs_to_buf(place_of(io), size, io->u.bdev.iovs, io->u.bdev.iovcnt);
}

static void
submit(struct spdk_io_channel *channel, struct spdk_bdev_io *io)
{
	(void)channel;
	if (io->type == SPDK_BDEV_IO_TYPE_READ) {
		spdk_bdev_io_get_buf(io, read_into_buffer, io->u.bdev.num_blocks * BLOCK_BYTES);
		return;
	}
	if (io->type == SPDK_BDEV_IO_TYPE_WRITE) {
		write_from_buffers(io);
	}
	spdk_bdev_io_complete(io, SPDK_BDEV_IO_STATUS_SUCCESS);
}

static bool
supports(void *context, enum spdk_bdev_io_type type)
{
	(void)context;
	return type == SPDK_BDEV_IO_TYPE_READ || type == SPDK_BDEV_IO_TYPE_WRITE ||
	       type == SPDK_BDEV_IO_TYPE_FLUSH || type == SPDK_BDEV_IO_TYPE_RESET;
}

static int
create_channel(void *device, void *channel)
{
	(void)device;
	(void)channel;
	return 0;
}

static void
destroy_channel(void *device, void *channel)
{
	(void)device;
	(void)channel;
}

static const struct spdk_bdev_fn_table functions = {
	.destruct = disk_destruct,
	.submit_request = submit,
	.io_type_supported = supports,
	.get_io_channel = disk_get_channel,
};

static void
release(struct disk *disk)
{
	struct ram_bdev *ram = (struct ram_bdev *)disk;

	munmap(ram->memory, ram->size_bytes);
	if (ram->fd >= 0) {
		close(ram->fd);
	}
}

static const struct disk_kind ram_kind = {
	.module = &ram_module,
	.functions = &functions,
	.product_name = "bbtarget RAM",
	.open_channel = create_channel,
	.close_channel = destroy_channel,
	.release = release,
};

/* Takes over `memory`, and unless it fails at once, `fd`. */
static int
create(const char *name, char *memory, uint64_t size_bytes, int fd, struct bb_error *error)
{
	struct ram_bdev *ram = calloc(1, sizeof(*ram));

	if (ram == NULL) {
		munmap(memory, size_bytes);
		return bb_fail(error, -ENOMEM, "no memory for the device %s", name);
	}
	madvise(memory, size_bytes, MADV_DONTDUMP);
	ram->memory = memory;
	ram->size_bytes = size_bytes;
	ram->fd = fd;
	ram->common.bdev.blocklen = BLOCK_BYTES;
	ram->common.bdev.blockcnt = size_bytes / BLOCK_BYTES;
	return disk_register(&ram->common, &ram_kind, name, error);
}

int
bdev_ram_create(const char *name, uint64_t size_bytes, struct bb_error *error)
{
	char *memory = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED) {
		return bb_fail(error, -ENOMEM, "cannot map %s for a RAM device; ask for less",
			       bb_format_size(size_bytes).text);
	}
	madvise(memory, size_bytes, MADV_HUGEPAGE);
	for (uint64_t at = 0; at < size_bytes; at += BLOCK_BYTES) {
		((volatile char *)memory)[at] = 0;
	}
	return create(name, memory, size_bytes, -1, error);
}

/* The span of all mapped files. */
static uintptr_t mapped_start = UINTPTR_MAX, mapped_end;

/* From touching a page that a file no longer has. Any other goes on to end the process as usual. */
static void
on_bus_error(int number, siginfo_t *info, void *context)
{
	static const char line[] = "bbtarget: a device's file in memory has been cut short; stopping\n";

	(void)context;
	if (info->si_code == BUS_ADRERR && (uintptr_t)info->si_addr >= mapped_start &&
	    (uintptr_t)info->si_addr < mapped_end && write(STDERR_FILENO, line, sizeof(line) - 1) > 0) {
		_exit(EXIT_FAILURE);
	}
	raise(number);
}

bool
bdev_ram_can_map(int fd)
{
	struct statfs place;
	struct stat st;

	return fstat(fd, &st) == 0 && S_ISREG(st.st_mode) && st.st_blocks * 512 >= st.st_size &&
	       fstatfs(fd, &place) == 0 && place.f_type == TMPFS_MAGIC;
}

int
bdev_ram_map(const char *name, int fd, struct bb_error *error)
{
	const struct sigaction explain = {.sa_sigaction = on_bus_error,
					  .sa_flags = SA_SIGINFO | SA_RESETHAND};
	uint64_t size_bytes = (uint64_t)lseek(fd, 0, SEEK_END);
	char *memory = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (memory == MAP_FAILED) {
		return bb_fail(error, -ENOMEM, "cannot map the %s of %s: %s", bb_format_size(size_bytes).text,
			       name, strerror(errno));
	}
	madvise(memory, size_bytes, MADV_HUGEPAGE);
	mapped_start = bb_min(mapped_start, (uintptr_t)memory);
	mapped_end = bb_max(mapped_end, (uintptr_t)memory + size_bytes);
	sigaction(SIGBUS, &explain, NULL);
	for (uint64_t at = 0; at < size_bytes; at += BLOCK_BYTES) {
		(void)((volatile char *)memory)[at];
	}
	return create(name, memory, size_bytes, fd, error);
}

char *
bdev_ram_memory(const struct spdk_bdev *bdev)
{
	return bdev->module == &ram_module ? ((struct ram_bdev *)bdev->ctxt)->memory : NULL;
}
