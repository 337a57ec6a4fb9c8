/* HOST:PORT as people type it. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/un.h>

#include "util/error.h"

union bb_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

struct bb_host_port {
	char host[256];
	uint16_t port;
};

/* Splits the first `length` bytes of HOST:PORT or [IPV6]:PORT. It looks nothing up. */
int bb_host_port_parse(const char *text, size_t length, struct bb_host_port *parts, struct bb_error *error);

/* Allocates nothing for a numeric host or localhost. Other names go to getaddrinfo, which may block. */
int bb_address_resolve(const struct bb_host_port *parts, union bb_address *address, struct bb_error *error);

socklen_t bb_address_length(const union bb_address *address);

/* The same family, host and port. */
bool bb_address_equals(const union bb_address *a, const union bb_address *b);

struct bb_address_text {
	char host[INET6_ADDRSTRLEN];
	char text[INET6_ADDRSTRLEN + 8];
};

struct bb_address_text bb_address_format(const union bb_address *address);

/*
 * The abstract Unix socket "bbtarget-" and `number` in 16 hexadecimal digits. Returns the address's length.
 */
socklen_t bb_local_address(uint64_t number, struct sockaddr_un *address);

/* The host in IPv6's form, in which an IPv4 address is mapped; and back. */
void bb_address_get_host(const union bb_address *address, uint8_t host[16]);
union bb_address bb_address_from_host(const uint8_t host[16], uint16_t port);

/* 127.0.0.1 or ::1, with port 0. */
union bb_address bb_address_loopback(sa_family_t family);

/* 127.0.0.0/8 or ::1. */
int bb_address_is_loopback(const union bb_address *address);
