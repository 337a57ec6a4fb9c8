/* Where clients knock. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "fabric/internal.h"

#define GREETING_TIMEOUT_US 100000

int
fabric_listen(const union bb_address *host, const char *choice, enum fabric_endpoint endpoint,
	      struct fabric_listener **result, struct bb_error *error)
{
	struct fi_info *info;
	int rc = fabric_find_source(host, choice, endpoint, &info, error);

	if (rc != 0) {
		return rc;
	}
	struct fabric_listener *listener = calloc(1, fabric_transport_of(info)->listener_bytes);

	if (listener == NULL) {
		fi_freeinfo(info);
		return bb_fail(error, -ENOMEM, "no memory for the fabric's listener");
	}
	listener->transport = fabric_transport_of(info);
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

void
fabric_listener_close(struct fabric_listener *listener)
{
	listener->transport->stop_listening(listener);
	fi_freeinfo(listener->info);
	free(listener);
}

int
fabric_domain_open_beside(struct fabric_listener *listener, struct fabric_domain **domain,
			  struct bb_error *error)
{
	return fabric_domain_from(fi_dupinfo(listener->info), NULL, domain, error);
}

const char *
fabric_listener_name(const struct fabric_listener *listener)
{
	return listener->name;
}

enum fabric_endpoint
fabric_listener_endpoint(const struct fabric_listener *listener)
{
	return listener->address.endpoint;
}

void
fabric_listener_address(const struct fabric_listener *listener, const union bb_address *reached,
			struct fabric_address *address)
{
	*address = listener->address;
	fabric_address_narrow(address, reached);
}

struct fabric_knock *
fabric_listener_next(struct fabric_listener *listener, int timeout_ms, void *greeting, size_t greeting_bytes)
{
	return listener->transport->next_knock(listener, timeout_ms, greeting, greeting_bytes);
}

void
fabric_reject(struct fabric_knock *knock)
{
	knock->transport->reject(knock);
}
