/* Turns an etcd:// address into those of targets, so that the preload needs no HTTP. */
#pragma once

#include "bbio.h"

/* Waits, as a client would for its target, until etcd answers and lists one. */
__attribute__((visibility("default"))) int resolve_in_etcd(const char *address, uint64_t timeout_ns,
							   char servers[BBIO_PATH_MAX],
							   struct bbio_message *why);
