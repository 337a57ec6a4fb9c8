"""
A pytest plugin for `make e2e-asan`, which sets BB_SANITIZED: any sanitizer's report fails the test.

The exit status would not do. Tests kill targets, and expect others to exit with 1, as a sanitizer does. So
the runtimes write to files, and the files are read when the test's fixtures have ended. A target that a whole
file of tests shares is blamed on the test during which it reported.
"""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

# Whether a target that exits also reports the memory that it has lost.
DETECT_LEAKS = True

SUPPRESSIONS = Path(__file__).with_name("leaks.supp")
# ASan prints this at a program's first swapcontext(), even if it is told of every change of stack.
NO_FAULT = "ASan doesn't fully support makecontext/swapcontext"
REPORTS = pytest.StashKey[Path]()


def pytest_configure(config):
    # Targets run as several users, and the checkout may be closed to them.
    folder = Path(tempfile.mkdtemp(prefix="bb-sanitizers-"))
    config.add_cleanup(lambda: shutil.rmtree(folder))
    folder.chmod(0o1777)
    config.stash[REPORTS] = folder
    suppressions = shutil.copyfile(SUPPRESSIONS, folder / SUPPRESSIONS.name)
    suppressions.chmod(0o644)
    log = f"log_path={folder}/report"
    os.environ["ASAN_OPTIONS"] = f"{log}:handle_abort=1:handle_sigill=1:detect_leaks={DETECT_LEAKS:d}"
    os.environ["UBSAN_OPTIONS"] = f"{log}:print_stacktrace=1"
    os.environ["LSAN_OPTIONS"] = f"suppressions={suppressions}:print_suppressions=0"


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    result = (yield).get_result()
    if result.when == "teardown" and (found := take_reports(item.config)):
        result.outcome = "failed"
        result.longrepr = f"{found}\n{result.longreprtext}"


def take_reports(config):
    """Returns each report once. A file with only the warning stays, since its process may yet write more."""
    lines = []
    for path in sorted(config.stash[REPORTS].glob("report.*")):
        text = path.read_text(errors="replace")
        if new := [line for line in text.splitlines() if line and NO_FAULT not in line]:
            lines += [f"process {path.suffix[1:]} made a sanitizer's report:", *new]
            path.unlink()
    return "\n".join(lines)
