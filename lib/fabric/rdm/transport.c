/* An RDM domain as a whole: its timers, getting back what closed connections have posted, and listening. */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "fabric/rdm/rdm.h"
#include "util/util.h"

#define TICK_NS (50 * BB_NS_PER_MS)
/* No more than this of the time between two polls counts as silence, in case the process was stopped. */
#define STEP_MAX_NS (250 * BB_NS_PER_MS)

/* How long an accepted connection's transfers get to end by themselves, before the outbox is retired. */
#define CLOSING_GRACE_NS (20 * BB_NS_PER_MS)
/* And how long the other connections then get to finish theirs, before they are closed with it. */
#define RETIREMENT_NS (100 * BB_NS_PER_MS)

struct rdm_listener {
	struct fabric_listener base;
	struct fabric_domain *domain;
};

/* ---- Closing ---- */

static unsigned
other_outbox(const struct rdm_domain *domain)
{
	return FABRIC_SLOTS - domain->outbox;
}

static bool
has_retired_outbox(const struct rdm_domain *domain)
{
	return domain->base.endpoints[other_outbox(domain)] != NULL;
}

static bool
has_posted_in(const struct rdm_conn *conn, unsigned slot)
{
	return conn != NULL && conn->slot == slot && !TAILQ_EMPTY(&conn->base.posted);
}

static bool
retired_outbox_is_needed(const struct rdm_domain *domain)
{
	for (uint32_t i = 0; i < domain->conn_room; i++) {
		if (has_posted_in(domain->conns[i], other_outbox(domain)) &&
		    domain->conns[i]->base.state != FABRIC_CLOSING) {
			return true;
		}
	}
	return false;
}

static void
close_retired_outbox(struct rdm_domain *domain)
{
	unsigned slot = other_outbox(domain);

	for (uint32_t i = 0; i < domain->conn_room; i++) {
		if (has_posted_in(domain->conns[i], slot)) {
			fabric_disconnect(&domain->conns[i]->base, -ECONNRESET);
		}
	}
	rdm_close_endpoint(domain, slot);
	for (uint32_t i = 0; i < domain->conn_room; i++) {
		while (has_posted_in(domain->conns[i], slot)) {
			fabric_transfer_end(TAILQ_FIRST(&domain->conns[i]->base.posted), -ECONNRESET);
		}
	}
}

static void
retire_outbox(struct rdm_domain *domain)
{
	domain->outbox = other_outbox(domain);
	domain->retired_ns = domain->now_ns;
}

static void
begin_closing(struct rdm_conn *conn)
{
	if (conn->closing_since_ns == 0) {
		conn->closing_since_ns = rdm_domain_of(conn)->now_ns;
		rdm_say_goodbye(conn);
	}
}

/* Withdrawing a region does not stop a transfer that has begun. Only the end of the endpoint does. */
static void
close_inbox(struct rdm_domain *domain)
{
	for (uint32_t i = 0; i < domain->conn_room; i++) {
		if (domain->conns[i] != NULL) {
			fabric_disconnect(&domain->conns[i]->base, -ECONNRESET);
			begin_closing(domain->conns[i]);
		}
	}
	rdm_close_endpoint(domain, FABRIC_INBOX);
}

/* The owner of a connection that this side made is waiting to have its memory back. */
static void
reclaim_now(struct rdm_domain *domain, struct rdm_conn *conn)
{
	if (conn->has_sent_data && domain->base.exposed_regions > 0) {
		close_inbox(domain);
	}
	if (!TAILQ_EMPTY(&conn->base.posted)) {
		fabric_drain(&domain->base);
	}
	if (!TAILQ_EMPTY(&conn->base.posted) && has_retired_outbox(domain)) {
		close_retired_outbox(domain);
	}
	if (!TAILQ_EMPTY(&conn->base.posted)) {
		retire_outbox(domain);
		close_retired_outbox(domain);
	}
}

/* Returns whether the provider has nothing of the connection's any more. */
static bool
reclaim(struct rdm_domain *domain, struct rdm_conn *conn)
{
	begin_closing(conn);
	if (!conn->accepted) {
		reclaim_now(domain, conn);
	} else if (has_posted_in(conn, domain->outbox) && !has_retired_outbox(domain) &&
		   domain->now_ns - conn->closing_since_ns >= CLOSING_GRACE_NS) {
		retire_outbox(domain);
	}
	return TAILQ_EMPTY(&conn->base.posted);
}

/* Those that begin to close meanwhile join the list at its head, so it is gone through again. */
static int
finish_closing(struct rdm_domain *domain)
{
	int count = 0;

	for (int before = -1; before != count;) {
		struct fabric_conn *next;

		before = count;
		for (struct fabric_conn *conn = LIST_FIRST(&domain->base.closing); conn != NULL;
		     conn = next) {
			next = LIST_NEXT(conn, closing_link);
			if (reclaim(domain, (struct rdm_conn *)conn)) {
				rdm_finish((struct rdm_conn *)conn);
				count++;
			}
		}
	}
	return count;
}

/* ---- The domain ---- */

