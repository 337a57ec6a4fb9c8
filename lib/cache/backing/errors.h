/* What the failures of the calls in this folder mean. On any thread. */
#pragma once

#include <errno.h>

#include "proto/stage.h"

/* Whether the backing file itself is gone or is another's now, and not only the name that it was to take. */
static inline bool
is_backing_file_lost(int status)
{
	return status == -BB_STAGE_EUNSEEN || status == -BB_STAGE_EMISSING;
}

static inline const char *
cache_strerror(int status)
{
	switch (status) {
	case -ESTALE:
		return "Something else has changed it on the backing file system";
	case -EUCLEAN:
		return "Its data in the burst buffer is damaged";
	default:
		return bb_stage_strerror(status, BB_SIDE_BACKING);
	}
}
