/*
 * The frames that members send each other, and the queue of bytes in which they wait. doc/cluster.md lists
 * them.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum frame_type {
	FRAME_NONCE = 1,
	FRAME_PROOF,
	FRAME_REFUSAL,
	FRAME_INTRO,
	FRAME_ENTRIES,
	FRAME_FOLLOW,
	FRAME_WELCOME,
	FRAME_BYE,
	FRAME_HEARTBEAT,
	FRAME_VIEW,
	FRAME_COUNTS,
	FRAME_PARTS,
};

struct frame {
	enum frame_type type;
	void *payload; /* aligned, and followed by a NUL */
	size_t size;
	size_t span; /* to consume */
};

/* Starts zeroed. Its owner frees `bytes`. It is empty if `end` is 0. */
struct stream {
	char *bytes;
	size_t start;
	size_t end;
	size_t room;
};

/* Room for `size` more bytes at the end, or NULL if it would hold too much. */
char *stream_reserve(struct stream *stream, size_t size);
bool stream_append(struct stream *stream, const void *bytes, size_t size);
bool stream_append_frame(struct stream *stream, enum frame_type type, const void *payload, size_t size);
void stream_consume(struct stream *stream, size_t size);

/* 1 if a whole frame is first, 0 if not yet, or -EPROTO. */
int stream_peek_frame(struct stream *stream, size_t most_bytes, struct frame *frame);
