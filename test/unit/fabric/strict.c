#include "strict.h"

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <stdio.h>

#define REGISTRATIONS_MAX 256
#define REFUSE_ONE_IN 3

bool strict_provider;
unsigned strict_offences;

int __real_fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		      const struct fi_info *hints, struct fi_info **info);
int __real_fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context);
typeof(__real_fi_getinfo) __wrap_fi_getinfo;
typeof(__real_fi_fabric) __wrap_fi_fabric;

/* The provider's tables of operations, and our copies of them. */
static struct {
	struct fi_ops_fabric fabric;
	struct fi_ops_domain domain;
	struct fi_ops_mr registering;
	struct fi_ops mr, endpoint;
	struct fi_ops_msg msg;
	struct fi_ops_rma rma;
} real, ours;

/* Points `table` at a copy of itself, in which operations can then be replaced. */
#define INTERPOSE(table, name) (real.name = ours.name = *(table), (table) = &ours.name)

static struct registration {
	struct fid *mr;
	const char *start;
	size_t size;
	struct fid *endpoint;
	bool enabled;
} registrations[REGISTRATIONS_MAX];

static void
require(bool condition, const char *rule)
{
	if (!condition) {
		fprintf(stderr, "broken rule: %s\n", rule);
		strict_offences++;
	}
}

static struct registration *
registration_of(const struct fid *mr)
{
	struct registration *registration = registrations;

	while (registration->mr != mr) {
		registration++;
	}
	return registration;
}

static int
bind_mr(struct fid *mr, struct fid *endpoint, uint64_t flags)
{
	require(flags == 0 && registration_of(mr)->endpoint == NULL, "a region is bound once");
	registration_of(mr)->endpoint = endpoint;
	return 0;
}

static int
enable_mr(struct fid *mr, int command, void *argument)
{
	struct registration *registration = registration_of(mr);

	(void)argument;
	require(command == FI_ENABLE && registration->endpoint != NULL, "a region is bound, then enabled");
	registration->enabled = true;
	((struct fid_mr *)mr)->key ^= UINT64_MAX;
	return 0;
}

static int
close_mr(struct fid *mr)
{
	*registration_of(mr) = (struct registration){0};
	return real.mr.close(mr);
}

static int
register_memory(struct fid *domain, const void *start, size_t size, uint64_t access, uint64_t offset,
		uint64_t key, uint64_t flags, struct fid_mr **mr, void *context)
{
	int rc = real.registering.reg(domain, start, size, access, offset, key, flags, mr, context);

	require(key <= UINT32_MAX, "a key fits mr_key_size");
	if (rc == 0) {
		*registration_of(NULL) =
			(struct registration){.mr = &(*mr)->fid, .start = start, .size = size};
		(*mr)->key ^= UINT64_MAX; /* of no use until it is enabled */
		INTERPOSE((*mr)->fid.ops, mr);
		ours.mr.bind = bind_mr;
		ours.mr.control = enable_mr;
		ours.mr.close = close_mr;
	}
	return rc;
}

/* Returns whether there is room for the transfer. */
static bool
admit(struct fid_ep *endpoint, const char *start, size_t size, void *descriptor)
{
	static unsigned count;
	bool found = false;

	for (struct registration *each = registrations; each < registrations + REGISTRATIONS_MAX; each++) {
		found |= each->enabled && fi_mr_desc((struct fid_mr *)each->mr) == descriptor &&
			 each->endpoint == &endpoint->fid && start >= each->start &&
			 start + size <= each->start + each->size;
	}
	require(found, "a buffer's descriptor is of an enabled region of that endpoint");
	return ++count % REFUSE_ONE_IN != 0;
}

static ssize_t
post_receive(struct fid_ep *endpoint, void *start, size_t size, void *descriptor, fi_addr_t peer,
	     void *context)
{
	admit(endpoint, start, size, descriptor);
	return real.msg.recv(endpoint, start, size, NULL, peer, context);
}

static ssize_t
post_send(struct fid_ep *endpoint, const void *start, size_t size, void *descriptor, fi_addr_t peer,
	  void *context)
{
	return admit(endpoint, start, size, descriptor)
		       ? real.msg.send(endpoint, start, size, NULL, peer, context)
		       : -FI_EAGAIN;
}

static ssize_t
post_read(struct fid_ep *endpoint, void *start, size_t size, void *descriptor, fi_addr_t peer,
	  uint64_t address, uint64_t key, void *context)
{
	return admit(endpoint, start, size, descriptor)
		       ? real.rma.read(endpoint, start, size, NULL, peer, address, key, context)
		       : -FI_EAGAIN;
}

static ssize_t
post_write(struct fid_ep *endpoint, const struct fi_msg_rma *message, uint64_t flags)
{
	require(flags & FI_DELIVERY_COMPLETE, "a write that a send must follow is confirmed");
	return admit(endpoint, message->msg_iov->iov_base, message->msg_iov->iov_len, *message->desc)
		       ? real.rma.writemsg(endpoint, message, flags)
		       : -FI_EAGAIN;
}

static int
close_endpoint(struct fid *endpoint)
{
	for (size_t i = 0; i < REGISTRATIONS_MAX; i++) {
		require(registrations[i].endpoint != endpoint, "an endpoint's regions are closed before it");
	}
	return real.endpoint.close(endpoint);
}

static int
open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **endpoint, void *context)
{
	int rc = real.domain.endpoint(domain, info, endpoint, context);

	if (rc == 0) {
		INTERPOSE((*endpoint)->fid.ops, endpoint);
		INTERPOSE((*endpoint)->msg, msg);
		INTERPOSE((*endpoint)->rma, rma);
		ours.endpoint.close = close_endpoint;
		ours.msg.recv = post_receive;
		ours.msg.send = post_send;
		ours.rma.read = post_read;
		ours.rma.write = NULL;
		ours.rma.writemsg = post_write;
	}
	return rc;
}

static int
open_cq(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **cq, void *context)
{
	return attr->wait_obj == FI_WAIT_NONE ? real.domain.cq_open(domain, attr, cq, context) : -FI_ENOSYS;
}

static int
open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain, void *context)
{
	int rc = real.fabric.domain(fabric, info, domain, context);

	if (rc == 0) {
		INTERPOSE((*domain)->ops, domain);
		INTERPOSE((*domain)->mr, registering);
		ours.domain.endpoint = open_endpoint;
		ours.domain.cq_open = open_cq;
		ours.registering.reg = register_memory;
	}
	return rc;
}

int
__wrap_fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	int rc = __real_fi_fabric(attr, fabric, context);

	if (rc == 0 && strict_provider) {
		INTERPOSE((*fabric)->ops, fabric);
		ours.fabric.domain = open_domain;
	}
	return rc;
}

int
__wrap_fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		  const struct fi_info *hints, struct fi_info **info)
{
	const int mode = FI_MR_LOCAL | FI_MR_ENDPOINT | FI_MR_ALLOCATED;

	if (!strict_provider) {
		return __real_fi_getinfo(version, node, service, flags, hints, info);
	}
	if (hints->ep_attr->type != FI_EP_RDM || hints->tx_attr->msg_order & FI_ORDER_SAW ||
	    (hints->domain_attr->mr_mode & mode) != mode) {
		return -FI_ENODATA;
	}
	int rc = __real_fi_getinfo(version, node, service, flags, hints, info);

	if (rc == 0) {
		(*info)->domain_attr->mr_mode = mode;
		(*info)->domain_attr->mr_key_size = sizeof(uint32_t);
	}
	return rc;
}
