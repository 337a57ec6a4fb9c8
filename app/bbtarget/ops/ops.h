/* What each operation does to the store. On the store's reactor. */
#pragma once

#include "serve/request.h"

/* Runs the request's operation, and ends in request_return() once its change is durable. */
void ops_serve(struct request *request);

/* Whether a request may change anything, so that a copy of it must not run beside it. */
bool ops_is_change(enum bb_op op);
