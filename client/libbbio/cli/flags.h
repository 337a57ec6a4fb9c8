/* An option for each of the client's settings, for the programs that offer them: job_id is --job-id. */
#pragma once

#include <getopt.h>

#include "bbio.h"

/* For getopt_long: the settings' options, then `own`, which ends with a zeroed one and has values below 256.
 */
const struct option *flags_with_settings(const struct option *own);

/* Takes what getopt_long returned for a setting. Checks the value, and puts it into the setting's variable.
 */
int flags_export_setting(int flag, const char *value, struct bbio_message *why);

/* Prints their part of --help. */
void flags_show_settings(void);
