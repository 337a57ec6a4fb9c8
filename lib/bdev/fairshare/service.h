/*
 * The one fairshare instance of an SPDK application. It starts and stops with the bdev layer, is ticked on
 * the application thread, which is its control thread, and brings the fairshare_* RPC methods and their saved
 * configuration with it.
 */
#pragma once

#include <stdint.h>

#include "fairshare/fairshare.h"

struct fairshare *fairshare_service(void);

/* The clock that the instance runs on. Any thread. */
uint64_t fairshare_service_now_ns(void);

/* The same clock when this SPDK thread's present poll began, which costs nothing to read. */
uint64_t fairshare_service_poll_ns(void);
