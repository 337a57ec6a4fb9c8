#include "environment.h"

#include "memory.h"
#include "preload/process/process.h"

#define ENTRY_BYTES_MAX (128 * 1024) /* as in Linux */

const char *
environment_entry(const char *const *environment, size_t index)
{
	return environment && memory_page_is_readable(&environment[index]) ? environment[index] : NULL;
}

/* What follows `start`, or NULL if the text starts otherwise. */
static const char *
after(const char *text, const char *start)
{
	for (; *start != '\0'; text++, start++) {
		if (!memory_page_is_readable(text) || *text != *start) {
			return NULL;
		}
	}
	return text;
}

bool
environment_lists(const char *const *environment, const char *start, const char *path)
{
	const char *entry;

	for (size_t i = 0; (entry = environment_entry(environment, i)); i++) {
		const char *value = after(entry, start);
		long length = value ? memory_string_length(value, ENTRY_BYTES_MAX) : 0;

		for (long at = 0; at < length; at++) {
			const char *end = at == 0 || value[at - 1] == ':' || value[at - 1] == ' '
						  ? after(value + at, path)
						  : NULL;

			if (end && (*end == '\0' || *end == '/' || *end == ':' || *end == ' ')) {
				return true;
			}
		}
	}
	return false;
}

bool
environment_links_to_mount(const struct trap *exec)
{
	return environment_lists(environment_of(exec), "LD_LIBRARY_PATH=", mount_point.options.mount);
}
