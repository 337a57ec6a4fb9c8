#include "bdev/fairshare/probe.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "bdev/fairshare/service.h"
#include "spdk/env.h"
#include "spdk/thread.h"
#include "util/util.h"

#define DEPTH_MAX 32
/* A device on which a small read takes this long would make the start wait for a large one. */
#define SLOW_READ_NS (5.0 * BB_NS_PER_MS)

static const struct {
	uint64_t bytes;
	uint64_t length_ns;
} phases[] = {{4 * BB_KIB, 10 * BB_NS_PER_MS}, {128 * BB_KIB, 30 * BB_NS_PER_MS}};

struct probe {
	struct spdk_bdev_desc *desc;
	struct spdk_io_channel *channel;
	void *buffer; /* every read goes there, since nobody looks */
	fairshare_probe_done_fn done;
	void *context;

	unsigned phase;
	uint64_t start_ns;
	uint64_t sent;
	uint64_t completed;
	bool failed;
	double read_ns[BB_COUNT_OF(phases)];
};

static void on_read(struct spdk_bdev_io *io, bool success, void *context);

static void
release(struct probe *probe)
{
	if (probe->channel != NULL) {
		spdk_put_io_channel(probe->channel);
	}
	spdk_dma_free(probe->buffer);
	free(probe);
}

/* Writes are taken to cost what reads do, until the calibration has seen some. */
static void
finish(struct probe *probe)
{
	double small = (double)phases[0].bytes;
	double large = (double)phases[1].bytes;
	double large_ns = probe->read_ns[1] > 0 ? probe->read_ns[1] : probe->read_ns[0] * large / small;
	double op_ns =
		fmin(fmax((probe->read_ns[0] * large - large_ns * small) / (large - small), 0), large_ns);
	double byte_ns = (large_ns - op_ns) / large;
	const double cost_ns[FAIRSHARE_COSTS] = {op_ns, op_ns, probe->read_ns[0], byte_ns, byte_ns};

	probe->done(probe->context, probe->failed ? NULL : cost_ns);
	release(probe);
}

static void
send_read(struct probe *probe)
{
	struct spdk_bdev *bdev = spdk_bdev_desc_get_bdev(probe->desc);
	uint64_t bytes = phases[probe->phase].bytes;
	uint64_t places = spdk_bdev_get_num_blocks(bdev) * spdk_bdev_get_block_size(bdev) / bytes;

	probe->failed |=
		places == 0 || spdk_bdev_read(probe->desc, probe->channel, probe->buffer,
					      probe->sent % places * bytes, bytes, on_read, probe) != 0;
	probe->sent += !probe->failed;
}

static void
begin_phase(void *context)
{
	struct probe *probe = context;

	probe->start_ns = fairshare_service_now_ns();
	probe->sent = probe->completed = 0;
	send_read(probe);
	if (probe->failed) {
		finish(probe);
	}
}

/* The depth grows by one with each completion, so that a slow device is never left with a long queue. */
static void
on_read(struct spdk_bdev_io *io, bool success, void *context)
{
	struct probe *probe = context;
	uint64_t elapsed_ns = fairshare_service_now_ns() - probe->start_ns;

	spdk_bdev_free_io(io);
	probe->failed |= !success;
	probe->completed++;
	while (!probe->failed && elapsed_ns < phases[probe->phase].length_ns &&
	       probe->sent - probe->completed < bb_min(probe->completed + 1, DEPTH_MAX)) {
		send_read(probe);
	}
	if (probe->sent > probe->completed) {
		return;
	}
	probe->read_ns[probe->phase++] = (double)elapsed_ns / (double)probe->completed;
	if (probe->failed || probe->phase == BB_COUNT_OF(phases) || probe->read_ns[0] > SLOW_READ_NS) {
		finish(probe);
	} else {
		begin_phase(probe);
	}
}

int
fairshare_probe(struct spdk_bdev_desc *desc, fairshare_probe_done_fn done, void *context)
{
	struct probe *probe = malloc(sizeof(*probe));

	if (probe == NULL) {
		return -ENOMEM;
	}
	*probe = (struct probe){
		.desc = desc,
		.channel = spdk_bdev_get_io_channel(desc),
		.buffer = spdk_dma_malloc(phases[1].bytes, 4 * BB_KIB, NULL),
		.done = done,
		.context = context,
	};
	if (probe->channel == NULL || probe->buffer == NULL ||
	    spdk_thread_send_msg(spdk_get_thread(), begin_phase, probe) != 0) {
		release(probe);
		return -ENOMEM;
	}
	return 0;
}
