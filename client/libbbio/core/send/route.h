/* Finding the shard that a call is for. */
#pragma once

#include "core/send/send.h"

/* Takes a call to the shard that has its file or its paths. */
int route_call(struct bbio *client, struct call *call);

/*
 * Finds out, if it is not known, whether the target is alone or which shard is the root. It waits as a call
 * does.
 */
int route_discover(struct bbio *client);
