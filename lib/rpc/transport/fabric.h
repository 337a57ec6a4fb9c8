/* Connections over the fabric. */
#pragma once

#include "rpc/server.h"

/* Any thread. Checks the knock against its session, and has the reactor that it asks for accept it. */
void fabric_welcome(struct server *server, struct fabric_knock *knock, const struct bb_connect *greeting);
