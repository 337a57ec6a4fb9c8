/*
 * Makes the tcp provider as demanding as cxi and efa together: it has only RDM endpoints and no wait objects,
 * keeps no send behind a write, has 32-bit keys, wants every buffer registered, bound to the endpoint that
 * uses it and enabled, and often has no room for a transfer. It is a model of their manuals, not of their
 * code.
 */
#pragma once

#include <stdbool.h>

extern bool strict_provider;

/* How often one of those rules was broken. */
extern unsigned strict_offences;
