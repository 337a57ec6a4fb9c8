/* Where clients knock. */
#include <stdlib.h>

#include "fabric/internal.h"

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
	return fabric_domain_from(listener->transport, fi_dupinfo(listener->info), NULL, domain, error);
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
