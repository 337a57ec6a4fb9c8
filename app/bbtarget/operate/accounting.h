/*
 * One record for each job that has ended: kept for bbtarget_get_accounting, and written by a thread of its
 * own to --accounting's file, or else to the log. On the application thread.
 */
#pragma once

#include "lifecycle.h"

void accounting_start(step_done_fn done);

/* Records the jobs that are still listed. Every session must have ended. */
void accounting_stop(step_done_fn done);
