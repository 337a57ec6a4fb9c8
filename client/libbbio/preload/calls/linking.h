/*
 * The libraries that a program is linked to may lie on the mount. The loader looks for them before it runs
 * any preload, but after it has loaded its auditors. So an exec that may need them names libbbio-audit.so in
 * LD_AUDIT. That has the preload's code, and serves the loader until all is loaded.
 */
#pragma once

#include "preload/hook/call.h"

/* /proc/self/exe of a program on the mount, and so its $ORIGIN, is this and then its path. */
#define PROGRAM_PREFIX "/memfd:"

/* At load. */
void linking_init(void);

/* Whether the program in this local file names directories in which to look for its libraries. */
bool linking_has_run_path(int fd);

/* Gives the exec an environment that names the auditor, in the call's scratch buffer. */
void linking_add_auditor(struct call *call, struct trap *exec);