static void
tick(struct rdm_domain *domain)
{
	uint64_t step_ns = bb_min(domain->now_ns - domain->ticked_ns, STEP_MAX_NS);

	domain->ticked_ns = domain->now_ns;
	for (uint32_t i = 0; i < domain->conn_room; i++) {
		if (domain->conns[i] != NULL) {
			rdm_mind_silence(domain->conns[i], step_ns);
		}
	}
	rdm_post_receives(domain);
}

static int
tend(struct fabric_domain *base)
{
	struct rdm_domain *domain = (struct rdm_domain *)base;

	domain->now_ns = bb_clock_ns(CLOCK_MONOTONIC);
	if (domain->now_ns - domain->ticked_ns >= TICK_NS) {
		tick(domain);
	}
	if (has_retired_outbox(domain) &&
	    (domain->now_ns - domain->retired_ns >= RETIREMENT_NS || !retired_outbox_is_needed(domain))) {
		close_retired_outbox(domain);
	}
	int count = rdm_retry(domain);

	return count + finish_closing(domain);
}

static bool
may_sleep(struct fabric_domain *base)
{
	struct rdm_domain *domain = (struct rdm_domain *)base;
	struct fabric_conn *closing = LIST_FIRST(&base->closing);
	struct rdm_conn *conn;

	TAILQ_FOREACH(conn, &domain->deferring, deferring_link) {
		if (conn->retry_ns == 0 && conn->base.state != FABRIC_CLOSING) {
			return false;
		}
	}
	return closing == NULL || ((struct rdm_conn *)closing)->closing_since_ns != 0;
}

static int
open_domain(struct fabric_domain *base)
{
	struct rdm_domain *domain = (struct rdm_domain *)base;
	struct fi_av_attr av = {.type = FI_AV_TABLE};

	TAILQ_INIT(&domain->spare_receives);
	TAILQ_INIT(&domain->open_receives);
	TAILQ_INIT(&domain->deferring);
	STAILQ_INIT(&domain->knocks);
	domain->outbox = FABRIC_INBOX + 1;
	domain->now_ns = domain->ticked_ns = bb_clock_ns(CLOCK_MONOTONIC);
	return fi_av_open(base->domain, &av, &domain->av, NULL)
		       ?: rdm_open_endpoint(base, FABRIC_INBOX)
		       ?: rdm_open_endpoint(base, domain->outbox);
}

static void
close_domain(struct fabric_domain *base)
{
	struct rdm_domain *domain = (struct rdm_domain *)base;

	for (unsigned slot = 0; slot < FABRIC_SLOTS; slot++) {
		rdm_close_endpoint(domain, slot);
	}
	for (struct rdm_knock *knock; (knock = STAILQ_FIRST(&domain->knocks)) != NULL;) {
		STAILQ_REMOVE_HEAD(&domain->knocks, link);
		free(knock);
	}
	fabric_close_part(domain->av);
	free(domain->conns);
}

/* ---- The listener: a domain that only takes knocks ---- */

static int
start_listening(struct fabric_listener *base, struct bb_error *cause)
{
	struct rdm_listener *listener = (struct rdm_listener *)base;
	int rc = fabric_domain_open_beside(base, &listener->domain, cause);

	if (rc == 0) {
		struct rdm_domain *domain = (struct rdm_domain *)listener->domain;

		domain->takes_knocks = true;
		rdm_close_endpoint(domain, domain->outbox);
		rdm_post_receives(domain);
		base->address = domain->address;
	}
	return rc;
}

static void
stop_listening(struct fabric_listener *base)
{
	struct rdm_listener *listener = (struct rdm_listener *)base;

	if (listener->domain != NULL) {
		fabric_domain_close(listener->domain);
	}
}

static struct fabric_knock *
next_knock(struct fabric_listener *base, int timeout_ms, void *greeting, size_t greeting_bytes)
{
	struct rdm_domain *domain = (struct rdm_domain *)((struct rdm_listener *)base)->domain;

	if (STAILQ_EMPTY(&domain->knocks) && fabric_poll(&domain->base) == 0) {
		struct pollfd wait = {.fd = fabric_prepare_wait(&domain->base), .events = POLLIN};

		poll(&wait, 1, wait.fd >= 0 ? timeout_ms : 0);
	}
	struct rdm_knock *knock = STAILQ_FIRST(&domain->knocks);

	if (knock == NULL) {
		return NULL;
	}
	STAILQ_REMOVE_HEAD(&domain->knocks, link);
	if (bb_min(knock->introduction.greeting_bytes, FABRIC_GREETING_MAX) < greeting_bytes) {
		free(knock);
		return NULL;
	}
	memcpy(greeting, knock->introduction.greeting, greeting_bytes);
	return &knock->base;
}

static void
reject(struct fabric_knock *knock)
{
	free(knock);
}

const struct fabric_transport fabric_rdm_transport = {
	.domain_bytes = sizeof(struct rdm_domain),
	.listener_bytes = sizeof(struct rdm_listener),
	.header_bytes = sizeof(struct rdm_header),
	.open = open_domain,
	.close = close_domain,
	.open_endpoint = rdm_open_endpoint,
	.tend = tend,
	.may_sleep = may_sleep,
	.connect = rdm_connect,
	.accept = rdm_accept,
	.submit = rdm_submit,
	.listen = start_listening,
	.stop_listening = stop_listening,
	.next_knock = next_knock,
	.reject = reject,
};
