/* Choosing a provider and a type of endpoint, and the addresses that they use. */
#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "fabric/internal.h"
#include "util/util.h"

/* Only from 1.18 on does efa use its devices' RDMA unasked. */
#define API_VERSION (fi_version() >= FI_VERSION(1, 18) ? FI_VERSION(1, 18) : FI_VERSION(1, 17))

const char *const fabric_endpoint_names[] = {"msg", "rdm", NULL};

/* Best first. A node with one of the first two may also have verbs devices, for its storage network. */
static const char *const providers[] = {"cxi", "efa", "verbs", "tcp"};

static bool
is_ip(uint32_t format)
{
	return format == FI_SOCKADDR || format == FI_SOCKADDR_IN || format == FI_SOCKADDR_IN6;
}

static struct fi_info *
describe_needs(const char *choice, enum fabric_endpoint endpoint)
{
	struct fi_info *hints = fi_allocinfo();
	size_t provider_length = strcspn(choice, ":");

	if (hints == NULL) {
		return NULL;
	}
	hints->fabric_attr->prov_name = strndup(choice, provider_length);
	if (choice[provider_length] == ':') {
		hints->domain_attr->name = strdup(choice + provider_length + 1);
	}
	hints->caps = FI_MSG | FI_RMA;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	if (endpoint == FABRIC_MSG) {
		hints->ep_attr->type = FI_EP_MSG;
		hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS | FI_ORDER_SAW;
		hints->tx_attr->size = 2 * FABRIC_TRANSFERS_MAX;
		hints->rx_attr->size = 4 * FABRIC_RECEIVE_BUFFERS;
	} else {
		/* Neither cxi nor efa keeps a send behind a write. */
		hints->ep_attr->type = FI_EP_RDM;
		hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
		hints->domain_attr->mr_mode |= FI_MR_ENDPOINT;
	}
	return hints;
}

static struct fi_info *
find_at(const char *host, const char *choice, enum fabric_endpoint endpoint)
{
	struct fi_info *hints = describe_needs(choice, endpoint);
	struct fi_info *info = NULL;

	/* A fabric with addresses of its own has nothing to do with the control port's. */
	if (hints != NULL && fi_getinfo(API_VERSION, host, "0", FI_SOURCE, hints, &info) != 0 &&
	    fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info) == 0 &&
	    (endpoint == FABRIC_MSG || is_ip(info->addr_format))) {
		fi_freeinfo(info);
		info = NULL;
	}
	fi_freeinfo(hints);
	return info;
}

/* Where a provider has both, MSG is better: it reports a dead peer, and lets one be dropped alone. */
static struct fi_info *
find_best_at(const char *host, const char *choice, enum fabric_endpoint endpoint)
{
	struct fi_info *info = endpoint != FABRIC_RDM ? find_at(host, choice, FABRIC_MSG) : NULL;

	return info == NULL && endpoint != FABRIC_MSG ? find_at(host, choice, FABRIC_RDM) : info;
}

int
fabric_find_source(const union bb_address *host, const char *choice, enum fabric_endpoint endpoint,
		   struct fi_info **info, struct bb_error *error)
{
	struct bb_address_text source = bb_address_format(host);
	const char *name = choice == NULL && bb_address_is_loopback(host) ? "tcp" : choice;

	*info = name != NULL ? find_best_at(source.host, name, endpoint) : NULL;
	for (size_t i = 0; name == NULL && *info == NULL && i < BB_COUNT_OF(providers); i++) {
		*info = find_best_at(source.host, providers[i], endpoint);
	}
	if (*info != NULL) {
		return 0;
	}
	return bb_fail(
		error, -ENODEV,
		"libfabric has no \"%s\" with %s endpoints on %s; pass --fabric tcp, or another address",
		name != NULL ? name : "tcp",
		endpoint == FABRIC_ANY ? "msg or rdm" : fabric_endpoint_names[endpoint], source.host);
}

static int
aim(struct fi_info *info, const struct fabric_address *peer)
{
	free(info->dest_addr);
	info->dest_addr = malloc(sizeof(peer->bytes));
	if (info->dest_addr == NULL) {
		return -ENOMEM;
	}
	memcpy(info->dest_addr, peer->bytes, sizeof(peer->bytes));
	info->dest_addrlen = bb_min(peer->length, sizeof(peer->bytes));
	return 0;
}

