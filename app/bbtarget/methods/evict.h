/* Jobs that an operator has thrown out, and that stay out for a time. On the store's reactor. */
#pragma once

#include "lifecycle.h"

/* Once the store is mounted: recalls the evictions that it has kept. */
void evict_load(step_done_fn done);

/* Returns 0 if the job's clients may connect, or -EPERM with what to tell them. */
int evict_check(const char *job_id, struct bb_error *why);
