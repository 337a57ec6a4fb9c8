/*
 * The envoy's connections. A link is TCP to another target's control port, and a beam is over the fabric.
 * Both carry frames, take any amount without blocking, and never call back from inside a call of the owner's.
 * doc/cluster.md lists the frames.
 */
#pragma once

#include <poll.h>

#include "spdk/queue.h"

#include "cluster/cluster.h"
#include "fabric/fabric.h"
#include "proto/proto.h"

enum frame_type {
	FRAME_NONCE = 1,
	FRAME_PROOF,
	FRAME_REFUSAL,
	FRAME_INTRO,
	FRAME_ENTRIES,
	FRAME_FOLLOW,
	FRAME_WELCOME,
	FRAME_BYE,
	FRAME_BEAT,
	FRAME_ROLL,
	FRAME_COUNTS,
	FRAME_PARTS,
	FRAME_CALL,
	FRAME_PUSH,
	FRAME_ANSWER,
};

/* ---- stream.c ---- */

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

struct frame {
	enum frame_type type;
	void *payload; /* aligned, and followed by a NUL */
	size_t size;
	size_t span; /* to consume */
};

/* 1 if a whole frame is first, 0 if not yet, or -EPROTO. */
int stream_peek_frame(struct stream *stream, size_t most_bytes, struct frame *frame);

/* ---- link.c ---- */

struct link;

struct link_calls {
	void (*opened)(struct link *link); /* only for one that was dialled */
	void (*received)(struct link *link, const struct frame *frame);
	/* The last call. `refused` means that the other end is there, but has not the key or the name. */
	void (*closed)(struct link *link, const char *why, bool refused);
};

struct link {
	const struct link_calls *calls;
	void *owner;
	uint64_t deadline_ns; /* at which it closes, unless the owner moves it */
	uint64_t serial;
	bool dialled;

	/* The rest is link.c's. */
	int fd;
	enum {
		LINK_AWAITS_NONCE,
		LINK_AWAITS_PROOF,
		LINK_OPEN,
		LINK_RAW,
		LINK_CLOSED,
	} state;
	bool lingering;
	bool watches_output;
	bool refused;
	uint32_t shard;
	uint64_t nonces[2];
	struct stream in;
	struct stream out;
	char why[160];
	LIST_ENTRY(link) entry;
	TAILQ_ENTRY(link) stranger_entry;
};

int links_start(void);

/* Readable when there is something for links_poll(). */
int links_wait_fd(void);
void links_poll(void);

/* Closes those that are overdue. */
void links_tick(void);

/* Makes the last calls of those that have closed. */
void links_reap(void);
void links_close_all(void);

struct link *link_dial(const struct cluster_member *member, const struct link_calls *calls, void *owner,
		       uint64_t timeout_ns);
void link_accept(int fd, uint64_t nonce, const struct link_calls *calls);

/* To a UNIX socket that takes `request`, and answers with one line, which comes as a frame. */
struct link *link_ask(const char *path, const char *request, const struct link_calls *calls, void *owner,
		      uint64_t timeout_ns);

/* NULL if it has closed. */
struct link *link_find(uint64_t serial);

void link_send(struct link *link, enum frame_type type, const void *payload, size_t size);
void link_close(struct link *link, const char *why);

/* Closes it when all has been sent. */
void link_linger(struct link *link);

/* The address at which the other end reached this one. */
union bb_address link_local_address(const struct link *link);

/* ---- beam.c ---- */

struct beam;

typedef void (*beam_fn)(void *owner, const struct frame *frame);

/* These set `*slot`, unless they fail. It is cleared when the beam closes. */
void beam_connect(struct beam **slot, const struct fabric_address *address, const struct bb_connect *greeting,
		  beam_fn received, void *owner);
void beam_accept(struct beam **slot, struct fabric_knock *knock, beam_fn received, void *owner);
void beam_close(struct beam *beam);

/* False if it is NULL, not yet connected, or still has an earlier frame. */
bool beam_send(struct beam *beam, enum frame_type type, const void *payload, size_t size);

#define BEAM_WAIT_FDS 2

/* Does what there is to do, and says what to wait for. Returns the longest that the wait may be. */
uint64_t beams_poll(struct pollfd fds[BEAM_WAIT_FDS]);
