#include "unit/unit.h"

#include <CUnit/Basic.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct {
	const char *file;
	const char *name;
	void (*run)(void);
} tests[1024];
static size_t test_count;

void
unit_register(const char *file, const char *name, void (*test)(void))
{
	if (test_count == sizeof(tests) / sizeof(tests[0])) {
		abort();
	}
	tests[test_count].file = file;
	tests[test_count].name = name;
	tests[test_count++].run = test;
}

void
unit_assert_eq(int64_t actual, int64_t expected, const char *what, const char *file, int line)
{
	char text[512] = "";

	if (actual != expected) {
		snprintf(text, sizeof(text), "%s is %" PRId64 ", not %" PRId64, what, actual, expected);
	}
	CU_assertImplementation(actual == expected, line, text, file, "", CU_TRUE);
}

int
main(int argc, char **argv)
{
	setvbuf(stdout, NULL, _IOLBF, 0);
	if (CU_initialize_registry() != CUE_SUCCESS) {
		return 1;
	}
	for (size_t i = 0; i < test_count; i++) {
		if (argc < 2 || strstr(tests[i].name, argv[1]) != NULL) {
			CU_pSuite suite =
				CU_get_suite(tests[i].file) ?: CU_add_suite(tests[i].file, NULL, NULL);

			CU_add_test(suite, tests[i].name, tests[i].run);
		}
	}
	CU_basic_set_mode(CU_BRM_NORMAL);
	CU_basic_run_tests();

	int failed = CU_get_number_of_failures() > 0 || CU_get_number_of_tests_run() == 0;

	CU_cleanup_registry();
	return failed;
}
