/* A connection: its endpoint, its message buffers and its transfers. */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "fabric/internal.h"
#include "util/util.h"

struct message_buffer {
	struct fabric_transfer transfer;
	char *bytes;
};

struct fabric_conn {
	struct fabric_domain *domain;
	struct fabric_conn_options options;
	struct fid_ep *ep;
	enum {
		CONNECTING,
		CONNECTED,
		CLOSING
	} state;
	int status;
	LIST_HEAD(, fabric_transfer) transfers;
	LIST_ENTRY(fabric_conn) closing_link;

	/* Mapped, so that a quiet connection occupies only the pages that it has touched. */
	char *memory;
	size_t memory_bytes;
	struct fabric_region *region;
	struct message_buffer receives[FABRIC_RECEIVE_BUFFERS];
	struct message_buffer sends[FABRIC_SEND_BUFFERS];
	struct message_buffer *free_sends[FABRIC_SEND_BUFFERS];
	unsigned free_send_count;
	bool send_wanted;
	/* The buffer that the owner is filling must not change under it when another comes free. */
	struct message_buffer *filling;
};

void
fabric_disconnect(struct fabric_conn *conn, int status)
{
	if (conn->state == CLOSING) {
		return;
	}
	conn->domain->connecting -= conn->state == CONNECTING;
	conn->state = CLOSING;
	conn->status = status;
	LIST_INSERT_HEAD(&conn->domain->closing, conn, closing_link);
}

/* Keeps track of a transfer. If it could not be posted, it ends when the connection closes. */
static void
track(struct fabric_conn *conn, struct fabric_transfer *transfer, ssize_t posted)
{
	transfer->conn = conn;
	LIST_INSERT_HEAD(&conn->transfers, transfer, link);
	if (posted != 0) {
		fabric_disconnect(conn, -ECONNRESET);
	}
}

void
fabric_transfer_end(struct fabric_transfer *transfer, int status, size_t received_bytes)
{
	LIST_REMOVE(transfer, link);
	transfer->received_bytes = received_bytes;
	if (status != 0) {
		fabric_disconnect(transfer->conn,
				  transfer->conn->state == CONNECTING ? -ECONNREFUSED : status);
	}
	transfer->done(transfer, status);
}

static void
post_receive(struct fabric_conn *conn, struct message_buffer *buffer)
{
	track(conn, &buffer->transfer,
	      fi_recv(conn->ep, buffer->bytes, conn->options.receive_bytes,
		      fabric_region_descriptor(conn->region), 0, &buffer->transfer));
}

static void
on_received(struct fabric_transfer *transfer, int status)
{
	struct message_buffer *buffer = BB_CONTAINER_OF(transfer, struct message_buffer, transfer);
	struct fabric_conn *conn = transfer->conn;

	if (status == 0 && conn->state != CLOSING) {
		conn->options.received(conn->options.owner, buffer->bytes, transfer->received_bytes);
	}
	if (conn->state != CLOSING) {
		post_receive(conn, buffer);
	}
}

static void
on_sent(struct fabric_transfer *transfer, int status)
{
	struct fabric_conn *conn = transfer->conn;

	conn->free_sends[conn->free_send_count++] =
		BB_CONTAINER_OF(transfer, struct message_buffer, transfer);
	if (status == 0 && conn->send_wanted && conn->state == CONNECTED) {
		conn->send_wanted = false;
		conn->options.sendable(conn->options.owner);
	}
}

void *
fabric_send_buffer(struct fabric_conn *conn)
{
	if (conn->filling == NULL && conn->free_send_count > 0) {
		conn->filling = conn->free_sends[--conn->free_send_count];
	}
	conn->send_wanted = conn->filling == NULL;
	return conn->state == CONNECTED && conn->filling != NULL ? conn->filling->bytes : NULL;
}

void
fabric_send(struct fabric_conn *conn, size_t size)
{
	struct message_buffer *buffer = conn->filling;

	conn->filling = NULL;
	track(conn, &buffer->transfer,
	      conn->state != CONNECTED
		      ? -1
		      : fi_send(conn->ep, buffer->bytes, size, fabric_region_descriptor(conn->region), 0,
				&buffer->transfer));
}

void
fabric_pull(struct fabric_conn *conn, struct fabric_transfer *transfer, struct fabric_region *region,
	    void *local, size_t size, struct fabric_remote remote)
{
	track(conn, transfer,
	      conn->state == CLOSING ? -1
				     : fi_read(conn->ep, local, size, fabric_region_descriptor(region), 0,
					       remote.address, remote.key, transfer));
}

void
fabric_push(struct fabric_conn *conn, struct fabric_transfer *transfer, struct fabric_region *region,
	    void *local, size_t size, struct fabric_remote remote)
{
	track(conn, transfer,
	      conn->state == CLOSING ? -1
				     : fi_write(conn->ep, local, size, fabric_region_descriptor(region), 0,
						remote.address, remote.key, transfer));
}

