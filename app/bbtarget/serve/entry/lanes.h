/*
 * Which reactors take fabric connections. A client is told their number, and asks for one by its place among
 * them. On the store's reactor.
 */
#pragma once

#include "serve/reactor.h"

unsigned lanes_count(void);

/* Any `lane` is good, since a client may have been told another number. */
struct reactor *lanes_reactor(uint32_t lane);

bool lanes_is_open(const struct reactor *reactor);

/* One reactor must stay open. The connections of one that closes are made anew on the others. */
void lanes_set_open(const struct reactor *reactor, bool open);
