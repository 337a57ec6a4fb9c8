/*
 * The transport over FI_EP_RDM, where the provider has no connections: it reports no peer's end, and cannot
 * drop the transfers of one peer. Hardware also has too few endpoints to give each client its own.
 *
 * So a domain has two that all its connections share. The inbox only receives, and its address is the one
 * that peers know. The outbox starts every send and RMA. Closing an endpoint is the only way to get back the
 * buffers of transfers that a stopped peer holds up, and since nobody knows the outbox's address it can be
 * replaced: the other connections finish what they have in the old one, and go on in the new.
 *
 *     client                       listener            reactor
 *     KNOCK (its inbox, greeting)  ->       the owner's choice ->
 *                                  <-       ACCEPT (its inbox)
 *     PROBE, DATA...               <->      ANSWER, DATA...
 *
 * A connection is named by an index and a random secret at each end. Its messages are counted, and a gap
 * closes it. A side that hears nothing probes, which finds a dead peer and the loss of a last message.
 */
#pragma once

#include "fabric/internal.h"
#include "util/clock.h"

enum rdm_kind {
	RDM_KNOCK = 1,
	RDM_ACCEPT,
	RDM_DATA,
	RDM_PROBE,
	RDM_ANSWER,
	RDM_CLOSE,
};

/* Begins every message. Only ACCEPT and DATA advance the sequence, and a KNOCK names no connection. */
struct rdm_header {
	uint64_t secret; /* the receiver's */
	uint32_t index;
	uint16_t sequence;
	uint16_t kind;
};

/* A KNOCK or an ACCEPT: where its sender is, and what it calls the connection. */
struct rdm_introduction {
	struct rdm_header header;
	uint64_t secret;
	uint32_t index;
	uint16_t address_bytes;
	uint16_t greeting_bytes;
	uint8_t address[128];
	uint8_t greeting[FABRIC_GREETING_MAX];
};

/* An entry of the address vector. Providers differ on whether they count those who have inserted one. */
struct rdm_peer {
	LIST_ENTRY(rdm_peer) link;
	unsigned users;
	fi_addr_t handle;
	struct fabric_address address;
};

struct rdm_conn {
	struct fabric_conn base;
	bool accepted; /* by this side */
	uint32_t index;
	uint64_t secret;
	struct rdm_header outgoing; /* its secret is 0 until the peer has named the connection */
	uint16_t incoming_sequence;
	struct rdm_peer *peer;
	struct rdm_peer *listener; /* that it knocked at */

	/* What the provider has not taken yet, in order, and then one message that is only a header. */
	struct fabric_transfers deferred;
	enum rdm_kind owed;
	TAILQ_ENTRY(rdm_conn) deferring_link;
	bool deferring;
	uint64_t refused_since_ns;
	uint64_t retry_ns;
	unsigned slot; /* the outbox that has its posted transfers */

	uint64_t silent_ns; /* spent polling since the peer was last heard */
	uint64_t probed_at_silent_ns;
	uint64_t closing_since_ns;
	bool has_sent_data;
};

struct rdm_knock {
	struct fabric_knock base;
	STAILQ_ENTRY(rdm_knock) link;
	struct rdm_introduction introduction;
};

struct rdm_domain {
	struct fabric_domain base;
	struct fid_av *av;
	LIST_HEAD(, rdm_peer) peers;
	struct fabric_address address; /* of the inbox */
	uint64_t now_ns;	       /* at the start of the last poll */
	uint64_t ticked_ns;

	unsigned outbox;     /* its slot. An endpoint in the other one is retired */
	uint64_t retired_ns; /* when */

	struct fabric_transfers spare_receives;
	struct fabric_transfers open_receives; /* posted, oldest first, and not known to be matched */
	unsigned open_receive_count;

	struct rdm_conn **conns; /* by index */
	uint32_t conn_room;
	uint32_t conn_count;
	uint32_t first_free_index; /* none below it is free */
	TAILQ_HEAD(, rdm_conn) deferring;

	bool takes_knocks;
	STAILQ_HEAD(, rdm_knock) knocks;
};

static inline struct rdm_domain *
rdm_domain_of(const struct rdm_conn *conn)
{
	return (struct rdm_domain *)conn->base.domain;
}

/* ---- endpoint.c ---- */

/* Does nothing if it is open. */
int rdm_open_endpoint(struct fabric_domain *domain, unsigned slot);

/* On return the provider has none of its transfers, though some may not have been ended. */
void rdm_close_endpoint(struct rdm_domain *domain, unsigned slot);

/* Keeps the inbox supplied with buffers. */
void rdm_post_receives(struct rdm_domain *domain);

/* Of an address in the inbox's format. Returns NULL if it is no such address. */
struct rdm_peer *rdm_peer_get(struct rdm_domain *domain, const struct fabric_address *address);
void rdm_peer_put(struct rdm_domain *domain, struct rdm_peer *peer);

/* ---- link.c ---- */

int rdm_connect(struct fabric_domain *domain, const struct fabric_conn_options *options, const void *greeting,
		size_t greeting_bytes, struct fabric_conn **conn);
int rdm_accept(struct fabric_domain *domain, const struct fabric_conn_options *options,
	       struct fabric_knock *knock, struct fabric_conn **conn);
void rdm_submit(struct fabric_transfer *transfer);

/* A message from anyone. */
void rdm_receive(struct rdm_domain *domain, const void *message, size_t size);

/* Posts what the provider had no room or no path for. Returns how many callbacks ran. */
int rdm_retry(struct rdm_domain *domain);

/* `step_ns` more have been spent polling. */
void rdm_mind_silence(struct rdm_conn *conn, uint64_t step_ns);

/* Tells the peer of a closing connection, if that can be done at once. */
void rdm_say_goodbye(struct rdm_conn *conn);

/* As fabric_conn_finish(). */
void rdm_finish(struct rdm_conn *conn);
