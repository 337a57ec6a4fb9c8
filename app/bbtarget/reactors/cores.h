/*
 * Which core each reactor runs on. The store cannot leave SPDK's application thread, nor an NVMe-oF poll
 * group the reactor whose queue it uses. So the store moves when two reactors' POSIX threads trade cores:
 * everything on them goes along, and no request notices.
 *
 * A reactor's `lcore` is SPDK's name for its thread, and never changes. Its `number` is the one of -m whose
 * CPUs it has now. Do not use spdk_call_unaffinitized() on a reactor, since that puts it back on its first.
 */
#pragma once

#include "reactors/reactors.h"

/* On the reactor, as it starts. */
void cores_note_start(const struct core *core);

/* ---- On the application thread ---- */

/* Once all have started: makes the moves that a configuration has asked for. */
int cores_settle(struct bb_error *error);

/* If it fails, both stay where they were. */
int cores_trade(struct core *one, struct core *other, struct bb_error *error);
