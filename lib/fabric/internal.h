/*
 * What the files of lib/fabric share. A transport, msg.c or rdm/, embeds each of the domain, connection,
 * listener and knock at the start of its own.
 */
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

#include "fabric/fabric.h"

#define FABRIC_SEND_BUFFERS 3
#define FABRIC_RECEIVE_BUFFERS 3

/* The endpoints that an RDM domain may have at once. Peers reach its regions through the first. */
#define FABRIC_SLOTS 3
#define FABRIC_INBOX 0

struct fabric_transport {
	size_t domain_bytes;
	size_t listener_bytes;
	size_t header_bytes; /* kept free before each message */

	int (*open)(struct fabric_domain *domain);
	void (*close)(struct fabric_domain *domain); /* optional; also after a failed open, or none */
	/* Opens the endpoint in `slot`, unless it is open. Only RDM has this, for FI_MR_ENDPOINT. */
	int (*open_endpoint)(struct fabric_domain *domain, unsigned slot);
	/* Handles events, timers and closing. Returns how many callbacks ran. */
	int (*tend)(struct fabric_domain *domain);
	bool (*may_sleep)(struct fabric_domain *domain);

	int (*connect)(struct fabric_domain *domain, const struct fabric_conn_options *options,
		       const void *greeting, size_t greeting_bytes, struct fabric_conn **conn);
	int (*accept)(struct fabric_domain *domain, const struct fabric_conn_options *options,
		      struct fabric_knock *knock, struct fabric_conn **conn);
	/* Takes a transfer that is filled in, and sees that it ends in a later poll. */
	void (*submit)(struct fabric_transfer *transfer);

	int (*listen)(struct fabric_listener *listener, struct bb_error *cause);
	void (*stop_listening)(struct fabric_listener *listener); /* also after a failed listen */
	struct fabric_knock *(*next_knock)(struct fabric_listener *listener, int timeout_ms, void *greeting,
					   size_t greeting_bytes);
	void (*reject)(struct fabric_knock *knock);
};

extern const struct fabric_transport fabric_msg_transport, fabric_rdm_transport;

TAILQ_HEAD(fabric_transfers, fabric_transfer);

struct fabric_memory {
	char *bytes;
	size_t size;
	struct fabric_region *region;
};

/* For a message of any size. A domain makes them as it needs them, and keeps them until it closes. */
struct fabric_buffer {
	struct fabric_transfer transfer;
	struct fabric_memory memory;
	struct fabric_domain *domain;
	SLIST_ENTRY(fabric_buffer) link;
	bool unmatched; /* it is posted to an inbox, and not known to have met a message */
};

struct fabric_domain {
	const struct fabric_transport *transport;
	struct fi_info *info;
	struct fabric_address peer; /* that it was opened for; empty on the listener's side */
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_cq *cq;
	struct fid_eq *eq; /* only over MSG */
	struct fid_ep *endpoints[FABRIC_SLOTS];
	int wait_fd;
	bool wait_is_timer; /* the provider has nothing to sleep on */
	bool is_spent;	    /* its provider must not be run again, so it can only be closed */
	uint64_t key_state;
	LIST_HEAD(, fabric_region) regions;
	unsigned exposed_regions;
	SLIST_HEAD(, fabric_buffer) buffers;
	struct fabric_transfers spare_sends; /* last used first, so that quiet connections cost none */
	unsigned connecting;
	LIST_HEAD(, fabric_conn) closing;
};

enum fabric_action {
	FABRIC_RECEIVE,
	FABRIC_SEND,
	FABRIC_PULL,
	FABRIC_PUSH,
};

struct fabric_conn {
	struct fabric_domain *domain;
	struct fabric_conn_options options;
	enum {
		FABRIC_CONNECTING,
		FABRIC_CONNECTED,
		FABRIC_CLOSING
	} state;
	int status;
	struct fabric_transfers posted; /* that the provider has */
	LIST_ENTRY(fabric_conn) closing_link;

