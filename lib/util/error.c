#include "util/error.h"

#include <stdarg.h>
#include <stdio.h>

void
bb_error_set(struct bb_error *error, const char *format, ...)
{
	if (error == NULL) {
		return;
	}
	/* Through a copy, so that a caller can wrap the text that is already there. */
	struct bb_error next;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(next.text, sizeof(next.text), format, arguments);
	va_end(arguments);

	/* Quoted input must not break the line or drive a terminal. */
	for (char *c = next.text; *c != '\0'; c++) {
		if ((unsigned char)*c < ' ' || *c == 0x7f) {
			*c = '?';
		}
	}
	*error = next;
}
