/*
 * A link is a TCP connection to another member's control port, on which both ends have proved the cluster's
 * key. It takes any amount without blocking, and never calls back from inside a call of its owner's. On the
 * membership thread.
 */
#pragma once

#include "cluster/cluster.h"
#include "cluster/transport/frames.h"
#include "env/socket.h"

struct link;

struct link_calls {
	void (*opened)(struct link *link); /* only for one that was dialled */
	void (*received)(struct link *link, const struct frame *frame);
	/* The last call. `refusal` is NULL unless the other end is there, but is not the member that was
	 * meant. */
	void (*closed)(struct link *link, const char *refusal);
};

struct link {
	const struct link_calls *calls;
	void *owner;
	uint64_t deadline_ns; /* at which it closes, unless the owner moves it */
	bool dialled;

	/* The rest is link.c's. */
	struct links *links;
	struct env_socket socket;
	enum {
		LINK_AWAITS_NONCE,
		LINK_AWAITS_PROOF,
		LINK_OPEN,
		LINK_CLOSED,
	} state;
	bool lingering;
	const char *refusal;
	uint32_t callee; /* its shard */
	uint64_t nonces[2];
	struct stream in;
	struct stream out;
	LIST_ENTRY(link) entry;
	TAILQ_ENTRY(link) stranger_entry;
};

struct links {
	struct env *env;
	const uint8_t *key;
	uint32_t self;
	LIST_HEAD(, link) open;
	LIST_HEAD(, link) closed; /* their owners have yet to be told */
	struct timer reaper;
	TAILQ_HEAD(, link) strangers; /* accepted, and yet to prove the key; oldest first */
	unsigned stranger_count;
	unsigned strangers_max;
};

void links_init(struct links *links, struct env *env, const struct cluster_config *config, uint32_t self);

/* Closes those whose deadline has passed. */
void links_close_overdue(struct links *links);

/* Their owners are told before it returns. */
void links_close_all(struct links *links);

/* A failure comes as a call of `closed`. */
struct link *link_dial(struct links *links, const struct cluster_member *member,
		       const struct link_calls *calls, void *owner, uint64_t timeout_ns);

/* Takes over a socket whose greeting had this nonce. */
struct link *link_accept(struct links *links, int fd, uint64_t nonce, const struct link_calls *calls,
			 void *owner);

void link_send(struct link *link, enum frame_type type, const void *payload, size_t size);

/* Whether the socket has taken all that was sent. */
static inline bool
link_is_idle(const struct link *link)
{
	return link->out.end == 0;
}

/* Closes it when all has been sent. */
void link_linger(struct link *link);

/* The address at which the other end reached this one. */
union bb_address link_local_address(const struct link *link);