	unsigned send_buffers; /* that it has taken from its domain */
	bool send_wanted;
	/* The buffer that the owner is filling must not change under it when another comes free. */
	struct fabric_transfer *filling;
};

struct fabric_listener {
	const struct fabric_transport *transport;
	struct fi_info *info;
	struct fabric_address address;
	char name[128];
};

struct fabric_knock {
	const struct fabric_transport *transport;
};

/* Any of libfabric's objects, or NULL. */
static inline void
fabric_close_part(void *part)
{
	if (part != NULL) {
		fi_close(part);
	}
}

/* ---- provider.c ---- */

/* The best endpoint of a listener at `host`. */
int fabric_find_source(const union bb_address *host, const char *choice, enum fabric_endpoint endpoint,
		       struct fi_info **info, struct bb_error *error);

/* One that leads to `peer`. Fails as fabric_domain_open() does. */
int fabric_find_route(const struct fabric_address *peer, const char *choice, struct fi_info **info,
		      struct bb_error *error);

/* Reads the name of an endpoint that was made from `info`. */
int fabric_address_of(const struct fi_info *info, struct fid *endpoint, struct fabric_address *address);

/* If it is an IP address that stands for all of a machine's, puts `host` in its place. */
void fabric_address_narrow(struct fabric_address *address, const void *host);

/* Bounds how long half a greeting at this address can hold the thread that polls. */
void fabric_bound_greeting_time(const struct fabric_address *address, unsigned timeout_us);

/* ---- domain.c ---- */

/* Takes over `info`. `peer` is NULL on the listener's side. */
int fabric_domain_from(const struct fabric_transport *transport, struct fi_info *info,
		       const struct fabric_address *peer, struct fabric_domain **domain,
		       struct bb_error *error);

/* After an endpoint is closed: handles every completion that may still name its transfers. */
void fabric_drain(struct fabric_domain *domain);

/* ---- region.c ---- */

/* For a local transfer on the endpoint in `slot`, which is 0 over MSG. */
int fabric_region_descriptor(struct fabric_region *region, unsigned slot, void **descriptor);

/* Before the endpoint in `slot` is closed. */
void fabric_regions_unbind(struct fabric_domain *domain, unsigned slot);

/* Registered for local use, and mapped so that only the pages that are touched take memory. */
int fabric_memory_map(struct fabric_domain *domain, size_t size, struct fabric_memory *memory);
void fabric_memory_unmap(struct fabric_memory *memory);

/* Takes a buffer from `spares`, or makes one for `action`. NULL if memory is short. */
struct fabric_transfer *fabric_buffer_get(struct fabric_domain *domain, struct fabric_transfers *spares,
					  enum fabric_action action);
void fabric_buffers_free(struct fabric_domain *domain);

/* ---- conn.c ---- */

/* A zeroed structure of `size` bytes, or NULL. */
struct fabric_conn *fabric_conn_create(struct fabric_domain *domain,
				       const struct fabric_conn_options *options, size_t size);

/* One that is still connecting, and that the owner has not been given. */
void fabric_conn_discard(struct fabric_conn *conn);

void fabric_conn_established(struct fabric_conn *conn);

/* A send buffer, even while connecting. NULL if it has all that it may, or is closing for lack of one. */
struct fabric_transfer *fabric_conn_take_buffer(struct fabric_conn *conn);

/*
 * Of one that is closing, when the provider has none of its transfers: ends those, tells the owner, and frees
 * it.
 */
void fabric_conn_finish(struct fabric_conn *conn);

/* Hands a transfer to the provider. A push is done when it has arrived, if `confirmed`. */
ssize_t fabric_transfer_post(struct fabric_transfer *transfer, struct fid_ep *endpoint, unsigned slot,
			     fi_addr_t peer, bool confirmed);

/* One with no connection is simply done. */
void fabric_transfer_end(struct fabric_transfer *transfer, int status);
