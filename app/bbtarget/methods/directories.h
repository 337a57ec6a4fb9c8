/* The methods that make top-level directories for users, and say who else may. */
#pragma once

#include "spdk/jsonrpc.h"

#define ID_MAX (UINT32_MAX - 1) /* of a user or a group */

/* Answers the request and returns false unless the path is /NAME. */
bool directories_check_top_level(struct spdk_jsonrpc_request *request, const char *path);
