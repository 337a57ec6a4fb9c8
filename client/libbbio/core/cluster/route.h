/* Finding the shard that a call is for. */
#pragma once

#include "core/send/send.h"

/* Takes a call to the shard that has its file or its paths. */
int route_call(struct bbio *client, struct call *call);
