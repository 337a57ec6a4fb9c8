/* One connection over RDM: its handshake, its messages, and how it finds that its peer has gone. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "fabric/rdm/rdm.h"
#include "util/util.h"

/* A refused transfer is tried in every poll at first, and then ever more seldom. */
#define RETRY_AT_ONCE_NS BB_NS_PER_MS
#define RETRY_FRACTION 8

/*
 * By whether this side accepted. A client can connect again and resend, so it gives up soon. A target waits
 * on a client that is busy or stopped, and drops only one that cannot be sent to.
 */
static const struct patience {
	uint64_t probe_ns;   /* the first probe; each later one comes when the silence has doubled */
	uint64_t silence_ns; /* with probes unanswered */
	uint64_t refusal_ns; /* tcp refuses for ever what is meant for a dead peer */
} patience[] = {
	[false] = {200 * BB_NS_PER_MS, 2 * BB_NS_PER_SEC, 200 * BB_NS_PER_MS},
	[true] = {5 * BB_NS_PER_SEC, UINT64_MAX, 5 * BB_NS_PER_SEC},
};

/* ---- Sending ---- */

static void
set_deferring(struct rdm_conn *conn, bool deferring)
{
	if (deferring && !conn->deferring) {
		TAILQ_INSERT_TAIL(&rdm_domain_of(conn)->deferring, conn, deferring_link);
	} else if (!deferring && conn->deferring) {
		TAILQ_REMOVE(&rdm_domain_of(conn)->deferring, conn, deferring_link);
	}
	conn->deferring = deferring;
}

static ssize_t
inject(struct rdm_conn *conn, struct fid_ep *outbox, enum rdm_kind kind)
{
	struct rdm_header header = conn->outgoing;

	header.kind = kind;
	return fi_inject(outbox, &header, sizeof(header), conn->peer->handle);
}

static ssize_t
post_next(struct rdm_conn *conn)
{
	struct rdm_domain *domain = rdm_domain_of(conn);
	struct fabric_transfer *transfer = TAILQ_FIRST(&conn->deferred);
	ssize_t rc = rdm_open_endpoint(&domain->base, domain->outbox);
	struct fid_ep *outbox = domain->base.endpoints[domain->outbox];

	if (rc != 0) {
		return rc;
	}
	if (transfer == NULL) {
		rc = inject(conn, outbox, conn->owed);
		conn->owed = rc == 0 ? 0 : conn->owed;
		return rc;
	}
	rc = fabric_transfer_post(transfer, outbox, domain->outbox, conn->peer->handle, true);
	if (rc == 0) {
		TAILQ_REMOVE(&conn->deferred, transfer, link);
		TAILQ_INSERT_TAIL(&conn->base.posted, transfer, link);
		conn->slot = domain->outbox;
	}
	return rc;
}

static void
note_refusal(struct rdm_conn *conn)
{
	uint64_t now_ns = bb_clock_ns(CLOCK_MONOTONIC);

	conn->refused_since_ns = conn->refused_since_ns ?: now_ns;

	uint64_t refused_ns = now_ns - conn->refused_since_ns;

	conn->retry_ns = refused_ns < RETRY_AT_ONCE_NS ? 0 : now_ns + refused_ns / RETRY_FRACTION;
	/*
	 * A client's first path to a busy target may take long to open, which its limit on silence bounds.
	 */
	if (refused_ns >= patience[conn->accepted].refusal_ns &&
	    (conn->accepted || conn->base.state == FABRIC_CONNECTED)) {
		fabric_disconnect(&conn->base, -ECONNRESET);
	}
}

static bool
has_deferred(const struct rdm_conn *conn)
{
	return !TAILQ_EMPTY(&conn->deferred) || conn->owed != 0;
}

