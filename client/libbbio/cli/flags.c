#include "cli/flags.h"

#include <assert.h>
#include <err.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FLAGS_MAX 64
#define FIRST_SETTING 256 /* getopt's value for the setting with index 0 */
#define SERVERS 0	  /* that setting's index */

static char names[FLAGS_MAX][32];
static struct option options[FLAGS_MAX + 1];

static void
list_options(const struct option *own)
{
	size_t i;

	for (i = 0; bbio_setting(i) != NULL; i++) {
		assert(i < FLAGS_MAX);
		snprintf(names[i], sizeof(names[i]), "%s", bbio_setting(i)->name);
		for (char *at = names[i]; (at = strchr(at, '_')) != NULL;) {
			*at = '-';
		}
		options[i] = (struct option){names[i], required_argument, NULL, FIRST_SETTING + (int)i};
	}
	for (; own->name != NULL; own++) {
		assert(i < FLAGS_MAX);
		options[i++] = *own;
	}
}

static int
export_setting(const struct flags *flags, size_t index, const char *value, struct bbio_message *why)
{
	const struct bbio_setting *setting = bbio_setting(index);
	struct bbio_options checked = {0};

	if (index != SERVERS || flags->resolves == NULL || !flags->resolves(value)) {
		if (bbio_options_set(&checked, setting->name, value, why) != 0) {
			return -EINVAL;
		}
		value = index == SERVERS ? checked.servers : value;
	}
	if (setenv(setting->variable, value, 1) != 0) {
		err(flags->usage_status, "cannot set %s", setting->variable);
	}
	return 0;
}

__attribute__((noreturn)) static void
refuse(const struct flags *flags, int flag, const char *word)
{
	/* A letter may stand among others in its word, which getopt has then not left. */
	const char letter[] = {'-', (char)optopt, '\0'};

	errx(flags->usage_status, "%s %s; see %s --help", word != NULL ? word : letter,
	     flag == ':' ? "needs a value" : "is not an option", program_invocation_short_name);
}

int
flags_next(const struct flags *flags, int argc, char **argv)
{
	struct bbio_message why;
	int first = optind;
	int flag;

	list_options(flags->own);
	for (; (flag = getopt_long(argc, argv, flags->letters, options, NULL)) >= FIRST_SETTING;
	     first = optind) {
		if (export_setting(flags, flag - FIRST_SETTING, optarg, &why) != 0) {
			errx(flags->usage_status, "--%s: %s", names[flag - FIRST_SETTING], why.text);
		}
	}
	if (flag == ':' || flag == '?') {
		refuse(flags, flag,
		       optind > first && strncmp(argv[optind - 1], "--", 2) == 0 ? argv[optind - 1] : NULL);
	}
	const char *servers = getenv(bbio_setting(SERVERS)->variable);

	if (flag == -1 && servers != NULL && servers[0] != '\0' &&
	    export_setting(flags, SERVERS, servers, &why) != 0) {
		errx(flags->usage_status, "%s: %s", bbio_setting(SERVERS)->variable, why.text);
	}
	return flag;
}

void
flags_show_settings(void)
{
	for (size_t i = 0; options[i].val >= FIRST_SETTING; i++) {
		const struct bbio_setting *setting = bbio_setting(i);
		char usage[80];

		snprintf(usage, sizeof(usage), "--%s %s", options[i].name, setting->argument);
		printf("  %-36s %s\n      %s\n", usage, setting->variable, setting->help);
	}
}
