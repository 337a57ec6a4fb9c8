/*
 * The transport over FI_EP_MSG: an endpoint for each connection, whose beginning and end the provider
 * reports.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "fabric/internal.h"

#define POLLS_PER_EVENT 4096

struct msg_domain {
	struct fabric_domain base;
	unsigned polls_since_event; /* reading the event queue costs system calls, so it is done seldom */
};

struct msg_conn {
	struct fabric_conn base;
	struct fid_ep *ep;
	struct fabric_memory memory;
	struct fabric_transfer receives[FABRIC_RECEIVE_BUFFERS];
};

struct msg_listener {
	struct fabric_listener base;
	struct fid_fabric *fabric;
	struct fid_eq *eq;
	struct fid_pep *pep;
};

struct msg_knock {
	struct fabric_knock base;
	struct fid_pep *pep;
	struct fi_info *info;
};

/* An event, with room for the private data that comes with it. */
union event {
	struct fi_eq_cm_entry entry;
	char room[sizeof(struct fi_eq_cm_entry) + 256];
};

/* ---- The listener ---- */

static int
start_listening(struct fabric_listener *base, struct bb_error *cause)
{
	struct msg_listener *listener = (struct msg_listener *)base;
	struct fi_eq_attr eq = {.wait_obj = FI_WAIT_FD};
	int rc = fi_fabric(base->info->fabric_attr, &listener->fabric, NULL)
		       ?: fi_eq_open(listener->fabric, &eq, &listener->eq, NULL)
		       ?: fi_passive_ep(listener->fabric, base->info, &listener->pep, NULL)
		       ?: fi_pep_bind(listener->pep, &listener->eq->fid, 0)
		       ?: fi_listen(listener->pep)
		       ?: fabric_address_of(base->info, &listener->pep->fid, &base->address);

	return rc != 0 ? bb_fail(cause, rc, "%s", fi_strerror(-rc)) : 0;
}

static void
stop_listening(struct fabric_listener *base)
{
	struct msg_listener *listener = (struct msg_listener *)base;

	fabric_close_part(listener->pep);
	fabric_close_part(listener->eq);
	fabric_close_part(listener->fabric);
}

static struct fabric_knock *
next_knock(struct fabric_listener *base, int timeout_ms, void *greeting, size_t greeting_bytes)
{
	struct msg_listener *listener = (struct msg_listener *)base;
	struct fi_eq_err_entry failure = {0};
	union event event;
	uint32_t kind;
	ssize_t size = fi_eq_sread(listener->eq, &kind, &event, sizeof(event), timeout_ms, 0);

	if (size == -FI_EAVAIL) {
		fi_eq_readerr(listener->eq, &failure, 0);
	}
	if (size <= 0 || kind != FI_CONNREQ) {
		return NULL;
	}
	struct msg_knock *knock =
		(size_t)size >= sizeof(event.entry) + greeting_bytes ? malloc(sizeof(*knock)) : NULL;

	if (knock == NULL) {
		fi_reject(listener->pep, event.entry.info->handle, NULL, 0);
		fi_freeinfo(event.entry.info);
		return NULL;
	}
	memcpy(greeting, event.entry.data, greeting_bytes);
	*knock = (struct msg_knock){{base->transport}, listener->pep, event.entry.info};
	return &knock->base;
}

static void
reject(struct fabric_knock *base)
{
	struct msg_knock *knock = (struct msg_knock *)base;

	fi_reject(knock->pep, knock->info->handle, NULL, 0);
	fi_freeinfo(knock->info);
	free(knock);
}

/* ---- Connections ---- */

/* A transfer that could not be posted ends when the connection closes. */
static void
submit(struct fabric_transfer *transfer)
{
	struct msg_conn *conn = (struct msg_conn *)transfer->conn;

	TAILQ_INSERT_TAIL(&conn->base.posted, transfer, link);
	if (conn->base.state == FABRIC_CLOSING ||
	    fabric_transfer_post(transfer, conn->ep, 0, 0, false) != 0) {
		fabric_disconnect(&conn->base, -ECONNRESET);
	}
}

static void
on_received(struct fabric_transfer *transfer, int status)
{
	struct fabric_conn *conn = transfer->conn;

	if (status == 0 && conn->state != FABRIC_CLOSING) {
		conn->options.received(conn->options.owner, transfer->local, transfer->size);
	}
	if (conn->state != FABRIC_CLOSING) {
		transfer->size = conn->options.receive_bytes;
		submit(transfer);
	}
}

static void
post_receives(struct msg_conn *conn)
{
	const struct fabric_memory *memory = &conn->memory;
	size_t size = conn->base.options.receive_bytes;

	for (unsigned i = 0; i < FABRIC_RECEIVE_BUFFERS; i++) {
		conn->receives[i] = (struct fabric_transfer){
			.done = on_received,
			.conn = &conn->base,
			.action = FABRIC_RECEIVE,
			.region = memory->region,
			.local = memory->bytes + i * size,
			.size = size,
		};
		submit(&conn->receives[i]);
	}
}

