/*
 * What the parts of peer.h share: a caller, and one try of a call.
 *
 *     caller.c     a call's credit, and which way it takes
 *     exchange.c   its request and its reply
 *     local.c      the way to this target
 *     remote.c     the way to another, on the peer thread
 */
#pragma once

#include "rpc/greeting.h"
#include "rpc/peer.h"

/*
 * A caller's calls to all targets together stay within the credit of one connection. The tags above are for
 * the sessions' own requests.
 */
#define PEER_TAGS (BB_CREDIT_REQUESTS - 64)

struct peer_caller {
	/* ---- Any thread ---- */
	struct server *server;
	_Atomic bool is_cancelled;
	struct bb_hello hello;
	uint32_t group_count;
	bool holds_files;

	/* ---- The store's reactor ---- */
	uint64_t next_id;
	uint64_t busy_tags[PEER_TAGS / 64];
	size_t payload_bytes;	  /* in flight */
	struct condition changed; /* credit has come back, or it has been cancelled */
	struct local *local;	  /* its session with this target, or NULL */
	bool lacks_fabric;	  /* this node cannot use a callee's provider */
	bool has_names;
	struct peer_names {
		char user[FAIRSHARE_NAME_MAX + 1];
		char group[FAIRSHARE_NAME_MAX + 1];
	} names;
	struct task cancellation; /* these two go to the peer thread */
	struct task destruction;

	uint32_t groups[];
};

/* It lies on the calling fiber's stack, and belongs to its way until it has ended. */
struct exchange {
	struct peer_caller *caller;
	struct peer_call *call;
	uint32_t tag;
	uint32_t shard;
	union bb_address address;
	uint64_t patience_ns;
	struct completion done;

	struct task task;
	TAILQ_ENTRY(exchange) link;
	struct fabric_region *region;
};

TAILQ_HEAD(exchange_list, exchange);

/* ---- exchange.c ---- */

/* The file data of a READ or a WRITE, if that is too large to go inside a message. Otherwise it is empty. */
struct iovec peer_call_rma(const struct peer_call *call);

size_t peer_call_payload_bytes(const struct peer_call *call);

/* Writes the request, and returns its span. `rma` is how the callee names the data of peer_call_rma(). */
size_t exchange_encode(const struct exchange *exchange, struct fabric_remote rma, struct bb_request *record);

/* Takes the exchange with this tag out of the list. NULL if there is none. */
struct exchange *exchanges_take(struct exchange_list *list, uint32_t tag);

/* These two end it. `cause` is an errno. */
void exchange_answer(struct exchange *exchange, const struct bb_reply *reply);
void exchange_fail(struct exchange *exchange, int cause, const char *why);

/* ---- local.c, on the store's reactor ---- */

/* After the caller's names are known. */
void local_send(struct exchange *exchange);
void local_close(struct peer_caller *caller);

/* ---- remote.c, on the peer thread ---- */

/* An exchange's task runs this. */
void remote_send(struct task *task);

/* Ends the sessions of one caller, or for NULL of all. */
void remote_close(struct server *server, const struct peer_caller *caller);
