/*
 * The first record on a control socket, and its refusal. Whoever accepts the socket reads it, because telling
 * who a client is can block. Any thread.
 */
#pragma once

#include "rpc/server.h"

#define GREETING_BYTES_MAX \
	(sizeof(struct bb_request) + sizeof(struct bb_hello) + BB_GROUPS_MAX * sizeof(uint32_t))

static inline bool
hello_is_operator(const struct bb_hello *hello)
{
	return (hello->flags & BB_HELLO_PEER) && (hello->flags & BB_HELLO_OPERATOR);
}

/* What a session is opened from. */
struct greeting {
	struct task task;
	struct server *server;
	uint32_t tag;
	struct bb_hello hello;
	uint64_t peer_answer; /* with BB_HELLO_PEER: the session's secret, which proves this target */
	char user[FAIRSHARE_NAME_MAX + 1];
	char group[FAIRSHARE_NAME_MAX + 1];
	uint32_t group_count;
	uint32_t groups[BB_GROUPS_MAX];

	/* The acceptor sets these. */
	int fd;
	bool is_local;		  /* `fd` is a Unix socket */
	union bb_address reached; /* the address at which the client found this node */
};

/*
 * Checks a whole HELLO, and a peer's proof. The user and the groups are as the client states them, with
 * numbers for names, for the caller to correct. Returns 0 or a refusal.
 */
int greeting_read(struct server *server, const struct bb_request *record, struct greeting *greeting,
		  struct bb_payload *payload, struct bb_error *why);

/* Whether a whole HELLO claims to open an operator's session. greeting_read() checks its proof. */
static inline bool
greeting_is_operator(const struct bb_request *record)
{
	const struct bb_hello *hello = (const void *)(record + 1);

	return record->length >= sizeof(*record) + sizeof(*hello) && hello_is_operator(hello);
}

struct refusal {
	struct bb_reply reply;
	char text[sizeof(struct bb_error)];
};

/*
 * Returns how many bytes of it to send before the socket is closed. `value` is as the status says in proto.h.
 */
size_t refusal_encode(struct refusal *refusal, uint32_t tag, int status, uint64_t value, const char *why);
