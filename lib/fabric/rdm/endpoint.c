/* An RDM domain's endpoints, the buffers of its inbox, and the addresses of its peers. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "fabric/rdm/rdm.h"
#include "util/util.h"

/* The inbox has this many buffers and one more for each connection, up to the most. */
#define RECEIVES_MIN 4
#define RECEIVES_MAX 256

/* A reactor polls these endpoints, and a true greeting comes in one segment. */
#define GREETING_TIMEOUT_US 1

static void
leave_open_list(struct rdm_domain *domain, struct fabric_transfer *transfer)
{
	TAILQ_REMOVE(&domain->open_receives, transfer, link);
	domain->open_receive_count--;
	((struct fabric_buffer *)transfer)->unmatched = false;
}

/*
 * Buffers are matched in the order of their posting. So those that this one has overtaken are held by senders
 * in the middle of a message, who may have stopped there, and others take their place.
 */
static void
on_received(struct fabric_transfer *transfer, int status)
{
	struct fabric_buffer *receive = (struct fabric_buffer *)transfer;
	struct rdm_domain *domain = (struct rdm_domain *)receive->domain;

	while (receive->unmatched) {
		leave_open_list(domain, TAILQ_FIRST(&domain->open_receives));
	}
	if (status == 0) {
		rdm_receive(domain, transfer->local, transfer->size);
	}
	TAILQ_INSERT_HEAD(&domain->spare_receives, transfer, link);
	rdm_post_receives(domain);
}

void
rdm_post_receives(struct rdm_domain *domain)
{
	struct fid_ep *inbox = domain->base.endpoints[FABRIC_INBOX];
	uint64_t wanted = bb_min(RECEIVES_MIN + domain->conn_count, RECEIVES_MAX);
	struct fabric_transfer *transfer;

	while (inbox != NULL && domain->open_receive_count < wanted &&
	       (transfer = fabric_buffer_get(&domain->base, &domain->spare_receives, FABRIC_RECEIVE)) !=
		       NULL) {
		transfer->done = on_received;
		transfer->size = sizeof(struct rdm_header) + FABRIC_MESSAGE_MAX;
		if (fabric_transfer_post(transfer, inbox, FABRIC_INBOX, FI_ADDR_UNSPEC, false) != 0) {
			TAILQ_INSERT_HEAD(&domain->spare_receives, transfer, link);
			return;
		}
		TAILQ_INSERT_TAIL(&domain->open_receives, transfer, link);
		domain->open_receive_count++;
		((struct fabric_buffer *)transfer)->unmatched = true;
	}
}

int
rdm_open_endpoint(struct fabric_domain *base, unsigned slot)
{
	struct rdm_domain *domain = (struct rdm_domain *)base;
	struct fabric_address address;
	struct fid_ep *endpoint = NULL;

	if (base->endpoints[slot] != NULL) {
		return 0;
	}
	int rc = fi_endpoint(base->domain, base->info, &endpoint, NULL);

	if (rc != 0) {
		return rc;
	}
	rc = fi_ep_bind(endpoint, &domain->av->fid, 0)
		     ?: fi_ep_bind(endpoint, &base->cq->fid, FI_TRANSMIT | FI_RECV)
		     ?: fi_enable(endpoint)
		     ?: fabric_address_of(base->info, &endpoint->fid, &address);
	if (rc != 0) {
		fi_close(&endpoint->fid);
		return rc;
	}
	base->endpoints[slot] = endpoint;
	if (base->peer.length == 0) {
		fabric_bound_greeting_time(&address, GREETING_TIMEOUT_US);
	}
	if (slot == FABRIC_INBOX) {
		domain->address = address;
	}
	return 0;
}

/*
 * libfabric 2.1's tcp provider goes on watching a socket that the inbox had accepted and not yet read from.
 * If it ran again after the inbox has closed, and the sender's first bytes had come, it would use the freed
 * endpoint.
 */
void
rdm_close_endpoint(struct rdm_domain *domain, unsigned slot)
{
	struct fid_ep *endpoint = domain->base.endpoints[slot];

	if (endpoint == NULL) {
		return;
	}
	fabric_regions_unbind(&domain->base, slot);
	domain->base.endpoints[slot] = NULL;
	domain->base.is_spent |= slot == FABRIC_INBOX;
	fi_close(&endpoint->fid);
	fabric_drain(&domain->base);
}

struct rdm_peer *
rdm_peer_get(struct rdm_domain *domain, const struct fabric_address *address)
{
	struct rdm_peer *peer;

	if (address->length != domain->address.length) {
		return NULL;
	}
	LIST_FOREACH(peer, &domain->peers, link) {
		if (memcmp(peer->address.bytes, address->bytes, address->length) == 0) {
			peer->users++;
			return peer;
		}
	}
	peer = calloc(1, sizeof(*peer));
	if (peer == NULL || fi_av_insert(domain->av, address->bytes, 1, &peer->handle, 0, NULL) != 1) {
		free(peer);
		return NULL;
	}
	peer->users = 1;
	peer->address = *address;
	LIST_INSERT_HEAD(&domain->peers, peer, link);
	return peer;
}

void
rdm_peer_put(struct rdm_domain *domain, struct rdm_peer *peer)
{
	if (peer != NULL && --peer->users == 0) {
		fi_av_remove(domain->av, &peer->handle, 1, 0);
		LIST_REMOVE(peer, link);
		free(peer);
	}
}
