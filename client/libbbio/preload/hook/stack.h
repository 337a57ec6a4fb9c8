/*
 * The stacks that calls are served on. A program's own may be a few KiB, and loading the fabric needs more.
 */
#pragma once

#include "preload/hook/call.h"

struct private_stack;

/* NULL if memory is short. */
struct private_stack *stack_take(void);
void stack_give_back(struct private_stack *stack);

/* Runs `function` there, with `call->scratch` set and the vector registers saved. */
long stack_run(struct private_stack *stack, call_fn *function, struct call *call);
