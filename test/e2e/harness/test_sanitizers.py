"""In `make e2e-asan`, a sanitizer's report fails a test that takes no notice of how the process ended."""

import pytest
from sanitizers import DETECT_LEAKS


@pytest.mark.parametrize(
    ("fault", "report"),
    [("use-after-free", "heap-use-after-free"), ("overflow", "signed integer overflow"), ("none", None)]
    + [("leak", "detected memory leaks" if DETECT_LEAKS else None)],
)
def test_a_report_fails_the_test_that_caused_it_and_no_other(run_suite, ordinary_user, fault, report):
    source = f"""
        from bbperf.process import run

        def test_it(build):
            run([build.sanitized / "misbehave", "{fault}"], user="{ordinary_user}", check=False)

        def test_next():
            pass
    """
    ended = run_suite(source, BB_SANITIZED=1)
    if report is None:
        assert ended.returncode == 0, ended.stdout
    else:
        assert ended.returncode == 1 and "2 passed, 1 error" in ended.stdout
        assert "teardown of test_it" in ended.stdout
        assert report in ended.stdout and "in main" in ended.stdout


def test_the_report_of_a_real_target_counts_although_the_test_expects_its_status(run_suite):
    source = """
        import signal

        def test_it(target):
            target.process.signal(signal.SIGSEGV)
            assert target.process.wait(check=False).returncode == 1
            target.start()
    """
    ended = run_suite(source, BB_SANITIZED=1)
    assert ended.returncode == 1 and "1 passed, 1 error" in ended.stdout
    assert "AddressSanitizer: SEGV" in ended.stdout
