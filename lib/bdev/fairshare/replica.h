/*
 * The scheduler's settings one by one, as text, for copying them to other instances. A setting's name is
 * "policy", "options", "rules", "job/ID" or "LEVEL/NAME", and its value is the JSON list of the calls that
 * give it. On the application thread.
 */
#pragma once

#include <stdbool.h>

#include "spdk/jsonrpc.h"
#include "spdk/rpc.h"
#include "util/error.h"

/* `gone` means that it is as if it had never been set. */
typedef void (*fairshare_observer_fn)(const char *name, const char *calls, bool gone);

/* Is told of each change that RPC makes, but not of those that are replayed. NULL for none. */
void fairshare_rpc_observe(fairshare_observer_fn observer);

int fairshare_rpc_replay(const char *name, const char *calls, struct bb_error *error);

/* ---- Between rpc.c and replica.c ---- */

/* Where to write the calls of a setting that has changed, or NULL if nobody is to be told. */
struct spdk_json_write_ctx *replica_begin(const struct spdk_jsonrpc_request *request);
void replica_end(struct spdk_json_write_ctx *w, const char *kind, const char *name, bool gone);

/* Takes a NULL request. Returns NULL if the method sets nothing that is copied. */
spdk_rpc_method_handler replica_find_setter(const struct spdk_json_val *method);
