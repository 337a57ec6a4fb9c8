/* The product's known faults: violations of the model that are counted, and do not fail a run. */
#pragma once

#include "sim/cluster/model/violation.h"

#define KNOWN_FAULTS 6

/* A bit for each that this run has met. */
extern uint32_t g_known_found;

const char *known_name(unsigned index);

/*
 * Takes violation()'s arguments. If they show a known fault it notes that, and returns its name; else NULL.
 */
const char *known_recognise(enum rule rule, const struct op *op, const struct op *other);
