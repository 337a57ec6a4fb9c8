/* The command line of a program that has an option for each of the client's settings: job_id is --job-id. */
#pragma once

#include <getopt.h>

#include "bbio.h"

struct flags {
	const char *letters;		       /* as for getopt, with ':' first or after a '+' */
	const struct option *own;	       /* ends with a zeroed one; their values are below 256 */
	int usage_status;		       /* to exit with after a mistake */
	bool (*resolves)(const char *servers); /* NULL, or whether the program resolves this value itself */
};

/*
 * Returns the next of the program's own options, or -1, as getopt_long does. Settings are checked and put
 * into their variables on the way. A mistake ends the program.
 *
 * A cluster file leaves its addresses in BBIO_SERVERS, since those mean the same in any directory and on any
 * node.
 */
int flags_next(const struct flags *flags, int argc, char **argv);

/* After that: prints the settings' part of --help. */
void flags_show_settings(void);
