/* An I/O node's methods. */
#pragma once

struct spdk_json_write_ctx;

/* What they have set, for save_config. */
void forward_write_config(struct spdk_json_write_ctx *json);
