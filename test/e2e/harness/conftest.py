"""The suite's own checks are tested on small suites, which run under the same conftest.py."""

import shutil
import sys
import textwrap
from pathlib import Path

import pytest

from bbperf.build import CHECKOUT
from bbperf.process import run

E2E = Path(__file__).parents[1]


@pytest.fixture
def run_suite(build, scratch):
    """run_suite(source, *options, **variables) runs pytest on one file, and returns the Process."""

    def run_it(source, *options, **variables):
        shutil.copy(E2E / "conftest.py", scratch)
        (scratch / "test_it.py").write_text("import pytest\n" + textwrap.dedent(source))
        env = {
            **dict.fromkeys(("BB_SKIP_NOTHING", "BB_SANITIZED", "BB_TEST_REACTORS", "PYTEST_ADDOPTS"), ""),
            "BB_BUILD": build.root,
            "PYTHONPATH": f"{E2E}:{CHECKOUT}/app/bbctl:{CHECKOUT}/scripts/perf",
            **variables,
        }
        return run([sys.executable, "-B", "-m", "pytest", "-q", *options], env=env, cwd=scratch, check=False)

    return run_it