static void
free_conn(struct fabric_conn *conn)
{
	fabric_deregister(conn->region);
	munmap(conn->memory, conn->memory_bytes);
	free(conn);
}

static struct fabric_conn *
allocate_conn(struct fabric_domain *domain, const struct fabric_conn_options *options)
{
	struct fabric_conn *conn = calloc(1, sizeof(*conn));

	if (conn == NULL) {
		return NULL;
	}
	conn->domain = domain;
	conn->options = *options;
	conn->memory_bytes =
		FABRIC_SEND_BUFFERS * options->send_bytes + FABRIC_RECEIVE_BUFFERS * options->receive_bytes;
	conn->memory =
		mmap(NULL, conn->memory_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (conn->memory == MAP_FAILED) {
		free(conn);
		return NULL;
	}
	madvise(conn->memory, conn->memory_bytes, MADV_NOHUGEPAGE);
	if (fabric_register(domain, conn->memory, conn->memory_bytes, FABRIC_LOCAL, &conn->region, NULL) !=
	    0) {
		free_conn(conn);
		return NULL;
	}
	char *next = conn->memory;

	for (unsigned i = 0; i < FABRIC_SEND_BUFFERS; i++, next += options->send_bytes) {
		conn->sends[i] = (struct message_buffer){.transfer.done = on_sent, .bytes = next};
		conn->free_sends[conn->free_send_count++] = &conn->sends[i];
	}
	for (unsigned i = 0; i < FABRIC_RECEIVE_BUFFERS; i++, next += options->receive_bytes) {
		conn->receives[i] = (struct message_buffer){.transfer.done = on_received, .bytes = next};
	}
	return conn;
}

/* Once there is an endpoint, any failure is reported through `closed`. */
static int
open_conn(struct fabric_domain *domain, const struct fabric_conn_options *options, struct fi_info *info,
	  struct fabric_conn **result)
{
	struct fabric_conn *conn = allocate_conn(domain, options);

	if (conn == NULL) {
		return -ENOMEM;
	}
	if (fi_endpoint(domain->domain, info, &conn->ep, conn) != 0) {
		free_conn(conn);
		return -EIO;
	}
	domain->connecting++;
	if (fi_ep_bind(conn->ep, &domain->eq->fid, 0) != 0 ||
	    fi_ep_bind(conn->ep, &domain->cq->fid, FI_TRANSMIT | FI_RECV) != 0 || fi_enable(conn->ep) != 0) {
		fabric_disconnect(conn, -EIO);
	}
	for (unsigned i = 0; i < FABRIC_RECEIVE_BUFFERS && conn->state != CLOSING; i++) {
		post_receive(conn, &conn->receives[i]);
	}
	*result = conn;
	return 0;
}

int
fabric_connect(struct fabric_domain *domain, const struct fabric_conn_options *options, const void *greeting,
	       size_t greeting_bytes, struct fabric_conn **conn)
{
	int rc = open_conn(domain, options, domain->info, conn);

	if (rc == 0 && (*conn)->state != CLOSING &&
	    fi_connect((*conn)->ep, domain->info->dest_addr, greeting, greeting_bytes) != 0) {
		fabric_disconnect(*conn, -ECONNREFUSED);
	}
	return rc;
}

int
fabric_accept(struct fabric_domain *domain, const struct fabric_conn_options *options,
	      struct fabric_knock *knock, struct fabric_conn **conn)
{
	int rc = open_conn(domain, options, knock->info, conn);

	if (rc != 0) {
		fabric_reject(knock);
		return rc;
	}
	if ((*conn)->state != CLOSING && fi_accept((*conn)->ep, NULL, 0) != 0) {
		fabric_disconnect(*conn, -ECONNABORTED);
	}
	fi_freeinfo(knock->info);
	free(knock);
	return 0;
}

void
fabric_conn_established(struct fabric_conn *conn)
{
	if (conn->state == CONNECTING) {
		conn->domain->connecting--;
		conn->state = CONNECTED;
		conn->options.connected(conn->options.owner);
	}
}

struct fabric_conn *
fabric_conn_begin_close(struct fabric_domain *domain)
{
	struct fabric_conn *conn = LIST_FIRST(&domain->closing);

	if (conn != NULL) {
		LIST_REMOVE(conn, closing_link);
		fi_close(&conn->ep->fid);
	}
	return conn;
}

void
fabric_conn_end_close(struct fabric_conn *conn)
{
	while (!LIST_EMPTY(&conn->transfers)) {
		fabric_transfer_end(LIST_FIRST(&conn->transfers), -ECONNRESET, 0);
	}
	conn->options.closed(conn->options.owner, conn->status);
	free_conn(conn);
}
