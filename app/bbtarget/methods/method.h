/* A JSON-RPC method that has to wait runs on a fiber of the application thread. */
#pragma once

#include <stddef.h>

#include "util/error.h"

struct spdk_jsonrpc_request;

/* What `run` returns if it has answered the request itself. */
#define METHOD_ANSWERED 1

/* Returns 0, which is answered with `true`, or a negative errno with `error` filled. */
typedef int method_fn(struct spdk_jsonrpc_request *request, void *arguments, struct bb_error *error);

/* `run` gets a copy of the arguments. */
void method_start(struct spdk_jsonrpc_request *request, method_fn *run, const void *arguments, size_t size);

/* On a fiber, as the target stops: returns once every such method has ended. */
void methods_wait(void);
