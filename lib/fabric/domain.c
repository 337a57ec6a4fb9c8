/* A domain: opening it, polling its completions, and sleeping on it. */
#include <errno.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "fabric/internal.h"

#define CQ_ENTRIES 16384
#define POLL_BATCH 64
#define TIMER_SLEEP_NS 100000

/*
 * efa has no wait objects, and rxm's goes on using an endpoint that is closed. There, a timer wakes a
 * sleeper.
 */
static int
open_completion_queue(struct fabric_domain *domain)
{
	struct fi_cq_attr cq = {.size = CQ_ENTRIES, .format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_FD};
	bool is_rxm = domain->info->ep_attr->protocol == FI_PROTO_RXM;
	int rc = is_rxm ? -FI_ENOSYS : fi_cq_open(domain->domain, &cq, &domain->cq, NULL);

	if (rc != -FI_ENOSYS && rc != -FI_EINVAL) {
		return rc ?: fi_control(&domain->cq->fid, FI_GETWAIT, &domain->wait_fd);
	}
	cq.wait_obj = FI_WAIT_NONE;
	domain->wait_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
	domain->wait_is_timer = domain->wait_fd >= 0;
	return domain->wait_is_timer ? fi_cq_open(domain->domain, &cq, &domain->cq, NULL) : -errno;
}

static int
open_parts(struct fabric_domain *domain)
{
	if (getrandom(&domain->key_state, sizeof(domain->key_state), 0) < 0) {
		return -errno;
	}
	return fi_fabric(domain->info->fabric_attr, &domain->fabric, NULL)
		       ?: fi_domain(domain->fabric, domain->info, &domain->domain, NULL)
		       ?: open_completion_queue(domain)
		       ?: domain->transport->open(domain);
}

int
fabric_domain_from(const struct fabric_transport *transport, struct fi_info *info,
		   const struct fabric_address *peer, struct fabric_domain **result, struct bb_error *error)
{
	struct fabric_domain *domain = info != NULL ? calloc(1, transport->domain_bytes) : NULL;

	if (domain == NULL) {
		fi_freeinfo(info);
		return bb_fail(error, -ENOMEM, "no memory for a fabric domain");
	}
	domain->transport = transport;
	domain->info = info;
	TAILQ_INIT(&domain->spare_sends);
	if (peer != NULL) {
		domain->peer = *peer;
	}
	int rc = open_parts(domain);

	if (rc != 0) {
		bb_error_set(error, "cannot open the fabric %s:%s: %s", info->fabric_attr->prov_name,
			     info->domain_attr->name, fi_strerror(-rc));
		fabric_domain_close(domain);
		return -EIO;
	}
	*result = domain;
	return 0;
}

void
fabric_domain_close(struct fabric_domain *domain)
{
	if (domain->transport->close != NULL) {
		domain->transport->close(domain);
	}
	fabric_buffers_free(domain);
	fabric_close_part(domain->cq);
	fabric_close_part(domain->domain);
	fabric_close_part(domain->eq);
	fabric_close_part(domain->fabric);
	if (domain->wait_is_timer) {
		close(domain->wait_fd);
	}
	fi_freeinfo(domain->info);
	free(domain);
}

static int
poll_completions(struct fabric_domain *domain)
{
	struct fi_cq_msg_entry entries[POLL_BATCH];
	ssize_t count = domain->is_spent ? 0 : fi_cq_read(domain->cq, entries, POLL_BATCH);

	for (ssize_t i = 0; i < count; i++) {
		struct fabric_transfer *transfer = entries[i].op_context;

		if (transfer->action == FABRIC_RECEIVE) {
			transfer->size = entries[i].len;
		}
		fabric_transfer_end(transfer, 0);
	}
	if (count != -FI_EAVAIL) {
		return count > 0 ? (int)count : 0;
	}
	struct fi_cq_err_entry failure = {0};

	if (fi_cq_readerr(domain->cq, &failure, 0) != 1) {
		return 0;
	}
	if (failure.op_context != NULL) {
		fabric_transfer_end(failure.op_context, -ECONNRESET);
	}
	return 1;
}

/*
 * Providers differ on whether closing an endpoint reports or forgets its operations. Reading until nothing
 * is left would never end beside a busy peer, but what was queued at the close is at most the queue's size.
 */
void
fabric_drain(struct fabric_domain *domain)
{
	int count = 1;

	for (int total = 0; count > 0 && total < CQ_ENTRIES; total += count) {
		count = poll_completions(domain);
	}
}

int
fabric_poll(struct fabric_domain *domain)
{
	int count = domain->transport->tend(domain);

	return count + poll_completions(domain);
}

int
fabric_prepare_wait(struct fabric_domain *domain)
{
	const struct itimerspec soon = {.it_value.tv_nsec = TIMER_SLEEP_NS};
	struct fid *cq = &domain->cq->fid;

	if (!domain->transport->may_sleep(domain)) {
		return -EAGAIN;
	}
	int rc = domain->wait_is_timer ? timerfd_settime(domain->wait_fd, 0, &soon, NULL)
				       : fi_trywait(domain->fabric, &cq, 1);

	return rc == 0 ? domain->wait_fd : -EAGAIN;
}
