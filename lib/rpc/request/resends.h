/*
 * A back end knows a change's request id only once it has made the change. Until then a second copy of the
 * request is held back, or an append would be made twice, and an old write could land on a newer one. On the
 * store's reactor.
 */
#pragma once

#include "rpc/request.h"

/* Returns false if the change is held back. Otherwise it is under way until resends_leave(). */
bool resends_let_in(struct request *request);

/* Posts the task of each copy that was held back for it, to run `again`. */
void resends_leave(struct request *request, void (*again)(struct task *task));
