/* What every connection has: its state, its send buffers and its transfers. */
#include <errno.h>
#include <stdlib.h>

#include "fabric/internal.h"
#include "util/util.h"

void
fabric_disconnect(struct fabric_conn *conn, int status)
{
	if (conn->state == FABRIC_CLOSING) {
		return;
	}
	conn->domain->connecting -= conn->state == FABRIC_CONNECTING;
	conn->state = FABRIC_CLOSING;
	conn->status = status;
	LIST_INSERT_HEAD(&conn->domain->closing, conn, closing_link);
}

static ssize_t
post_confirmed_push(struct fabric_transfer *transfer, struct fid_ep *endpoint, void *descriptor,
		    fi_addr_t peer)
{
	const struct iovec local = {transfer->local, transfer->size};
	const struct fi_rma_iov remote = {transfer->remote.address, transfer->size, transfer->remote.key};
	const struct fi_msg_rma push = {
		.msg_iov = &local,
		.desc = &descriptor,
		.iov_count = 1,
		.addr = peer,
		.rma_iov = &remote,
		.rma_iov_count = 1,
		.context = transfer,
	};

	return fi_writemsg(endpoint, &push, FI_COMPLETION | FI_DELIVERY_COMPLETE);
}

ssize_t
fabric_transfer_post(struct fabric_transfer *transfer, struct fid_ep *endpoint, unsigned slot, fi_addr_t peer,
		     bool confirmed)
{
	void *descriptor;
	int rc = fabric_region_descriptor(transfer->region, slot, &descriptor);

	if (rc != 0) {
		return rc;
	}
	switch (transfer->action) {
	case FABRIC_RECEIVE:
		return fi_recv(endpoint, transfer->local, transfer->size, descriptor, peer, transfer);
	case FABRIC_SEND:
		return fi_send(endpoint, transfer->local, transfer->size, descriptor, peer, transfer);
	case FABRIC_PULL:
		return fi_read(endpoint, transfer->local, transfer->size, descriptor, peer,
			       transfer->remote.address, transfer->remote.key, transfer);
	default:
		return confirmed ? post_confirmed_push(transfer, endpoint, descriptor, peer)
				 : fi_write(endpoint, transfer->local, transfer->size, descriptor, peer,
					    transfer->remote.address, transfer->remote.key, transfer);
	}
}

void
fabric_transfer_end(struct fabric_transfer *transfer, int status)
{
	struct fabric_conn *conn = transfer->conn;

	if (conn != NULL) {
		TAILQ_REMOVE(&conn->posted, transfer, link);
		if (status != 0) {
			fabric_disconnect(conn, conn->state == FABRIC_CONNECTING ? -ECONNREFUSED : status);
		}
	}
	transfer->done(transfer, status);
}

static void
on_sent(struct fabric_transfer *transfer, int status)
{
	struct fabric_conn *conn = transfer->conn;

	conn->send_buffers--;
	TAILQ_INSERT_HEAD(&conn->domain->spare_sends, transfer, link);
	if (status == 0 && conn->send_wanted && conn->state == FABRIC_CONNECTED) {
		conn->send_wanted = false;
		conn->options.sendable(conn->options.owner);
	}
}

struct fabric_transfer *
fabric_conn_take_buffer(struct fabric_conn *conn)
{
	if (conn->send_buffers == FABRIC_SEND_BUFFERS) {
		return NULL;
	}
	struct fabric_transfer *transfer =
		fabric_buffer_get(conn->domain, &conn->domain->spare_sends, FABRIC_SEND);

	if (transfer == NULL) {
		fabric_disconnect(conn, -ENOMEM);
		return NULL;
	}
	transfer->done = on_sent;
	transfer->conn = conn;
	conn->send_buffers++;
	return transfer;
}

void *
fabric_send_buffer(struct fabric_conn *conn)
{
	if (conn->state != FABRIC_CONNECTED) {
		return NULL;
	}
	if (conn->filling == NULL) {
		conn->filling = fabric_conn_take_buffer(conn);
	}
	conn->send_wanted = conn->filling == NULL;
	return conn->filling != NULL ? (char *)conn->filling->local + conn->domain->transport->header_bytes
				     : NULL;
}

void
fabric_send(struct fabric_conn *conn, size_t size)
{
	const struct fabric_transport *transport = conn->domain->transport;
	struct fabric_transfer *transfer = conn->filling;

	conn->filling = NULL;
	transfer->size = transport->header_bytes + size;
	transport->submit(transfer);
}

static void
start_rma(struct fabric_conn *conn, struct fabric_transfer *transfer, enum fabric_action action,
	  struct fabric_region *region, void *local, size_t size, struct fabric_remote remote)
{
	transfer->conn = conn;
	transfer->action = action;
	transfer->region = region;
	transfer->local = local;
	transfer->size = size;
	transfer->remote = remote;
	conn->domain->transport->submit(transfer);
}

void
fabric_pull(struct fabric_conn *conn, struct fabric_transfer *transfer, struct fabric_region *region,
	    void *local, size_t size, struct fabric_remote remote)
{
	start_rma(conn, transfer, FABRIC_PULL, region, local, size, remote);
}

void
fabric_push(struct fabric_conn *conn, struct fabric_transfer *transfer, struct fabric_region *region,
	    void *local, size_t size, struct fabric_remote remote)
{
	start_rma(conn, transfer, FABRIC_PUSH, region, local, size, remote);
}

struct fabric_conn *
fabric_conn_create(struct fabric_domain *domain, const struct fabric_conn_options *options, size_t size)
{
	struct fabric_conn *conn = calloc(1, size);

	if (conn != NULL) {
		conn->domain = domain;
		conn->options = *options;
		TAILQ_INIT(&conn->posted);
		domain->connecting++;
	}
	return conn;
}

void
fabric_conn_discard(struct fabric_conn *conn)
{
	conn->domain->connecting--;
	free(conn);
}

int
fabric_connect(struct fabric_domain *domain, const struct fabric_conn_options *options, const void *greeting,
	       size_t greeting_bytes, struct fabric_conn **conn)
{
	if (greeting_bytes > FABRIC_GREETING_MAX || options->send_bytes > FABRIC_MESSAGE_MAX) {
		return -EMSGSIZE;
	}
	return domain->transport->connect(domain, options, greeting, greeting_bytes, conn);
}

int
fabric_accept(struct fabric_domain *domain, const struct fabric_conn_options *options,
	      struct fabric_knock *knock, struct fabric_conn **conn)
{
	return domain->transport->accept(domain, options, knock, conn);
}

void
fabric_conn_established(struct fabric_conn *conn)
{
	if (conn->state == FABRIC_CONNECTING) {
		conn->domain->connecting--;
		conn->state = FABRIC_CONNECTED;
		conn->options.connected(conn->options.owner);
	}
}

void
fabric_conn_finish(struct fabric_conn *conn)
{
	while (!TAILQ_EMPTY(&conn->posted)) {
		fabric_transfer_end(TAILQ_FIRST(&conn->posted), -ECONNRESET);
	}
	LIST_REMOVE(conn, closing_link);
	conn->options.closed(conn->options.owner, conn->status);
	if (conn->filling != NULL) {
		on_sent(conn->filling, -ECANCELED);
	}
	free(conn);
}
