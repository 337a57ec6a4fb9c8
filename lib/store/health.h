/* How well the store's devices work. On the store's reactor. */
#pragma once

#include <stdbool.h>

#include "store/store.h"

/* From best to worst. The last two last until the next start. */
enum health {
	HEALTH_OK,
	HEALTH_STALLED,	  /* a device is late, and may be about to be timed out */
	HEALTH_FAILING,	  /* a device keeps failing to read or write files' data, while the log works */
	HEALTH_READ_ONLY, /* the log could not be written */
	HEALTH_HUNG,	  /* a device has been timed out, so files' data cannot be read either */
	HEALTH_COUNT,
};

extern const char *const health_names[HEALTH_COUNT];

/* `cause` may be NULL. It names the device, and is empty if all is well. */
enum health store_health(struct store *store, struct bb_error *cause);

static inline bool
health_is_read_only(enum health health)
{
	return health >= HEALTH_READ_ONLY;
}
