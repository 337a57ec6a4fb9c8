#include "bdev/ram/bdev_ram.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "spdk/bdev_module.h"
#include "spdk/thread.h"
#include "spdk/util.h"

#include "util/units.h"
#include "util/util.h"

#define BLOCK_BYTES 4096
#define STREAM_BYTES (32 * BB_KIB)

struct ram_bdev {
	struct spdk_bdev bdev;
	char *memory;
	uint64_t size_bytes;
};

static int
init_module(void)
{
	return 0;
}

static struct spdk_bdev_module ram_module = {.name = "bb_ram", .module_init = init_module};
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

static struct spdk_io_channel *
get_channel(void *context)
{
	return spdk_get_io_channel(context);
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

static void
free_ram(void *context)
{
	struct ram_bdev *ram = context;

	munmap(ram->memory, ram->size_bytes);
	free(ram->bdev.name);
	free(ram);
}

static int
destruct(void *context)
{
	spdk_io_device_unregister(context, free_ram);
	return 0;
}

static const struct spdk_bdev_fn_table functions = {
	.destruct = destruct,
	.submit_request = submit,
	.io_type_supported = supports,
	.get_io_channel = get_channel,
};

int
bdev_ram_create(const char *name, uint64_t size_bytes, struct bb_error *error)
{
	struct ram_bdev *ram = calloc(1, sizeof(*ram));
	char *memory = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (ram == NULL || memory == MAP_FAILED) {
		free(ram);
		munmap(memory, size_bytes);
		return bb_fail(error, -ENOMEM, "cannot map %s for a RAM device; ask for less",
			       bb_format_size(size_bytes).text);
	}
	madvise(memory, size_bytes, MADV_HUGEPAGE);
	madvise(memory, size_bytes, MADV_DONTDUMP);
	for (uint64_t at = 0; at < size_bytes; at += BLOCK_BYTES) {
		((volatile char *)memory)[at] = 0;
	}
	ram->memory = memory;
	ram->size_bytes = size_bytes;
	ram->bdev.name = strdup(name);
	ram->bdev.product_name = "bbtarget RAM";
	ram->bdev.blocklen = BLOCK_BYTES;
	ram->bdev.blockcnt = size_bytes / BLOCK_BYTES;
	ram->bdev.ctxt = ram;
	ram->bdev.fn_table = &functions;
	ram->bdev.module = &ram_module;
	spdk_io_device_register(ram, create_channel, destroy_channel, 0, name);

	int rc = spdk_bdev_register(&ram->bdev);

	if (rc != 0) {
		destruct(ram);
		return bb_fail(error, rc, "cannot register the bdev %s: %s", name, strerror(-rc));
	}
	return 0;
}
