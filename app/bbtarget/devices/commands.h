/* A device as the store's drive: its commands on their way to the bdev and back. */
#pragma once

#include "devices/devices.h"

void commands_init(struct device *device);

/*
 * For the reads that SPDK and the speed probe make at the start, which cannot be given up: the process exits
 * if `device` is timed out before the next call. NULL watches none. On the application thread.
 */
void commands_watch_start(struct device *device);
