/* Control sockets after their greeting. A session lasts as long as its own. On the store's reactor. */
#pragma once

#include "rpc/greeting.h"

/*
 * Any thread. Opens a session for a client that has greeted, and answers it. Takes over the socket, and frees
 * `greeting`.
 */
void control_welcome(struct greeting *greeting);
