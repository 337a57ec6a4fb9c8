"""
A pytest plugin: a test may be skipped only for a reason in the lists below. Any other skip fails it, and so
does an xfail. A reason is a key, and then perhaps a colon and the particulars:

    pytest.skip("needs root: it acts as several users")

A test that has lost a race is not skipped. It must hold the other party still, so that there is no race.
"""

import os
from collections import Counter

import pytest

# What a machine may lack, and how to provide it. CI sets BB_SKIP_NOTHING, since its machine has them all.
FACILITIES = {
    "needs root": "run the tests as root",
    "needs namespaces": "allow user, mount and network namespaces, as a privileged container does",
    "needs FUSE": "allow /dev/fuse and mounting",
    "needs two cores": "the benchmark pins its server and its client apart",
}

# Tests that another command runs.
ELSEWHERE = {
    "runs in make test-clone": "it builds everything anew",
    "runs without BB_ENDPOINT=rdm": "it speaks the handshake of FI_EP_MSG",
}


def reason_of(result):
    return result.longrepr[2].removeprefix("Skipped: ")


def key_of(result):
    return reason_of(result).partition(":")[0]


def objection(result):
    if hasattr(result, "wasxfail"):
        return f"no test may be expected to fail ({result.wasxfail}); fix the fault or the test"
    if not result.skipped or key_of(result) in ELSEWHERE:
        return None
    if key_of(result) not in FACILITIES:
        return f'it was skipped for a reason that test/e2e/skips.py does not list: "{reason_of(result)}"'
    if os.environ.get("BB_SKIP_NOTHING"):
        return f'it was skipped although BB_SKIP_NOTHING is set: "{reason_of(result)}"'
    return None


def judge(result):
    if why := objection(result):
        result.outcome, result.longrepr = "failed", why
        # pytest does not count a failure that has this attribute.
        vars(result).pop("wasxfail", None)


# First, so as to wrap pytest's own hook, which turns a failure into an xfail.
@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    judge((yield).get_result())


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report():
    """For a whole file that is skipped as it is imported."""
    judge((yield).get_result())


def pytest_terminal_summary(terminalreporter):
    for key, count in sorted(Counter(map(key_of, terminalreporter.stats.get("skipped", []))).items()):
        terminalreporter.line(f"{count} not run, {key}: {(FACILITIES | ELSEWHERE)[key]}")