/* `domain` is empty, or a colon and its name. */
static int
find_towards(const struct fabric_address *peer, const char *domain, struct fi_info **info)
{
	char choice[256];

	snprintf(choice, sizeof(choice), "%s%s", peer->provider, domain);

	struct fi_info *hints = describe_needs(choice, peer->endpoint);
	int rc = hints != NULL ? 0 : -ENOMEM;

	if (rc == 0) {
		hints->addr_format = peer->format;
		rc = peer->endpoint == FABRIC_MSG || is_ip(peer->format) ? aim(hints, peer) : 0;
	}
	rc = rc ?: fi_getinfo(API_VERSION, NULL, NULL, 0, hints, info);
	fi_freeinfo(hints);
	return rc;
}

int
fabric_find_route(const struct fabric_address *peer, const char *choice, struct fi_info **info,
		  struct bb_error *error)
{
	size_t length = strcspn(choice, ":");

	if (peer->endpoint >= FABRIC_ANY) {
		return bb_fail(error, -EPROTONOSUPPORT,
			       "the target's type of endpoint is unknown here, so only slow, synchronous I/O "
			       "works; upgrade the client");
	}
	/* "verbs" also names "verbs;ofi_rxm". */
	if (length > 0 && (strncmp(choice, peer->provider, length) != 0 ||
			   (peer->provider[length] != '\0' && peer->provider[length] != ';'))) {
		return bb_fail(error, -ENODEV, "the target's fabric is %s, not \"%s\"; unset BBIO_FABRIC",
			       peer->provider, choice);
	}
	if (find_towards(peer, choice + length, info) == 0) {
		return 0;
	}
	if (choice[0] != '\0') {
		return bb_fail(
			error, -ENODEV,
			"libfabric has no \"%s\" on this node that reaches the target; change BBIO_FABRIC",
			choice);
	}
	return bb_fail(error, -EPROTONOSUPPORT,
		       "libfabric has no \"%s\" on this node that reaches the target, so only slow, "
		       "synchronous I/O works; check fi_info, and BBIO_FI_PROVIDER or FI_PROVIDER",
		       peer->provider);
}

int
fabric_address_of(const struct fi_info *info, struct fid *endpoint, struct fabric_address *address)
{
	size_t length = sizeof(address->bytes);

	*address = (struct fabric_address){
		.format = info->addr_format,
		.endpoint = info->ep_attr->type == FI_EP_RDM ? FABRIC_RDM : FABRIC_MSG,
	};
	snprintf(address->provider, sizeof(address->provider), "%s", info->fabric_attr->prov_name);

	int rc = fi_getname(endpoint, address->bytes, &length);

	address->length = (uint16_t)length;
	return rc;
}

void
fabric_address_narrow(struct fabric_address *address, const void *host)
{
	union bb_address own, reached;

	memcpy(&own, address->bytes, sizeof(own));
	memcpy(&reached, host, sizeof(reached));
	if (!is_ip(address->format) || own.any.sa_family != reached.any.sa_family) {
		return;
	}
	if (own.any.sa_family == AF_INET && own.v4.sin_addr.s_addr == INADDR_ANY) {
		own.v4.sin_addr = reached.v4.sin_addr;
	} else if (own.any.sa_family == AF_INET6 && IN6_IS_ADDR_UNSPECIFIED(&own.v6.sin6_addr)) {
		own.v6.sin6_addr = reached.v6.sin6_addr;
	}
	memcpy(address->bytes, &own, sizeof(own));
}

/*
 * The tcp provider reads a greeting with a blocking recv. Accepted sockets inherit this timeout. The provider
 * does not tell its socket, so it is found by its address.
 */
void
fabric_bound_greeting_time(const struct fabric_address *address, unsigned timeout_us)
{
	const struct timeval timeout = {.tv_usec = timeout_us};
	bool has_socket = is_ip(address->format) && strncmp(address->provider, "verbs", strlen("verbs")) != 0;
	DIR *descriptors = has_socket ? opendir("/proc/self/fd") : NULL;

	if (descriptors == NULL) {
		return;
	}
	for (struct dirent *entry; (entry = readdir(descriptors)) != NULL;) {
		int fd = (int)strtol(entry->d_name, NULL, 10);
		union bb_address bound;
		socklen_t length = sizeof(bound);

		if (getsockname(fd, &bound.any, &length) == 0 && length == address->length &&
		    memcmp(&bound, address->bytes, length) == 0) {
			setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
			break;
		}
	}
	closedir(descriptors);
}
