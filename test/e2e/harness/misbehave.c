/* Commits the fault that its argument names, so that test_sanitizers.py can see the report. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* NOLINTBEGIN(clang-analyzer-*): the faults are on purpose */
int
main(int argc, char **argv)
{
	const char *fault = argc == 2 ? argv[1] : "";
	char *volatile bytes = calloc(1, 8);
	volatile int number = INT_MAX;

	free(bytes);
	if (strcmp(fault, "overflow") == 0) {
		number += argc;
		return number;
	}
	if (strcmp(fault, "use-after-free") == 0) {
		return bytes[0];
	}
	/* Several, since a stale register may still point to the last. */
	for (int i = 0; i < 10 && strcmp(fault, "leak") == 0; i++) {
		bytes = malloc(8);
	}
	return 0;
}
/* NOLINTEND(clang-analyzer-*) */
