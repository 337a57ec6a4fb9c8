/* The server's hooks, pointed at the services: the store's, or an I/O node's. */
#pragma once

#include "target/target.h"

void backend_init(struct target *target);

static inline struct target *
target_of(struct backend *backend)
{
	return BB_CONTAINER_OF(backend, struct target, backend);
}
