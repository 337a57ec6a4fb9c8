/* What the core needs of the settings beyond bbio.h. */
#pragma once

#include "bbio.h"
#include "util/address.h"

/* The most reactors that one queue connects to. */
#define LANES_MAX 16

/* Reads the next address of a list. Returns 1, 0 at the end, or -EINVAL. */
int options_next_server(const char **list, struct bb_host_port *server, struct bb_error *error);

/* Sets the job's id, size and account from the variables of Slurm, PBS, LSF or Flux. */
void batch_identify(struct bbio_options *options);
