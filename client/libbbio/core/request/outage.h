/* Waiting for a target that cannot be reached, or that says it is busy. */
#pragma once

#include "core/client.h"

/* One call's wait for a target that cannot be reached. Starts zeroed. */
struct outage {
	uint64_t since_ns;
	uint64_t retry_ns;
	bool told;
};

/* An attempt has failed with `status`. Returns 0 with `retry_ns` set, or what the call must fail with. */
int outage_note(struct target *target, struct outage *outage, int status, uint64_t began_ns);

/* How long the next attempt may wait in silence. */
uint64_t outage_patience_ns(const struct target *target, const struct outage *outage);

void outage_end(struct target *target, struct outage *outage);

/* Records why the target cannot be used, and returns `status`. */
int outage_complain(struct target *target, int status, const struct bb_error *why);

/*
 * When no piece is in flight or left: true if the target was busy or unsure, and it is to go again at
 * `again_ns`.
 */
bool outage_busy(struct target *target, struct bbio_io *io);
