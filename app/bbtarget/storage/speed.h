/* Two steps of the start, which give the scheduler a first idea of the devices' speed. */
#pragma once

#include "lifecycle.h"

/* Before the reactors run, since one that sleeps would be measured too. */
void speed_probe(step_done_fn done);

/* After they have made the scheduler's device. */
void speed_tell_scheduler(step_done_fn done);