/* Its messages must not overtake those that it still has in a retired outbox. */
static bool
may_post(const struct rdm_conn *conn)
{
	return conn->base.state != FABRIC_CLOSING &&
	       (conn->slot == rdm_domain_of(conn)->outbox || TAILQ_EMPTY(&conn->base.posted));
}

static void
flush(struct rdm_conn *conn)
{
	ssize_t rc = 0;

	while (rc == 0 && has_deferred(conn) && may_post(conn)) {
		rc = post_next(conn);
		if (rc == 0) {
			conn->refused_since_ns = conn->retry_ns = 0;
		}
	}
	if (rc == -FI_EAGAIN) {
		note_refusal(conn);
	} else if (rc != 0) {
		fabric_disconnect(&conn->base, -ECONNRESET);
	}
	set_deferring(conn, has_deferred(conn));
}

static void
defer(struct rdm_conn *conn, struct fabric_transfer *transfer)
{
	TAILQ_INSERT_TAIL(&conn->deferred, transfer, link);
	if (!conn->deferring) {
		flush(conn);
	}
}

static void
stamp(struct rdm_conn *conn, struct rdm_header *header, enum rdm_kind kind)
{
	*header = conn->outgoing;
	header->kind = kind;
	conn->outgoing.sequence += kind != RDM_KNOCK;
}

void
rdm_submit(struct fabric_transfer *transfer)
{
	struct rdm_conn *conn = (struct rdm_conn *)transfer->conn;

	if (transfer->action == FABRIC_SEND) {
		stamp(conn, transfer->local, RDM_DATA);
		conn->has_sent_data = true;
	}
	defer(conn, transfer);
}

/* rdm_retry() sends it. */
static void
owe(struct rdm_conn *conn, enum rdm_kind kind)
{
	conn->owed = kind;
	set_deferring(conn, true);
}

int
rdm_retry(struct rdm_domain *domain)
{
	int count = 0;

	for (struct rdm_conn *conn = TAILQ_FIRST(&domain->deferring), *next; conn != NULL; conn = next) {
		next = TAILQ_NEXT(conn, deferring_link);
		if (domain->now_ns >= conn->retry_ns) {
			flush(conn);
		}
		/*
		 * A client is connected when its first probe is on its way, and so has a path to the reactor.
		 */
		if (conn->base.state == FABRIC_CONNECTING && conn->listener != NULL &&
		    conn->outgoing.secret != 0 && !conn->deferring) {
			fabric_conn_established(&conn->base);
			count++;
		}
	}
	return count;
}

void
rdm_mind_silence(struct rdm_conn *conn, uint64_t step_ns)
{
	const struct patience *limits = &patience[conn->accepted];

	/* Time in which this side was stopped or busy must not use up the wait for an answer. */
	if (conn->silent_ns >= limits->silence_ns) {
		fabric_disconnect(&conn->base, conn->outgoing.secret != 0 ? -ECONNRESET : -ECONNREFUSED);
	}
	conn->silent_ns += step_ns;
	if (conn->silent_ns >= bb_max(limits->probe_ns, 2 * conn->probed_at_silent_ns) &&
	    conn->outgoing.secret != 0) {
		conn->probed_at_silent_ns = conn->silent_ns;
		owe(conn, RDM_PROBE);
	}
}

void
rdm_say_goodbye(struct rdm_conn *conn)
{
	struct rdm_domain *domain = rdm_domain_of(conn);
	struct fid_ep *outbox = domain->base.endpoints[domain->outbox];

	if (outbox != NULL && conn->outgoing.secret != 0) {
		inject(conn, outbox, RDM_CLOSE);
	}
}

/* ---- Beginning and ending ---- */

