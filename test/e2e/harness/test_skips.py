"""A skip fails the run unless skips.py lists its reason."""

import pytest

PASSES = "def test_well(): pass\n"
NEEDS_ROOT = "def test_it(): pytest.skip('needs root: to be two users')"
UNLISTED = {
    "in the test": "def test_it(): pytest.skip('a lost race')",
    "by a mark": "@pytest.mark.skipif(True, reason='a lost race')\ndef test_it(): pass",
    "in a fixture": "@pytest.fixture\ndef it(): pytest.skip('a lost race')\ndef test_it(it): pass",
    "of the file": "pytest.skip('a lost race', allow_module_level=True)",
    "for want of parameters": "@pytest.mark.parametrize('case', [])\ndef test_it(case): pass",
}
EXPECTED_TO_FAIL = {
    "and fails": "@pytest.mark.xfail(reason='needs root')\ndef test_it(): assert False",
    "and passes": "@pytest.mark.xfail\ndef test_it(): pass",
    "by a call": "def test_it(): pytest.xfail('needs root')",
}


@pytest.mark.parametrize("how", UNLISTED)
def test_a_skip_that_is_not_listed_fails_the_run(run_suite, how):
    ended = run_suite(PASSES + UNLISTED[how])
    assert ended.returncode > 0 and "skips.py does not list" in ended.stdout


@pytest.mark.parametrize("how", EXPECTED_TO_FAIL)
def test_a_test_that_is_expected_to_fail_fails_the_run(run_suite, how):
    ended = run_suite(PASSES + EXPECTED_TO_FAIL[how])
    assert ended.returncode == 1 and "no test may be expected to fail" in ended.stdout


@pytest.mark.parametrize("options", [[], ["-n", 1]], ids=["alone", "with workers"])
def test_a_machine_that_lacks_a_facility_passes_and_is_told_the_remedy(run_suite, options):
    ended = run_suite(PASSES + NEEDS_ROOT, *options)
    assert ended.returncode == 0 and "1 not run, needs root: run the tests as root" in ended.stdout


def test_the_machine_of_ci_may_lack_no_facility(run_suite):
    elsewhere = "def test_other(): pytest.skip('runs in make test-clone')\n"
    ended = run_suite(PASSES + elsewhere + NEEDS_ROOT, "-n", 1, BB_SKIP_NOTHING=1)
    assert ended.returncode == 1 and "1 failed, 1 passed, 1 skipped" in ended.stdout
