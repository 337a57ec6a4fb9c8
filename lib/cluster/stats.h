/* What this target tells the others of itself. On the store's reactor. */
#pragma once

#include "cluster/cluster.h"
#include "fairshare/cluster.h"

struct target_stats vitals_measure(void);

/* Tells the scheduler how large the cluster is, as far as is known. */
void vitals_tell_scheduler(void);

/* The scheduler's counts, with what each user who has a quota holds here. The caller frees them. */
int vitals_count(struct fairshare_count **counts, size_t *count);
void vitals_take_parts(const struct fairshare_part *parts, size_t count);
