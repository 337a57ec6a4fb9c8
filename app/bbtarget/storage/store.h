/* The target's bbfs, joined to SPDK's bdevs. It belongs to the first reactor. */
#pragma once

#include "bbfs/bbfs.h"
#include "lifecycle.h"

void store_mount(step_done_fn done);
void store_unmount(step_done_fn done);

/* NULL unless it is mounted. */
struct bbfs *store_fs(void);

/* The key that signs handles, and stays the same across restarts. */
const uint8_t *store_secret(void);
