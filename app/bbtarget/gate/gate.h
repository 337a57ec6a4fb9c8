/*
 * The way in. Two threads that are not reactors accept control sockets and fabric connections, because both
 * can block: on a client that sends half a greeting, on munged, or on the look-up of a user's name.
 */
#pragma once

#include "fabric/fabric.h"

/* Takes the ports, before SPDK starts. */
int gate_bind(struct bb_error *error);

int gate_open(struct bb_error *error);
void gate_close(void);

const char *gate_address(void);
const char *gate_fabric_name(void);
const char *gate_endpoint_name(void);
struct fabric_listener *gate_listener(void);
