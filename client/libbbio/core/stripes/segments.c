/* Asking a file's home where its data is, and remembering the answers. */
#include "core/request/outage.h"
#include "core/stripes/stripes.h"

bool
segments_are_prescribed(const struct bbio *client)
{
	const struct bbio_options *options = &client->options;

	return options->stripe_count != 0 || options->stripe_bytes != 0 || options->targets[0] != '\0';
}

void
segment_ask(struct bbio *client, const struct bbio_file *file, uint64_t offset, uint32_t flags,
	    struct call *call, struct bb_placement *placement, struct bb_segment *segment)
{
	char *targets = flags != 0 ? client->options.targets : "";

	*placement = (struct bb_placement){client->options.stripe_count, client->options.stripe_bytes};
	*call = (struct call){
		.request = {.op = BB_OP_PLACE, .file = wire_file(file), .offset = offset, .arg.flags = flags},
		.parts = {{placement, sizeof(*placement)}, {targets, strlen(targets) + 1}},
		.part_count = 2,
		.shards = {file->shard},
		.result = {segment, sizeof(*segment)},
	};
}

void
segments_report_bad_targets(struct bbio *client)
{
	struct bb_error why;

	bb_error_set(&why, "BBIO_TARGETS: \"%s\" is not a list of targets of this cluster that take data",
		     client->options.targets);
	client->speaker = &client->first;
	outage_complain(&client->first, 0, &why);
	if (bbio_hooks->tell != NULL) {
		bbio_hooks->tell(why.text);
	}
}

int
segment_check(struct bbio *client, const struct call *call, int status)
{
	if ((status == -EINVAL || status == -ENODEV) && call->parts[1].iov_len > 1) {
		segments_report_bad_targets(client);
	}
	return status == 0 && !bb_segment_is_valid(call->result.iov_base, &call->request, &call->reply)
		       ? -EIO
		       : status;
}

/* ---- The cache ---- */

static bool
is_of(const struct segment_key *key, const struct bbio_file *file)
{
	return key->ino == file->ino && key->handle == file->handle;
}

const struct bb_segment *
segments_find(struct segments *segments, const struct bbio_file *file, uint64_t offset, uint64_t *file_size)
{
	for (unsigned i = 0; segments != NULL && i < segments->count; i++) {
		unsigned index =
			segments->latest + i - (segments->latest + i < segments->count ? 0 : segments->count);
		const struct segment_key *key = &segments->keys[index];

		if (is_of(key, file) && offset >= key->start && offset < key->end) {
			segments->latest = index;
			*file_size = key->file_size;
			return &segments->each[index];
		}
	}
	return NULL;
}

/* Drops what the new segment outdates. Returns a slot for it. */
static unsigned
make_room(struct segments *segments, const struct bbio_file *file, const struct bb_segment *segment)
{
	unsigned slot = SEGMENTS_MAX;

	for (unsigned i = 0; i < segments->count; i++) {
		struct segment_key *key = &segments->keys[i];

		if (is_of(key, file) &&
		    (segments->each[i].generation != segment->generation || key->start == segment->start)) {
			key->ino = 0;
		}
		slot = key->ino == 0 && slot == SEGMENTS_MAX ? i : slot;
	}
	if (slot < SEGMENTS_MAX) {
		return slot;
	}
	return segments->count < SEGMENTS_MAX ? segments->count++ : segments->next_victim++ % SEGMENTS_MAX;
}

/* A hole is not kept: it can be filled within a generation. */
void
segments_add(struct segments *segments, const struct bbio_file *file, const struct bb_segment *segment,
	     uint64_t file_size)
{
	if (segments == NULL || (segment->flags & BB_SEGMENT_ONCE) ||
	    (segment->width == 0 && !(segment->flags & BB_SEGMENT_HEAD))) {
		return;
	}
	segments->latest = make_room(segments, file, segment);
	segments->keys[segments->latest] =
		(struct segment_key){file->ino, file->handle, segment->start, segment->end, file_size};
	memcpy(&segments->each[segments->latest], segment,
	       offsetof(struct bb_segment, pattern) + segment->width * sizeof(segment->pattern[0]));
}

void
segments_note_size(struct segments *segments, const struct bbio_file *file, uint64_t generation,
		   uint64_t size)
{
	for (unsigned i = 0; segments != NULL && i < segments->count; i++) {
		if (is_of(&segments->keys[i], file) && segments->each[i].generation == generation) {
			segments->keys[i].file_size = size;
		}
	}
}

void
segments_forget(struct segments *segments, const struct bbio_file *file)
{
	for (unsigned i = 0; segments != NULL && i < segments->count; i++) {
		segments->keys[i].ino = is_of(&segments->keys[i], file) ? 0 : segments->keys[i].ino;
	}
}
