/*
 * Connections over libfabric: bounded messages that arrive in order, and RMA that the target drives. They
 * are the provider's own with FI_EP_MSG endpoints (msg.c), and made here with FI_EP_RDM ones (rdm/).
 *
 * A domain, with its connections and regions, belongs to one thread at a time. A listener has a thread of its
 * own. Callbacks run only inside fabric_poll(), and nothing blocks but fabric_listener_next().
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

#include "util/address.h"
#include "util/error.h"

struct fabric_domain;
struct fabric_conn;
struct fabric_region;
struct fabric_listener;
struct fabric_knock;

/* The most RMA transfers that one connection may have under way. */
#define FABRIC_TRANSFERS_MAX 64
#define FABRIC_MESSAGE_MAX (68 * 1024)
#define FABRIC_GREETING_MAX 48

enum fabric_endpoint {
	FABRIC_MSG,
	FABRIC_RDM,
	FABRIC_ANY, /* the best that the provider has */
};

/* By enum fabric_endpoint, ending with NULL. */
extern const char *const fabric_endpoint_names[];

struct fabric_address {
	char provider[64];
	uint32_t format;
	uint16_t length;
	uint16_t endpoint;
	uint8_t bytes[128];
};

/* ---- Domains ---- */

/*
 * For connecting to `peer`. `choice` is PROVIDER[:DOMAIN], or empty for the
 * peer's provider, in which case -EPROTONOSUPPORT means that libfabric does not offer that here.
 */
int fabric_domain_open(const struct fabric_address *peer, const char *choice, struct fabric_domain **domain,
		       struct bb_error *error);

/* For accepting from `listener`. */
int fabric_domain_open_beside(struct fabric_listener *listener, struct fabric_domain **domain,
			      struct bb_error *error);

/* After its connections have closed and its regions are deregistered. */
void fabric_domain_close(struct fabric_domain *domain);

/* Moves data and runs callbacks. Returns how many ran. */
int fabric_poll(struct fabric_domain *domain);

/*
 * A descriptor that becomes readable when there is work, or -EAGAIN if there already is. Timers do not wake
 * it: poll again within 250 ms, or within 1 ms while connecting.
 */
int fabric_prepare_wait(struct fabric_domain *domain);

enum fabric_access {
	FABRIC_LOCAL,	     /* for this side's transfers */
	FABRIC_REMOTE_READ,  /* for the peer to read */
	FABRIC_REMOTE_WRITE, /* for the peer to write */
};

/* How a peer names the start of a region. */
struct fabric_remote {
	uint64_t address;
	uint64_t key;
};

int fabric_register(struct fabric_domain *domain, void *memory, size_t size, enum fabric_access access,
		    struct fabric_region **region, struct fabric_remote *remote);
void fabric_deregister(struct fabric_region *region);

/* ---- Connections ---- */

struct fabric_conn_options {
	size_t send_bytes; /* the largest that it will send; fabric_connect() checks it */
	size_t receive_bytes;
	void *owner;
	void (*connected)(void *owner);
	void (*received)(void *owner, const void *message, size_t size); /* aligned; gone on return */
	void (*sendable)(void *owner);					 /* a send buffer is free again */
	/* The last callback, after every transfer has ended. The connection is freed. */
	void (*closed)(void *owner, int status);
};

int fabric_connect(struct fabric_domain *domain, const struct fabric_conn_options *options,
		   const void *greeting, size_t greeting_bytes, struct fabric_conn **conn);

/* Uses up the knock, whatever it returns. */
int fabric_accept(struct fabric_domain *domain, const struct fabric_conn_options *options,
		  struct fabric_knock *knock, struct fabric_conn **conn);

/*
 * The next poll closes a connection that this side made, after which the peer can touch no region. Over RDM,
 * if a peer may be using a region, that ends the domain's other connections too, and the domain can then only
 * be closed. An accepted connection closes within a fraction of a second, whatever its peer does.
 */
void fabric_disconnect(struct fabric_conn *conn, int status);

/* Where to build the next message, or NULL until `sendable` or `connected`. */
void *fabric_send_buffer(struct fabric_conn *conn);

/* Sends that buffer. A failure closes the connection. */
void fabric_send(struct fabric_conn *conn, size_t size);

struct fabric_transfer {
	uint64_t provider_context[8];
	void (*done)(struct fabric_transfer *transfer, int status);
	/* The rest is the fabric's own. */
	struct fabric_conn *conn;
	TAILQ_ENTRY(fabric_transfer) link;
	int action;
	struct fabric_region *region;
	void *local;
	size_t size;
	struct fabric_remote remote;
};

/* Both always end in `done`. A message sent after a push is done arrives after its data. */
void fabric_pull(struct fabric_conn *conn, struct fabric_transfer *transfer, struct fabric_region *region,
		 void *local, size_t size, struct fabric_remote remote);
void fabric_push(struct fabric_conn *conn, struct fabric_transfer *transfer, struct fabric_region *region,
		 void *local, size_t size, struct fabric_remote remote);

/* ---- Listening ---- */

/* Listens on a free port of `host`. `choice` is PROVIDER[:DOMAIN], or NULL for the best for that address. */
int fabric_listen(const union bb_address *host, const char *choice, enum fabric_endpoint endpoint,
		  struct fabric_listener **listener, struct bb_error *error);
void fabric_listener_close(struct fabric_listener *listener);

/* PROVIDER:DOMAIN. */
const char *fabric_listener_name(const struct fabric_listener *listener);
enum fabric_endpoint fabric_listener_endpoint(const struct fabric_listener *listener);

/*
 * Its address for a client that reached this machine at `reached`, which stands in for a wildcard. Any
 * thread.
 */
void fabric_listener_address(const struct fabric_listener *listener, const union bb_address *reached,
			     struct fabric_address *address);

/* Waits for a client to knock, and copies its greeting. Returns NULL if none does in time. */
struct fabric_knock *fabric_listener_next(struct fabric_listener *listener, int timeout_ms, void *greeting,
					  size_t greeting_bytes);

/* Any thread. Over RDM the client is not told, as nothing is sent to an address that a stranger names. */
void fabric_reject(struct fabric_knock *knock);

/* ---- The client's part, as libbbio-fabric.so exports it ---- */

#define FABRIC_API_SYMBOL "bbio_fabric_api"

struct fabric_api {
	const char *version; /* must be the loader's own */
	typeof(fabric_domain_open) *domain_open;
	typeof(fabric_domain_close) *domain_close;
	typeof(fabric_poll) *poll;
	typeof(fabric_prepare_wait) *prepare_wait;
	typeof(fabric_register) *register_region;
	typeof(fabric_deregister) *deregister_region;
	typeof(fabric_connect) *connect;
	typeof(fabric_disconnect) *disconnect;
	typeof(fabric_send_buffer) *send_buffer;
	typeof(fabric_send) *send;
};
