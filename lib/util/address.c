#include "util/address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>

#include "util/units.h"
#include "util/util.h"

int
bb_host_port_parse(const char *text, size_t length, struct bb_host_port *parts, struct bb_error *error)
{
	const char *colon = memrchr(text, ':', length);
	const char *host = text;
	size_t host_length = colon != NULL ? (size_t)(colon - text) : 0;
	size_t port_length = length - host_length - 1;
	bool bracketed = host_length > 2 && host[0] == '[' && host[host_length - 1] == ']';
	char port[8] = "";
	uint64_t number;

	if (bracketed) {
		host++;
		host_length -= 2;
	}
	if (colon != NULL && port_length < sizeof(port)) {
		memcpy(port, colon + 1, port_length);
	}
	if (host_length == 0 || host_length >= sizeof(parts->host) ||
	    strcspn(host, bracketed ? " \t/[]" : " \t/[]:") < host_length ||
	    bb_parse_count(port, 0, UINT16_MAX, &number, NULL) != 0) {
		return bb_fail(error, -EINVAL, "\"%.*s\" is not HOST:PORT, as in 127.0.0.1:7420", (int)length,
			       text);
	}
	memcpy(parts->host, host, host_length);
	parts->host[host_length] = '\0';
	parts->port = (uint16_t)number;
	return 0;
}

static int
look_up(const char *host, union bb_address *address, struct bb_error *error)
{
	const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
	struct addrinfo *list;
	int rc = getaddrinfo(host, NULL, &hints, &list);

	if (rc != 0) {
		return bb_fail(error, rc == EAI_NONAME ? -ENXIO : -EAGAIN,
			       "cannot look up the host \"%s\": %s", host, gai_strerror(rc));
	}
	/* Both ends prefer IPv4, so that they agree on a name that has both. */
	const struct addrinfo *best = list;

	for (const struct addrinfo *each = list->ai_next; each != NULL; each = each->ai_next) {
		best = best->ai_family != AF_INET && each->ai_family == AF_INET ? each : best;
	}
	memcpy(address, best->ai_addr, bb_min(best->ai_addrlen, sizeof(*address)));
	freeaddrinfo(list);
	return 0;
}

int
bb_address_resolve(const struct bb_host_port *parts, union bb_address *address, struct bb_error *error)
{
	const char *host = strcmp(parts->host, "localhost") == 0 ? "127.0.0.1" : parts->host;
	int rc = 0;

	memset(address, 0, sizeof(*address));
	if (inet_pton(AF_INET, host, &address->v4.sin_addr) == 1) {
		address->v4.sin_family = AF_INET;
	} else if (inet_pton(AF_INET6, host, &address->v6.sin6_addr) == 1) {
		address->v6.sin6_family = AF_INET6;
	} else {
		rc = look_up(host, address, error);
	}
	address->v4.sin_port = htons(parts->port); /* at the same place in both families */
	return rc;
}

socklen_t
bb_address_length(const union bb_address *address)
{
	return address->any.sa_family == AF_INET ? sizeof(address->v4) : sizeof(address->v6);
}

struct bb_address_text
bb_address_format(const union bb_address *address)
{
	bool v4 = address->any.sa_family == AF_INET;
	char host[INET6_ADDRSTRLEN] = "";
	struct bb_address_text result;

	inet_ntop(address->any.sa_family, v4 ? (const void *)&address->v4.sin_addr : &address->v6.sin6_addr,
		  host, sizeof(host));
	memcpy(result.host, host, sizeof(host));
	snprintf(result.text, sizeof(result.text), v4 ? "%s:%u" : "[%s]:%u", host,
		 ntohs(address->v4.sin_port));
	return result;
}

socklen_t
bb_local_address(uint64_t number, struct sockaddr_un *address)
{
	*address = (struct sockaddr_un){.sun_family = AF_UNIX};

	int length = snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1, "bbtarget-%016" PRIx64,
			      number);

	return offsetof(struct sockaddr_un, sun_path) + 1 + length;
}

static const uint8_t mapped_prefix[12] = {[10] = 0xff, 0xff};

void
bb_address_get_host(const union bb_address *address, uint8_t host[16])
{
	if (address->any.sa_family == AF_INET) {
		memcpy(mempcpy(host, mapped_prefix, sizeof(mapped_prefix)), &address->v4.sin_addr,
		       sizeof(address->v4.sin_addr));
	} else {
		memcpy(host, &address->v6.sin6_addr, sizeof(address->v6.sin6_addr));
	}
}

union bb_address
bb_address_from_host(const uint8_t host[16], uint16_t port)
{
	union bb_address address = {0};

	if (memcmp(host, mapped_prefix, sizeof(mapped_prefix)) == 0) {
		address.v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
		memcpy(&address.v4.sin_addr, host + sizeof(mapped_prefix), sizeof(address.v4.sin_addr));
	} else {
		address.v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(port)};
		memcpy(&address.v6.sin6_addr, host, sizeof(address.v6.sin6_addr));
	}
	return address;
}

union bb_address
bb_address_loopback(sa_family_t family)
{
	if (family == AF_INET) {
		return (union bb_address){
			.v4 = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}}};
	}
	return (union bb_address){.v6 = {.sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT}};
}

int
bb_address_is_loopback(const union bb_address *address)
{
	if (address->any.sa_family == AF_INET) {
		return ntohl(address->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
	}
	return IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

bool
bb_address_equals(const union bb_address *a, const union bb_address *b)
{
	if (a->any.sa_family != b->any.sa_family || a->v4.sin_port != b->v4.sin_port) {
		return false;
	}
	return a->any.sa_family == AF_INET ? a->v4.sin_addr.s_addr == b->v4.sin_addr.s_addr
					   : IN6_ARE_ADDR_EQUAL(&a->v6.sin6_addr, &b->v6.sin6_addr);
}
