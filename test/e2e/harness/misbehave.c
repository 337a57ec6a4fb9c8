/* Commits the fault that its argument names, so that test_sanitizers.py can see the report. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

int
main(int argc, char **argv)
{
	char *volatile bytes = calloc(1, 8);
	volatile int number = INT_MAX;

	if (argc == 2 && strcmp(argv[1], "overflow") == 0) {
		number += argc;
	}
	free(bytes);
	if (argc == 2 && strcmp(argv[1], "use-after-free") == 0) {
		return bytes[0]; /* NOLINT(clang-analyzer-unix.Malloc): on purpose */
	}
	return 0;
}
