/* Which service carries out each operation, and what happens round all of them. On the store's reactor. */
#pragma once

#include "target/target.h"

/* Runs the request's operation, and ends in request_return() once its change is durable. */
void operations_serve(struct target *target, struct request *request);

bool operation_is_change(enum bb_op op);
