/*
 * One record for each job that has ended: kept for bbtarget_get_accounting, and written by a thread of its
 * own to --accounting's file, or else to the log. On the application thread.
 */
#pragma once

#include "lifecycle.h"

int accounting_start(struct bb_error *error);

/* Records the jobs that are still listed. Every session must have ended. */
void accounting_stop(void);