static int
take_index(struct rdm_domain *domain, struct rdm_conn *conn)
{
	uint32_t index = domain->first_free_index;

	while (index < domain->conn_room && domain->conns[index] != NULL) {
		index++;
	}
	if (index == domain->conn_room) {
		uint32_t room = 2 * domain->conn_room + 8;
		void *conns = reallocarray(domain->conns, room, sizeof(void *));

		if (conns == NULL) {
			return -ENOMEM;
		}
		domain->conns = conns;
		memset(&domain->conns[index], 0, (room - index) * sizeof(void *));
		domain->conn_room = room;
	}
	domain->conns[index] = conn;
	domain->conn_count++;
	domain->first_free_index = index + 1;
	conn->index = index;
	return 0;
}

static int
open_conn(struct fabric_domain *base, const struct fabric_conn_options *options,
	  const struct fabric_address *peer, struct rdm_conn **result)
{
	struct rdm_domain *domain = (struct rdm_domain *)base;

	if (base->is_spent) {
		return -EIO;
	}
	struct rdm_conn *conn = (struct rdm_conn *)fabric_conn_create(base, options, sizeof(*conn));

	if (conn == NULL) {
		return -ENOMEM;
	}
	conn->peer = rdm_peer_get(domain, peer);
	if (conn->peer == NULL || getrandom(&conn->secret, sizeof(conn->secret), 0) < 0 ||
	    take_index(domain, conn) != 0) {
		rdm_peer_put(domain, conn->peer);
		fabric_conn_discard(&conn->base);
		return -EIO;
	}
	conn->secret |= 1;
	TAILQ_INIT(&conn->deferred);
	rdm_post_receives(domain);
	*result = conn;
	return 0;
}

static void
introduce(struct rdm_conn *conn, enum rdm_kind kind, const void *greeting, size_t greeting_bytes)
{
	const struct fabric_address *own = &rdm_domain_of(conn)->address;
	struct fabric_transfer *transfer = fabric_conn_take_buffer(&conn->base);

	if (transfer == NULL) {
		return;
	}
	struct rdm_introduction *introduction = transfer->local;

	*introduction = (struct rdm_introduction){
		.secret = conn->secret,
		.index = conn->index,
		.address_bytes = own->length,
		.greeting_bytes = (uint16_t)greeting_bytes,
	};
	stamp(conn, &introduction->header, kind);
	memcpy(introduction->address, own->bytes, own->length);
	memcpy(introduction->greeting, greeting, greeting_bytes);
	transfer->size = sizeof(*introduction);
	defer(conn, transfer);
}

static struct fabric_address
address_in(const struct rdm_domain *domain, const struct rdm_introduction *introduction)
{
	struct fabric_address address = domain->address;

	address.length = introduction->address_bytes;
	memcpy(address.bytes, introduction->address, sizeof(address.bytes));
	return address;
}

static void
learn_name(struct rdm_conn *conn, const struct rdm_introduction *introduction)
{
	conn->outgoing.secret = introduction->secret;
	conn->outgoing.index = introduction->index;
}

int
rdm_connect(struct fabric_domain *domain, const struct fabric_conn_options *options, const void *greeting,
	    size_t greeting_bytes, struct fabric_conn **result)
{
	struct rdm_conn *conn;
	int rc = open_conn(domain, options, &domain->peer, &conn);

	if (rc == 0) {
		introduce(conn, RDM_KNOCK, greeting, greeting_bytes);
		*result = &conn->base;
	}
	return rc;
}

int
rdm_accept(struct fabric_domain *domain, const struct fabric_conn_options *options,
	   struct fabric_knock *knock, struct fabric_conn **result)
{
	const struct rdm_introduction *introduction = &((struct rdm_knock *)knock)->introduction;
	const struct fabric_address peer = address_in((struct rdm_domain *)domain, introduction);
	struct rdm_conn *conn;
	int rc = open_conn(domain, options, &peer, &conn);

	if (rc == 0) {
		conn->accepted = true;
		learn_name(conn, introduction);
		introduce(conn, RDM_ACCEPT, "", 0);
		*result = &conn->base;
	}
	free(knock);
	return rc;
}

