/* The fairshare_* RPC methods register themselves. This is what the service needs of them. */
#pragma once

#include "spdk/json.h"

/* Writes the calls that would restore today's settings. */
void fairshare_rpc_write_config(struct spdk_json_write_ctx *w);
