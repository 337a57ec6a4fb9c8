/* Finding data and holes in a striped file, segment by segment. */
#include "core/calls/compose.h"
#include "core/stripes/stripes.h"

#define NOWHERE UINT64_MAX

struct search {
	struct bbio *client;
	const struct bbio_file *file;
	int whence;
	int error;
	struct bb_zone segment;
	uint64_t file_size;
	uint64_t found;
};

/* In a stripe's object, or with none in the file's head. Beyond its end there is only a hole. */
static uint64_t
seek_in(struct search *search, const struct bb_stripe *stripe, uint64_t offset)
{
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

	if (rc == -ENXIO) {
		return search->whence == SEEK_HOLE ? offset : NOWHERE;
	}
	search->error = search->error ?: rc;
	return rc == 0 ? call.reply.value : NOWHERE;
}

static uint64_t
find_data(struct search *search, uint64_t offset)
{
	const struct bb_zone *segment = &search->segment;
	uint64_t found = NOWHERE;
	uint64_t end = offset;

	/* In the order of the stripes, since what is found in one comes before all that follow it. */
	for (unsigned i = 0; i < segment->width && end < bb_min(found, segment->end) && search->error == 0;
	     i++) {
		found = bb_min(found, seek_in(search, segment_stripe(segment, end, &end), offset));
	}
	return found;
}

static uint64_t
find_hole(struct search *search, uint64_t offset, uint64_t file_size)
{
	for (uint64_t end; offset < bb_min(search->segment.end, file_size) && search->error == 0;
	     offset = end) {
		uint64_t found = seek_in(search, segment_stripe(&search->segment, offset, &end), offset);

		if (found < end) {
			return found;
		}
	}
	return NOWHERE;
}

static uint64_t
find_in_segment(struct search *search, uint64_t offset, uint64_t file_size)
{
	if (search->segment.flags & BB_ZONE_HEAD) {
		return seek_in(search, NULL, offset);
	}
	if (search->segment.width == 0) {
		return search->whence == SEEK_HOLE ? offset : NOWHERE;
	}
	return search->whence == SEEK_HOLE ? find_hole(search, offset, file_size) : find_data(search, offset);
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
	search->error = 0;
	if (rc != 0 || offset >= search->file_size) {
		return rc;
	}
	search->found = find_in_segment(search, offset, search->file_size);
	call = (struct call){.request = {.op = BB_OP_SETTLE,
					 .file = wire_file(search->file),
					 .size = search->segment.generation},
			     .shards = {search->file->shard}};
	return route_call(search->client, &call) ?: search->error;
}

static int
look_patiently(struct search *search, uint64_t offset)
{
	struct restarts restarts = {0};
	int rc;

	while ((rc = look(search, offset)) == -BB_EELSEWHERE &&
	       restarts_allow(&restarts, search->client, search->segment.generation)) {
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
	/* Looking for a hole takes a question for each stripe, which a file with all its blocks is spared. */
	if (whence == SEEK_HOLE && bbio_stat(client, BBIO_FILE(file), &st) == 0 && offset < st.st_size &&
	    st.st_blocks * 512 >= st.st_size) {
		return st.st_size;
	}
	return walk(&search, (uint64_t)offset);
}
