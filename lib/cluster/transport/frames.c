#include "cluster/transport/frames.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "proto/proto.h"
#include "util/util.h"

#define STREAM_BYTES_MAX (256 * BB_MIB)
#define KEPT_BYTES (64 * BB_KIB)

struct header {
	uint32_t size; /* of the payload, which is followed by from 1 to 8 zeros */
	uint32_t type;
};

static size_t
span_of(size_t size)
{
	return sizeof(struct header) + bb_record_span(size + 1);
}

char *
stream_reserve(struct stream *stream, size_t size)
{
	if (stream->end + size > stream->room && stream->start > 0) {
		memmove(stream->bytes, stream->bytes + stream->start, stream->end - stream->start);
		stream->end -= stream->start;
		stream->start = 0;
	}
	if (stream->end + size > stream->room) {
		size_t room = bb_max(2 * stream->room, stream->end + size);
		char *grown = stream->end + size <= STREAM_BYTES_MAX ? realloc(stream->bytes, room) : NULL;

		if (grown == NULL) {
			return NULL;
		}
		stream->bytes = grown;
		stream->room = room;
	}
	return stream->bytes + stream->end;
}

bool
stream_append(struct stream *stream, const void *bytes, size_t size)
{
	char *end = stream_reserve(stream, size);

	if (end != NULL) {
		memcpy(end, bytes, size);
		stream->end += size;
	}
	return end != NULL;
}

bool
stream_append_frame(struct stream *stream, enum frame_type type, const void *payload, size_t size)
{
	static const char zeros[BB_RECORD_ALIGN];
	const struct header header = {(uint32_t)size, type};

	return stream_reserve(stream, span_of(size)) != NULL &&
	       stream_append(stream, &header, sizeof(header)) &&
	       (size == 0 || stream_append(stream, payload, size)) &&
	       stream_append(stream, zeros, span_of(size) - sizeof(header) - size);
}

void
stream_consume(struct stream *stream, size_t size)
{
	stream->start += size;
	if (stream->start == stream->end) {
		stream->start = stream->end = 0;
	}
	if (stream->end == 0 && stream->room > KEPT_BYTES) {
		free(stream->bytes);
		*stream = (struct stream){0};
	}
}

int
stream_peek_frame(struct stream *stream, size_t most_bytes, struct frame *frame)
{
	if (stream->end - stream->start < sizeof(struct header)) {
		return 0;
	}
	struct header *header = (struct header *)(stream->bytes + stream->start);

	if (header->size > most_bytes) {
		return -EPROTO;
	}
	if (stream->end - stream->start < span_of(header->size)) {
		return 0;
	}
	*frame = (struct frame){header->type, header + 1, header->size, span_of(header->size)};
	((char *)frame->payload)[frame->size] = '\0';
	return 1;
}
