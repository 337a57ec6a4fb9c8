/* The calls of a history in words, for the trace and for failures. */
#pragma once

#include "sim/cluster/model/history.h"

struct description {
	char text[400];
};

/* As the client is given it: "/d/f". */
struct description describe_path(const struct path *path);

/* "#12 c1 write 4096+512 of #7". The last is the open that gave the file. */
struct description describe_question(const struct op *op);

/* The same with its result. */
struct description describe_op(const struct op *op);
