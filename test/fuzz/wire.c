/* The input is what a client sends. Whatever the decoder accepts must lie within its record, and its limits.
 */
#include "fuzz.h"
#include "proto/proto.h"

static void
decode(const struct bb_request *framed)
{
	/* An allocation of the exact size, so that reading one byte too many is seen. */
	struct bb_request *request = malloc(framed->length);
	const char *end = (const char *)request + framed->length;
	struct bb_payload parts;

	memcpy(request, framed, framed->length);
	if (bb_request_decode(request, request + 1, &parts) == 0) {
		bool writes = request->op == BB_OP_WRITE || request->op == BB_OP_APPEND;

		assert(request->op > 0 && request->op < BB_OP_END);
		assert(strlen(parts.strings[0]) < BB_PATH_MAX && strlen(parts.strings[1]) < BB_PATH_MAX);
		assert(parts.data >= parts.arguments && (const char *)parts.data + parts.data_bytes == end);
		if (writes && !(request->flags & BB_FLAG_RMA)) {
			assert(request->size <= BB_INLINE_WRITE_MAX);
			bb_checksum(parts.data, request->offset, request->size, NULL);
			assert(request->size == parts.data_bytes);
		}
	}
	free(request);
}

int
LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
	size_t at = 0;
	int span;

	while ((span = bb_record_frame(input + at, size - at, sizeof(struct bb_request), BB_REQUEST_MAX)) >
	       0) {
		assert((size_t)span <= size - at && span % BB_RECORD_ALIGN == 0);
		decode((const struct bb_request *)(input + at));
		at += (size_t)span;
	}
	return 0;
}
