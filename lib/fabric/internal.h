/* What the files of lib/fabric share. */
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

struct fabric_domain {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_cq *cq;
	struct fid_eq *eq;
	int wait_fd;
	uint64_t key_state;
	unsigned connecting;	    /* connections that wait for an event */
	unsigned polls_since_event; /* reading the event queue costs system calls, so it is done seldom */
	LIST_HEAD(, fabric_conn) closing;
};

struct fabric_knock {
	struct fid_pep *pep;
	struct fi_info *info;
};

/* An event, with room for the private data that comes with it. */
union fabric_event {
	struct fi_eq_cm_entry entry;
	char room[sizeof(struct fi_eq_cm_entry) + 256];
};

/* Endpoints of `choice` that start at `source` or lead to `peer`. The first is the best. */
int fabric_find(const char *choice, const char *source, const struct fabric_address *peer,
		struct fi_info **info);

/* Takes over `info`. */
int fabric_domain_from(struct fi_info *info, struct fabric_domain **domain, struct bb_error *error);

void *fabric_region_descriptor(struct fabric_region *region);

void fabric_conn_established(struct fabric_conn *conn);
void fabric_transfer_end(struct fabric_transfer *transfer, int status, size_t received_bytes);

/* Closing has two halves, between which the completions that name the connection are drained. */
struct fabric_conn *fabric_conn_begin_close(struct fabric_domain *domain);
void fabric_conn_end_close(struct fabric_conn *conn);
