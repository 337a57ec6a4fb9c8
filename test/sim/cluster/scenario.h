/* One seed's run, from the targets' start to the checks of its history. */
#pragma once

#include <stdint.h>

#include "sim/cluster/sabotage.h"

/* Once in a process. It returns only if the seed passes. */
void scenario_run(uint64_t seed, enum sabotage sabotage);
