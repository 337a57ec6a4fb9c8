/* Copies stripes from one object to others, as an ordinary client of both. */
#include "repair/drain/drain.h"

#define STEP_BYTES (4 * BB_MIB)

static struct bbio_file
file_of(const struct bb_stripe *stripe)
{
	return (struct bbio_file){.ino = stripe->file.ino,
				  .handle = stripe->file.handle,
				  .ticket = stripe->file.ticket,
				  .shard = stripe->shard};
}

/* What is not found lies at the end of the copy. */
static int
seek(struct janitor *janitor, const struct copy *copy, int whence, uint64_t *found)
{
	struct bbio_raw raw = {.request = {.op = BB_OP_SEEK,
					   .flags = BB_FLAG_STRIPE,
					   .file = copy->from.file,
					   .offset = copy->offset,
					   .arg.flags = whence}};
	int rc = janitor_call(janitor, copy->from.shard, &raw);

	*found = rc == 0 ? bb_min(raw.reply.value, copy->end) : copy->end;
	return rc == -ENXIO ? 0 : rc;
}

/* A short read means that the file has been truncated, which the porter will see. */
static int
copy_range(struct janitor *janitor, struct copy *copy, const struct bb_stripe *to, uint64_t end)
{
	static char *buffer;
	const struct bbio_file source = file_of(&copy->from), destination = file_of(to);
	struct bbio *client = janitor_client(janitor);

	buffer = buffer != NULL ? buffer : malloc(STEP_BYTES);
	if (buffer == NULL || client == NULL) {
		return -ENOMEM;
	}
	for (uint64_t size; copy->offset < end; copy->offset += size) {
		size = bb_min(end - copy->offset, STEP_BYTES);

		ssize_t got = bbio_pread(client, &source, buffer, size, (off_t)copy->offset);
		ssize_t put =
			got > 0 ? bbio_pwrite(client, &destination, buffer, got, (off_t)copy->offset) : got;

		if (put != (ssize_t)size) {
			return put < 0 ? (int)put : got != (ssize_t)size ? -EIO : -ENOSPC;
		}
		copy->copied_bytes += size;
	}
	return 0;
}

int
copy_stripes(struct janitor *janitor, struct copy *copy, uint64_t deadline_ns)
{
	uint64_t first = copy->offset, data_end = 0;
	int rc = 0;

	while (rc == 0 && copy->offset < copy->end) {
		if (copy->offset % copy->stripe_bytes == 0 && copy->offset > first &&
		    janitor_now_ns() > deadline_ns) {
			break;
		}
		if (copy->offset >= data_end) {
			uint64_t data = 0;

			rc = seek(janitor, copy, SEEK_DATA, &data);
			copy->offset = rc == 0 ? data : copy->offset;
			rc = rc != 0 || data == copy->end ? rc : seek(janitor, copy, SEEK_HOLE, &data_end);
			continue;
		}
		uint64_t stripe = (copy->offset - copy->pattern_start) / copy->stripe_bytes;
		uint64_t stripe_end = copy->pattern_start + (stripe + 1) * copy->stripe_bytes;
		const struct bb_stripe *to = &copy->to[stripe % copy->width];

		if (to->shard != 0) {
			rc = janitor_pause(0) ?: copy_range(janitor, copy, to, bb_min(stripe_end, data_end));
		} else {
			copy->offset = stripe_end;
		}
	}
	return rc;
}