/* Once there is an endpoint, any failure is reported through `closed`. */
static int
open_conn(struct fabric_domain *domain, const struct fabric_conn_options *options, struct fi_info *info,
	  struct msg_conn **result)
{
	struct msg_conn *conn = (struct msg_conn *)fabric_conn_create(domain, options, sizeof(*conn));

	if (conn == NULL) {
		return -ENOMEM;
	}
	if (fabric_memory_map(domain, FABRIC_RECEIVE_BUFFERS * options->receive_bytes, &conn->memory) != 0) {
		fabric_conn_discard(&conn->base);
		return -ENOMEM;
	}
	if (fi_endpoint(domain->domain, info, &conn->ep, conn) != 0) {
		fabric_memory_unmap(&conn->memory);
		fabric_conn_discard(&conn->base);
		return -EIO;
	}
	if (fi_ep_bind(conn->ep, &domain->eq->fid, 0) != 0 ||
	    fi_ep_bind(conn->ep, &domain->cq->fid, FI_TRANSMIT | FI_RECV) != 0 || fi_enable(conn->ep) != 0) {
		fabric_disconnect(&conn->base, -EIO);
	}
	post_receives(conn);
	*result = conn;
	return 0;
}

static int
connect_to(struct fabric_domain *domain, const struct fabric_conn_options *options, const void *greeting,
	   size_t greeting_bytes, struct fabric_conn **result)
{
	struct msg_conn *conn;
	int rc = open_conn(domain, options, domain->info, &conn);

	if (rc != 0) {
		return rc;
	}
	if (conn->base.state != FABRIC_CLOSING &&
	    fi_connect(conn->ep, domain->info->dest_addr, greeting, greeting_bytes) != 0) {
		fabric_disconnect(&conn->base, -ECONNREFUSED);
	}
	*result = &conn->base;
	return 0;
}

static int
accept_knock(struct fabric_domain *domain, const struct fabric_conn_options *options,
	     struct fabric_knock *base, struct fabric_conn **result)
{
	struct msg_knock *knock = (struct msg_knock *)base;
	struct msg_conn *conn;
	int rc = open_conn(domain, options, knock->info, &conn);

	if (rc != 0) {
		reject(base);
		return rc;
	}
	if (conn->base.state != FABRIC_CLOSING && fi_accept(conn->ep, NULL, 0) != 0) {
		fabric_disconnect(&conn->base, -ECONNABORTED);
	}
	fi_freeinfo(knock->info);
	free(knock);
	*result = &conn->base;
	return 0;
}

/* ---- The domain ---- */

static int
open_domain(struct fabric_domain *domain)
{
	struct fi_eq_attr eq = {.wait_obj = FI_WAIT_NONE};

	return fi_eq_open(domain->fabric, &eq, &domain->eq, NULL);
}

static bool
poll_event(struct msg_domain *domain)
{
	struct fi_eq_err_entry failure = {0};
	union event event;
	uint32_t kind;
	ssize_t rc = fi_eq_read(domain->base.eq, &kind, &event, sizeof(event), 0);

	if (rc == -FI_EAVAIL && fi_eq_readerr(domain->base.eq, &failure, 0) > 0) {
		if (failure.fid != NULL && failure.fid->fclass == FI_CLASS_EP) {
			fabric_disconnect(failure.fid->context,
					  failure.err == FI_ECONNREFUSED ? -ECONNREFUSED : -ECONNRESET);
		}
		return true;
	}
	if (rc > 0 && kind == FI_CONNECTED) {
		fabric_conn_established(event.entry.fid->context);
	} else if (rc > 0 && kind == FI_SHUTDOWN) {
		fabric_disconnect(event.entry.fid->context, -ECONNRESET);
	}
	return rc > 0;
}

static int
poll_events(struct msg_domain *domain)
{
	int count = 0;

	domain->polls_since_event = 0;
	while (poll_event(domain)) {
		count++;
	}
	return count;
}

static int
tend(struct fabric_domain *base)
{
	struct msg_domain *domain = (struct msg_domain *)base;
	int count = 0;

	if (base->connecting > 0 || ++domain->polls_since_event >= POLLS_PER_EVENT) {
		count += poll_events(domain);
	}
	while (!LIST_EMPTY(&base->closing)) {
		/* No event that names it may be left for later. */
		count += poll_events(domain) + 1;

		struct msg_conn *conn = (struct msg_conn *)LIST_FIRST(&base->closing);

		fi_close(&conn->ep->fid);
		fabric_drain(base);
		fabric_memory_unmap(&conn->memory);
		fabric_conn_finish(&conn->base);
	}
	return count;
}

static bool
may_sleep(struct fabric_domain *domain)
{
	/* A sleep stands for many polls. */
	((struct msg_domain *)domain)->polls_since_event += POLLS_PER_EVENT / 64;
	return LIST_EMPTY(&domain->closing);
}

const struct fabric_transport fabric_msg_transport = {
	.domain_bytes = sizeof(struct msg_domain),
	.listener_bytes = sizeof(struct msg_listener),
	.open = open_domain,
	.tend = tend,
	.may_sleep = may_sleep,
	.connect = connect_to,
	.accept = accept_knock,
	.submit = submit,
	.listen = start_listening,
	.stop_listening = stop_listening,
	.next_knock = next_knock,
	.reject = reject,
};
