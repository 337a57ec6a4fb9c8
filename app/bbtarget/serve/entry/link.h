/* Connections over the fabric. */
#pragma once

#include "fabric/fabric.h"
#include "proto/proto.h"

/* Any thread. Checks the knock against its session, and has the reactor that it asks for accept it. */
void link_answer(struct fabric_knock *knock, const struct bb_connect *greeting);
