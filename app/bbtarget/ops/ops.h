/* What each operation does to the store. On the store's reactor. */
#pragma once

#include "serve/request.h"

/* Runs the request's operation, and ends in request_return() once its change is durable. */
void ops_serve(struct request *request);

/* For request_return(): lets a copy of the request that was waiting for it go on. */
void ops_end(struct request *request);
