/* What libbbio-fabric.so adds to the fabric code and libfabric. */
#include <stdio.h>
#include <string.h>

#include "fabric/fabric.h"

char *__real_getenv(const char *name);
char *__wrap_getenv(const char *name);

/* A program's FI_* variables are meant for its MPI. The bundled libfabric reads BBIO_FI_* in their place. */
char *
__wrap_getenv(const char *name)
{
	char own[128];

	if (strncmp(name, "FI_", 3) != 0) {
		return __real_getenv(name);
	}
	snprintf(own, sizeof(own), "BBIO_%s", name);
	/* tcp clears 1,024 buffers of this size in each domain, for tagged messages, which are not used. */
	return __real_getenv(own) ?: strcmp(name, "FI_TCP_MAX_RX_SIZE") == 0 ? "256" : NULL;
}

__attribute__((visibility("default"))) const struct fabric_api bbio_fabric_api = {
	.version = BB_VERSION,
	.domain_open = fabric_domain_open,
	.domain_close = fabric_domain_close,
	.poll = fabric_poll,
	.prepare_wait = fabric_prepare_wait,
	.register_region = fabric_register,
	.deregister_region = fabric_deregister,
	.connect = fabric_connect,
	.disconnect = fabric_disconnect,
	.send_buffer = fabric_send_buffer,
	.send = fabric_send,
};
