#include "cli/flags.h"

#include <assert.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FLAGS_MAX 64
#define FIRST_SETTING 256 /* getopt's value for the setting with index 0 */

static char names[FLAGS_MAX][32];
static struct option flags[FLAGS_MAX + 1];

const struct option *
flags_with_settings(const struct option *own)
{
	size_t i;

	for (i = 0; bbio_setting(i) != NULL; i++) {
		assert(i < FLAGS_MAX);
		snprintf(names[i], sizeof(names[i]), "%s", bbio_setting(i)->name);
		for (char *at = names[i]; (at = strchr(at, '_')) != NULL;) {
			*at = '-';
		}
		flags[i] = (struct option){names[i], required_argument, NULL, FIRST_SETTING + (int)i};
	}
	for (; own->name != NULL; own++) {
		assert(i < FLAGS_MAX);
		flags[i++] = *own;
	}
	return flags;
}

int
flags_export_setting(int flag, const char *value, struct bbio_message *why)
{
	const struct bbio_setting *setting = bbio_setting((size_t)(flag - FIRST_SETTING));
	struct bbio_options scratch = {0};
	struct bbio_message cause;
	int rc = bbio_options_set(&scratch, setting->name, value, &cause);

	if (rc == 0 && setenv(setting->variable, value, 1) != 0) {
		rc = -errno;
		snprintf(cause.text, sizeof(cause.text), "cannot set %s: %s", setting->variable,
			 strerror(-rc));
	}
	if (rc != 0) {
		snprintf(why->text, sizeof(why->text), "--%.31s: %.470s", names[flag - FIRST_SETTING],
			 cause.text);
	}
	return rc;
}

void
flags_show_settings(void)
{
	for (size_t i = 0; flags[i].val >= FIRST_SETTING; i++) {
		const struct bbio_setting *setting = bbio_setting(i);
		char usage[80];

		snprintf(usage, sizeof(usage), "--%s %s", flags[i].name, setting->argument);
		printf("  %-36s %s\n      %s\n", usage, setting->variable, setting->help);
	}
}