void
rdm_finish(struct rdm_conn *conn)
{
	struct rdm_domain *domain = rdm_domain_of(conn);

	/* Ending a transfer may start another, which only joins the deferred ones. */
	while (!TAILQ_EMPTY(&conn->deferred) || !TAILQ_EMPTY(&conn->base.posted)) {
		TAILQ_CONCAT(&conn->base.posted, &conn->deferred, link);
		fabric_transfer_end(TAILQ_FIRST(&conn->base.posted), -ECONNRESET);
	}
	set_deferring(conn, false);
	domain->conns[conn->index] = NULL;
	domain->conn_count--;
	domain->first_free_index = bb_min(domain->first_free_index, conn->index);
	rdm_peer_put(domain, conn->peer);
	rdm_peer_put(domain, conn->listener);
	fabric_conn_finish(&conn->base);
}

/* ---- Receiving ---- */

static void
take_knock(struct rdm_domain *domain, const struct rdm_introduction *introduction, size_t size)
{
	struct rdm_knock *knock =
		domain->takes_knocks && size == sizeof(*introduction) ? malloc(sizeof(*knock)) : NULL;

	if (knock != NULL) {
		*knock = (struct rdm_knock){.base = {domain->base.transport}, .introduction = *introduction};
		STAILQ_INSERT_TAIL(&domain->knocks, knock, link);
	}
}

static bool
take_acceptance(struct rdm_conn *conn, const struct rdm_introduction *introduction, size_t size)
{
	struct rdm_domain *domain = rdm_domain_of(conn);

	if (conn->accepted || conn->listener != NULL || size != sizeof(*introduction) ||
	    introduction->secret == 0) {
		return false;
	}
	struct fabric_address address = address_in(domain, introduction);

	fabric_address_narrow(&address, conn->peer->address.bytes);

	struct rdm_peer *reactor = rdm_peer_get(domain, &address);

	if (reactor == NULL) {
		return false;
	}
	conn->listener = conn->peer;
	conn->peer = reactor;
	learn_name(conn, introduction);
	owe(conn, RDM_PROBE);
	return true;
}

/* Returns whether the message was in its place. */
static bool
take_message(struct rdm_conn *conn, const struct rdm_header *header, size_t size)
{
	if (header->sequence != conn->incoming_sequence) {
		return false;
	}
	conn->incoming_sequence += header->kind == RDM_ACCEPT || header->kind == RDM_DATA;
	conn->silent_ns = conn->probed_at_silent_ns = conn->retry_ns = 0;
	if (header->kind == RDM_ACCEPT) {
		return take_acceptance(conn, (const struct rdm_introduction *)header, size);
	}
	if (conn->accepted) {
		fabric_conn_established(&conn->base);
	}
	if (header->kind == RDM_PROBE && conn->outgoing.secret != 0) {
		owe(conn, conn->owed ?: RDM_ANSWER);
		return true;
	}
	if (header->kind == RDM_DATA && size - sizeof(*header) <= conn->base.options.receive_bytes) {
		conn->base.options.received(conn->base.options.owner, header + 1, size - sizeof(*header));
		return true;
	}
	return header->kind == RDM_ANSWER;
}

void
rdm_receive(struct rdm_domain *domain, const void *message, size_t size)
{
	const struct rdm_header *header = message;

	if (size < sizeof(*header)) {
		return;
	}
	if (header->kind == RDM_KNOCK) {
		take_knock(domain, message, size);
		return;
	}
	struct rdm_conn *conn = header->index < domain->conn_room ? domain->conns[header->index] : NULL;

	if (conn == NULL || conn->secret != header->secret || conn->base.state == FABRIC_CLOSING) {
		return;
	}
	if (header->kind == RDM_CLOSE) {
		conn->outgoing.secret = 0;
		fabric_disconnect(&conn->base, -ECONNRESET);
	} else if (!take_message(conn, header, size)) {
		fabric_disconnect(&conn->base, -ECONNRESET);
	}
}
