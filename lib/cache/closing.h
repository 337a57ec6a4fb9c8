/* Undoing a cache, once that has been ordered and stored. It goes on after a restart. */
#pragma once

#include "cache/state/context.h"

/* Does a little towards the end of a closing cache that has no task. It may free the cache. */
void closing_go_on(struct cache *cache);
