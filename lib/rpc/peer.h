/*
 * Calls from this target to a target of its cluster, which may be itself: the one way in which targets, and
 * the services inside one, ask each other for anything. The callee sees a request in a peer's session, and
 * schedules it like any other. On the store's reactor.
 *
 * A call to this target goes straight into its own queues. The rest go by way of a thread, because opening a
 * fabric domain blocks: large reads and writes over the fabric, and all else on the session's control socket.
 */
#pragma once

#include <sys/uio.h>

#include "env/fiber.h"
#include "proto/proto.h"

struct server;

/*
 * Whom a caller's requests are checked against, and which job they count to. It is believed without MUNGE.
 */
struct peer_identity {
	uint32_t uid;
	uint32_t gid;
	uint32_t group_count;
	const uint32_t *groups;
	const char *job_id;  /* NULL: the user's own job */
	const char *account; /* may be NULL */
	uint32_t job_size;   /* 0 if not stated */
	bool holds_files;    /* its sessions stay open while they are idle */
	bool is_operator;    /* in place of all those: see session_is_operator() */
};

/*
 * One identity's sessions. Each is opened at its first call, and closed once it has been idle for a while
 * unless the identity `holds_files`: a file that a session opens is held only as long as the session lasts.
 * Any number of fibers may use it at once.
 */
struct peer_caller;

/* `who` is copied. NULL if memory is short. */
struct peer_caller *peer_caller_create(struct server *server, const struct peer_identity *who);

/* The calls that are under way end soon with -ESHUTDOWN, as do all later ones. Harmless for NULL. */
void peer_caller_cancel(struct peer_caller *caller);

/* When no call is under way. Harmless for NULL. */
void peer_caller_destroy(struct peer_caller *caller);

/* On a fiber: sleeps. Returns -ESHUTDOWN as soon as the caller is cancelled. */
int peer_caller_pause(struct peer_caller *caller, uint64_t duration_ns);

/* On a fiber, as the target stops. All calls give -ESHUTDOWN from then on. */
void peers_stop(struct server *server);

/* The most that one READ or WRITE may move. */
#define PEER_TRANSFER_MAX (512 * 1024)

struct peer_call {
	/*
	 * All but its length, tag and checksum, and the size of a READ or a WRITE. The first try fills in a
	 * request id of 0, and marks any try that finds one as resent. So use a fresh call for each new
	 * request.
	 */
	struct bb_request request;
	struct iovec arguments;
	const char *strings[2]; /* NULL for those that the operation does not have */
	struct iovec data;	/* also a WRITE's */
	struct iovec result;	/* receives the reply's payload, whatever its status, or a READ's data */
	struct bb_reply reply;	/* all zero if none came. For a READ, `value` is the bytes that did */
	/*
	 * With -ENOTCONN: an errno, which is EACCES if the target has refused the session for good, and a
	 * line.
	 */
	int cause;
	struct bb_error why;
};

/*
 * On a fiber: one try. It returns the reply's status, or else -ENOTCONN if the target could not be reached,
 * was lost, or gave no sign of life for `patience_ns`; the request may then have taken effect. A request that
 * only waits its turn never times out. Most code wants cluster_call(), which knows the addresses and tries
 * again.
 *
 * For an operator, `patience_ns` counts only until the target's process has been reached. The call then waits
 * until it is answered or cancelled, since a method such as the making of a large bdev blocks the reactor.
 */
int peer_call(struct peer_caller *caller, uint32_t shard, const union bb_address *address,
	      uint64_t patience_ns, struct peer_call *call);
