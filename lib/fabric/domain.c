/* A domain: finding a provider, registering memory, and polling its queues. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "fabric/internal.h"
#include "util/random.h"
#include "util/util.h"

#define API_VERSION FI_VERSION(1, 17)
#define CQ_ENTRIES 16384
#define POLL_BATCH 64
#define POLLS_PER_EVENT 4096

static void
describe_needs(struct fi_info *hints)
{
	hints->caps = FI_MSG | FI_RMA;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = FI_EP_MSG;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	hints->tx_attr->msg_order = FI_ORDER_SAS | FI_ORDER_SAW;
	hints->rx_attr->msg_order = FI_ORDER_SAS | FI_ORDER_SAW;
	hints->tx_attr->size = 2 * FABRIC_TRANSFERS_MAX;
	hints->rx_attr->size = 4 * FABRIC_RECEIVE_BUFFERS;
}

int
fabric_find(const char *choice, const char *source, const struct fabric_address *peer, struct fi_info **info)
{
	struct fi_info *hints = fi_allocinfo();
	size_t provider_length = strcspn(choice, ":");

	if (hints == NULL) {
		return -ENOMEM;
	}
	describe_needs(hints);
	hints->fabric_attr->prov_name = strndup(choice, provider_length);
	if (choice[provider_length] == ':') {
		hints->domain_attr->name = strdup(choice + provider_length + 1);
	}
	if (peer != NULL && (hints->dest_addr = malloc(sizeof(peer->bytes))) != NULL) {
		memcpy(hints->dest_addr, peer->bytes, sizeof(peer->bytes));
		hints->dest_addrlen = bb_min(peer->length, sizeof(peer->bytes));
		hints->addr_format = peer->format;
	}
	int rc = fi_getinfo(API_VERSION, source, source != NULL ? "0" : NULL, source != NULL ? FI_SOURCE : 0,
			    hints, info);

	fi_freeinfo(hints);
	return rc;
}

static int
open_queues(struct fabric_domain *domain)
{
	struct fi_cq_attr cq = {.size = CQ_ENTRIES, .format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_FD};
	struct fi_eq_attr eq = {.wait_obj = FI_WAIT_NONE};

	return fi_fabric(domain->info->fabric_attr, &domain->fabric, NULL)
		       ?: fi_domain(domain->fabric, domain->info, &domain->domain, NULL)
		       ?: fi_eq_open(domain->fabric, &eq, &domain->eq, NULL)
		       ?: fi_cq_open(domain->domain, &cq, &domain->cq, NULL)
		       ?: fi_control(&domain->cq->fid, FI_GETWAIT, &domain->wait_fd);
}

int
fabric_domain_from(struct fi_info *info, struct fabric_domain **result, struct bb_error *error)
{
	struct fabric_domain *domain = calloc(1, sizeof(*domain));

	if (domain == NULL || info == NULL) {
		free(domain);
		fi_freeinfo(info);
		return bb_fail(error, -ENOMEM, "no memory for a fabric domain");
	}
	domain->info = info;

	int rc = getrandom(&domain->key_state, sizeof(domain->key_state), 0) < 0 ? -errno
										 : open_queues(domain);

	if (rc != 0) {
		bb_error_set(error, "cannot open the fabric %s:%s: %s", info->fabric_attr->prov_name,
			     info->domain_attr->name, fi_strerror(-rc));
		fabric_domain_close(domain);
		return -EIO;
	}
	*result = domain;
	return 0;
}

int
fabric_domain_open(const struct fabric_address *peer, const char *choice, struct fabric_domain **domain,
		   struct bb_error *error)
{
	const char *name = choice[0] != '\0' ? choice : peer->provider;
	struct fi_info *info;

	if (strcspn(name, ":") != strlen(peer->provider) ||
	    strncmp(name, peer->provider, strlen(peer->provider)) != 0) {
		return bb_fail(error, -ENODEV, "the target's fabric is %s, not \"%s\"; unset BBIO_FABRIC",
			       peer->provider, name);
	}
	int rc = fabric_find(name, NULL, peer, &info);

	if (rc != 0 && choice[0] != '\0') {
		return bb_fail(
			error, -ENODEV,
			"libfabric has no \"%s\" on this node that reaches the target; change BBIO_FABRIC",
			name);
	}
	if (rc != 0) {
		return bb_fail(error, -EPROTONOSUPPORT,
			       "libfabric has no \"%s\" on this node that reaches the target, so only slow, "
			       "synchronous I/O works; check FI_PROVIDER and fi_info",
			       name);
	}
	return fabric_domain_from(info, domain, error);
}

void
fabric_domain_close(struct fabric_domain *domain)
{
	struct fid *parts[] = {(struct fid *)domain->cq, (struct fid *)domain->domain,
			       (struct fid *)domain->eq, (struct fid *)domain->fabric};

	for (size_t i = 0; i < BB_COUNT_OF(parts); i++) {
		if (parts[i] != NULL) {
			fi_close(parts[i]);
		}
	}
	fi_freeinfo(domain->info);
	free(domain);
}

int
fabric_register(struct fabric_domain *domain, void *memory, size_t size, enum fabric_access access,
		struct fabric_region **region, struct fabric_remote *remote)
{
	static const uint64_t rights[] = {
		[FABRIC_LOCAL] = FI_SEND | FI_RECV | FI_READ | FI_WRITE,
		[FABRIC_REMOTE_READ] = FI_REMOTE_READ,
		[FABRIC_REMOTE_WRITE] = FI_REMOTE_WRITE,
	};
	int mode = domain->info->domain_attr->mr_mode;
	struct fid_mr *mr = NULL;

	if (access != FABRIC_LOCAL || (mode & FI_MR_LOCAL)) {
		int rc = fi_mr_reg(domain->domain, memory, size, rights[access], 0,
				   bb_random(&domain->key_state), 0, &mr, NULL);

		if (rc != 0) {
			return rc == -FI_EFAULT ? -EFAULT : -ENOMEM;
		}
	}
	if (access != FABRIC_LOCAL) {
		remote->address = mode & FI_MR_VIRT_ADDR ? (uintptr_t)memory : 0;
		remote->key = fi_mr_key(mr);
	}
	*region = (struct fabric_region *)mr;
	return 0;
}

void
fabric_deregister(struct fabric_region *region)
{
	if (region != NULL) {
		fi_close(&((struct fid_mr *)region)->fid);
	}
}

void *
fabric_region_descriptor(struct fabric_region *region)
{
	return region != NULL ? fi_mr_desc((struct fid_mr *)region) : NULL;
}

static int
poll_completions(struct fabric_domain *domain)
{
	struct fi_cq_msg_entry entries[POLL_BATCH];
	struct fi_cq_err_entry failure = {0};
	ssize_t count = fi_cq_read(domain->cq, entries, POLL_BATCH);

	for (ssize_t i = 0; i < count; i++) {
		fabric_transfer_end(entries[i].op_context, 0, entries[i].len);
	}
	if (count == -FI_EAVAIL && fi_cq_readerr(domain->cq, &failure, 0) == 1) {
		if (failure.op_context != NULL) {
			fabric_transfer_end(failure.op_context, -ECONNRESET, 0);
		}
		return 1;
	}
	return count > 0 ? (int)count : 0;
}

static bool
poll_event(struct fabric_domain *domain)
{
	struct fi_eq_err_entry failure = {0};
	union fabric_event event;
	uint32_t kind;
	ssize_t rc = fi_eq_read(domain->eq, &kind, &event, sizeof(event), 0);

	if (rc == -FI_EAVAIL && fi_eq_readerr(domain->eq, &failure, 0) > 0) {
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
poll_events(struct fabric_domain *domain)
{
	int count = 0;

	domain->polls_since_event = 0;
	while (poll_event(domain)) {
		count++;
	}
	return count;
}

/*
 * Providers differ on whether closing an endpoint reports or forgets its operations. Reading until nothing
 * is left would never end beside a busy peer, but what was queued at the close is at most the queue's size.
 */
static void
drain_completions(struct fabric_domain *domain)
{
	int count = 1;

	for (int total = 0; count > 0 && total < CQ_ENTRIES; total += count) {
		count = poll_completions(domain);
	}
}

int
fabric_poll(struct fabric_domain *domain)
{
	int count = 0;

	if (domain->connecting > 0 || !LIST_EMPTY(&domain->closing) ||
	    ++domain->polls_since_event >= POLLS_PER_EVENT) {
		count += poll_events(domain);
	}
	for (struct fabric_conn *conn; (conn = fabric_conn_begin_close(domain)) != NULL; count++) {
		drain_completions(domain);
		fabric_conn_end_close(conn);
	}
	return count + poll_completions(domain);
}

int
fabric_prepare_wait(struct fabric_domain *domain)
{
	struct fid *cq = &domain->cq->fid;

	if (!LIST_EMPTY(&domain->closing) || fi_trywait(domain->fabric, &cq, 1) != 0) {
		return -EAGAIN;
	}
	/* A sleep stands for many polls. */
	domain->polls_since_event += POLLS_PER_EVENT / 64;
	return domain->wait_fd;
}
