/*
 * Opens a domain or a listener, on the transport that suits the provider. Only this file names the
 * transports.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "fabric/internal.h"

#define GREETING_TIMEOUT_US 100000

static const struct fabric_transport *
transport_of(const struct fi_info *info)
{
	return info->ep_attr->type == FI_EP_RDM ? &fabric_rdm_transport : &fabric_msg_transport;
}

int
fabric_domain_open(const struct fabric_address *peer, const char *choice, struct fabric_domain **domain,
		   struct bb_error *error)
{
	struct fi_info *info = NULL;

	return fabric_find_route(peer, choice, &info, error)
		       ?: fabric_domain_from(transport_of(info), info, peer, domain, error);
}

int
fabric_listen(const union bb_address *host, const char *choice, enum fabric_endpoint endpoint,
	      struct fabric_listener **result, struct bb_error *error)
{
	struct fi_info *info;
	int rc = fabric_find_source(host, choice, endpoint, &info, error);

	if (rc != 0) {
		return rc;
	}
	struct fabric_listener *listener = calloc(1, transport_of(info)->listener_bytes);

	if (listener == NULL) {
		fi_freeinfo(info);
		return bb_fail(error, -ENOMEM, "no memory for the fabric's listener");
	}
	listener->transport = transport_of(info);
	listener->info = info;
	snprintf(listener->name, sizeof(listener->name), "%s:%s", info->fabric_attr->prov_name,
		 info->domain_attr->name);
	struct bb_error cause;

	rc = listener->transport->listen(listener, &cause);
	if (rc != 0) {
		bb_error_set(error, "cannot listen on the fabric %s at %s: %s", listener->name,
			     bb_address_format(host).host, cause.text);
		fabric_listener_close(listener);
		return -EIO;
	}
	fabric_bound_greeting_time(&listener->address, GREETING_TIMEOUT_US);
	*result = listener;
	return 0;
}
