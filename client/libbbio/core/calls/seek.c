/* Finding data and holes in a striped file, segment by segment. */
#include "core/calls/compose.h"
#include "core/stripes/stripes.h"

#define NOWHERE UINT64_MAX

struct search {
	struct bbio *client;
	const struct bbio_file *file;
	int whence;
	struct bb_segment segment;
	uint64_t file_size;
	uint64_t found;
};

static int64_t
seek_in(void *context, const struct bb_stripe *stripe, uint64_t offset)
{
	const struct search *search = context;
	struct call call = {
		.request = {.op = BB_OP_SEEK,
			    .flags = stripe != NULL ? BB_FLAG_STRIPE : 0,
			    .file = stripe != NULL ? stripe->file : wire_file(search->file),
			    .offset = offset,
			    .size = stripe == NULL,
			    .arg.flags = (uint32_t)search->whence},
		.shards = {search->file->shard},
	};
	int rc = stripe != NULL ? send_call(search->client, stripe->shard, &call)
				: route_call(search->client, &call);

	return call_value_or(&call, rc);
}

/*
 * In the segment that has `offset`, which it leaves in `search`. -BB_EELSEWHERE if the layout changed
 * meanwhile.
 */
static int
look(struct search *search, uint64_t offset)
{
	struct bb_placement placement;
	struct call call;

	segment_ask(search->client, search->file, offset, 0, &call, &placement, &search->segment);

	int rc = segment_check(search->client, &call, route_call(search->client, &call));

	search->file_size = call.reply.value;
	search->found = NOWHERE;
	if (rc != 0 || offset >= search->file_size) {
		return rc;
	}
	int64_t found =
		bb_segment_seek(&search->segment, search->file_size, offset, search->whence, seek_in, search);

	search->found = (uint64_t)found;
	call = (struct call){.request = {.op = BB_OP_SETTLE,
					 .file = wire_file(search->file),
					 .size = search->segment.generation},
			     .shards = {search->file->shard}};
	rc = route_call(search->client, &call);
	return rc == 0 && found < 0 ? (int)found : rc;
}

static int
look_patiently(struct search *search, uint64_t offset)
{
	struct bb_restarts restarts = {0};
	int rc;

	while ((rc = look(search, offset)) == -BB_EELSEWHERE &&
	       bb_restarts_allow(&restarts, search->segment.generation, sys_now_ns(),
				 search->client->options.timeout_ns)) {
	}
	return rc == -BB_EELSEWHERE || rc == -BB_EREFERRED ? -EIO : rc;
}

static off_t
walk(struct search *search, uint64_t start)
{
	for (uint64_t offset = start;; offset = search->segment.end) {
		int rc = look_patiently(search, offset);

		if (rc != 0 || start >= search->file_size) {
			return rc ?: -ENXIO;
		}
		if (search->found < bb_min(search->segment.end, search->file_size)) {
			return (off_t)search->found;
		}
		if (search->segment.end >= search->file_size) {
			return search->whence == SEEK_HOLE ? (off_t)search->file_size : -ENXIO;
		}
	}
}

off_t
stripes_seek(struct bbio *client, const struct bbio_file *file, off_t offset, int whence)
{
	struct search search = {.client = client, .file = file, .whence = whence};
	struct stat st;

	if (whence != SEEK_DATA && whence != SEEK_HOLE) {
		return -EINVAL;
	}
	/*
	 * Looking for a hole takes a question for each stripe, which a file with all its blocks is spared.
	 */
	if (whence == SEEK_HOLE && bbio_stat(client, BBIO_FILE(file), &st) == 0 && offset < st.st_size &&
	    st.st_blocks * 512 >= st.st_size) {
		return st.st_size;
	}
	return walk(&search, (uint64_t)offset);
}
