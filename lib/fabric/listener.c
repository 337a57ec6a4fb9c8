/* The passive endpoint on which clients knock. */
#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "fabric/internal.h"
#include "util/util.h"

#define GREETING_TIMEOUT_US 100000

struct fabric_listener {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_eq *eq;
	struct fid_pep *pep;
	struct fabric_address address;
	char name[128];
};

static bool
is_socket_address(const struct fabric_address *address)
{
	return address->format == FI_SOCKADDR || address->format == FI_SOCKADDR_IN ||
	       address->format == FI_SOCKADDR_IN6;
}

/*
 * The tcp provider reads a greeting with a blocking recv, so half of one would hold the listener for ever.
 * Accepted sockets inherit this timeout. The provider does not tell its socket, so it is found by its
 * address.
 */
static void
bound_greeting_time(const struct fabric_address *address)
{
	const struct timeval timeout = {.tv_usec = GREETING_TIMEOUT_US};
	DIR *descriptors = opendir("/proc/self/fd");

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
		}
	}
	closedir(descriptors);
}

static int
open_endpoint(struct fabric_listener *listener)
{
	struct fi_eq_attr eq = {.wait_obj = FI_WAIT_FD};
	struct fi_info *info = listener->info;
	size_t length = sizeof(listener->address.bytes);
	int rc = fi_fabric(info->fabric_attr, &listener->fabric, NULL)
			 ?: fi_eq_open(listener->fabric, &eq, &listener->eq, NULL)
			 ?: fi_passive_ep(listener->fabric, info, &listener->pep, NULL)
			 ?: fi_pep_bind(listener->pep, &listener->eq->fid, 0)
			 ?: fi_listen(listener->pep)
			 ?: fi_getname(&listener->pep->fid, listener->address.bytes, &length);

	snprintf(listener->name, sizeof(listener->name), "%s:%s", info->fabric_attr->prov_name,
		 info->domain_attr->name);
	snprintf(listener->address.provider, sizeof(listener->address.provider), "%s",
		 info->fabric_attr->prov_name);
	listener->address.format = info->addr_format;
	listener->address.length = (uint32_t)length;
	if (rc == 0 && is_socket_address(&listener->address)) {
		bound_greeting_time(&listener->address);
	}
	return rc;
}

int
fabric_listen(const union bb_address *host, const char *choice, struct fabric_listener **result,
	      struct bb_error *error)
{
	struct bb_address_text source = bb_address_format(host);
	struct fi_info *info = NULL;

	if (choice == NULL &&
	    (bb_address_is_loopback(host) || fabric_find("verbs", source.host, NULL, &info) != 0)) {
		choice = "tcp";
	}
	if (info == NULL && fabric_find(choice, source.host, NULL, &info) != 0) {
		return bb_fail(error, -ENODEV,
			       "libfabric has no \"%s\" with message endpoints on %s; pass --fabric tcp, or "
			       "another address",
			       choice, source.host);
	}
	struct fabric_listener *listener = calloc(1, sizeof(*listener));

	if (listener == NULL) {
		fi_freeinfo(info);
		return bb_fail(error, -ENOMEM, "no memory for the fabric's listener");
	}
	listener->info = info;

	int rc = open_endpoint(listener);

	if (rc != 0) {
		bb_error_set(error, "cannot listen on the fabric %s at %s: %s", listener->name, source.host,
			     fi_strerror(-rc));
		fabric_listener_close(listener);
		return -EIO;
	}
	*result = listener;
	return 0;
}

void
fabric_listener_close(struct fabric_listener *listener)
{
	struct fid *parts[] = {(struct fid *)listener->pep, (struct fid *)listener->eq,
			       (struct fid *)listener->fabric};

	for (size_t i = 0; i < BB_COUNT_OF(parts); i++) {
		if (parts[i] != NULL) {
			fi_close(parts[i]);
		}
	}
	fi_freeinfo(listener->info);
	free(listener);
}

int
fabric_domain_open_beside(struct fabric_listener *listener, struct fabric_domain **domain,
			  struct bb_error *error)
{
	return fabric_domain_from(fi_dupinfo(listener->info), domain, error);
}

const char *
fabric_listener_name(const struct fabric_listener *listener)
{
	return listener->name;
}

void
fabric_listener_address(const struct fabric_listener *listener, const union bb_address *reached,
			struct fabric_address *address)
{
	union bb_address own;

	*address = listener->address;
	memcpy(&own, address->bytes, sizeof(own));
	if (!is_socket_address(address) || own.any.sa_family != reached->any.sa_family) {
		return;
	}
	if (own.any.sa_family == AF_INET && own.v4.sin_addr.s_addr == INADDR_ANY) {
		own.v4.sin_addr = reached->v4.sin_addr;
	} else if (own.any.sa_family == AF_INET6 && IN6_IS_ADDR_UNSPECIFIED(&own.v6.sin6_addr)) {
		own.v6.sin6_addr = reached->v6.sin6_addr;
	}
	memcpy(address->bytes, &own, sizeof(own));
}

struct fabric_knock *
fabric_listener_next(struct fabric_listener *listener, int timeout_ms, void *greeting, size_t greeting_bytes)
{
	struct fi_eq_err_entry failure = {0};
	union fabric_event event;
	uint32_t kind;
	ssize_t size = fi_eq_sread(listener->eq, &kind, &event, sizeof(event), timeout_ms, 0);

	if (size == -FI_EAVAIL) {
		fi_eq_readerr(listener->eq, &failure, 0);
	}
	if (size <= 0 || kind != FI_CONNREQ) {
		return NULL;
	}
	struct fabric_knock *knock = NULL;

	if ((size_t)size < sizeof(event.entry) + greeting_bytes || (knock = malloc(sizeof(*knock))) == NULL) {
		fi_reject(listener->pep, event.entry.info->handle, NULL, 0);
		fi_freeinfo(event.entry.info);
		return NULL;
	}
	memcpy(greeting, event.entry.data, greeting_bytes);
	*knock = (struct fabric_knock){.pep = listener->pep, .info = event.entry.info};
	return knock;
}

void
fabric_reject(struct fabric_knock *knock)
{
	fi_reject(knock->pep, knock->info->handle, NULL, 0);
	fi_freeinfo(knock->info);
	free(knock);
}
