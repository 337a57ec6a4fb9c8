/* Gives the scheduler a first idea of the devices' speed. */
#pragma once

#include "util/error.h"

/* On a fiber, before the reactors run, since one that sleeps would be measured too. */
int speed_probe(struct bb_error *error);
