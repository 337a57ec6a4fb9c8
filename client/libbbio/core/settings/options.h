/* What the core needs of the settings beyond bbio.h. */
#pragma once

#include "bbio.h"
#include "util/address.h"

/* The most reactors that one queue connects to. */
#define CONNECTIONS_MAX 16

/* The ids in bbio_options.runs, in hexadecimal. */
#define RUNS_VARIABLE "BBIO_RUNS"

#define LIST_SEPARATORS ", \t\r\n"

/* Moves `*list` to its next word, and returns that word's length. */
size_t options_next_word(const char **list);

/* Reads the next address of a list. Returns 1, 0 at the end, or -EINVAL. */
int options_next_server(const char **list, struct bb_host_port *server, struct bb_error *error);

/* Makes a list of the first addresses in a cluster file. A failure leaves `list` as it was. */
int servers_read_file(const char *path, char list[BBIO_PATH_MAX], struct bb_error *error);

/* Sets the servers to the one I/O node of a list that this node is to use. */
int io_nodes_choose(struct bbio_options *options, const char *list, struct bb_error *error);

/* Sets the job's id, size and account from the variables of Slurm, PBS, LSF or Flux. */
void batch_identify(struct bbio_options *options);
