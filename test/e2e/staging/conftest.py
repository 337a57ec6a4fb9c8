import contextlib

import pytest

from bbperf.slow_store import SlowStore, why_no_fuse


@pytest.fixture
def pfs(scratch):
    """The backing directory. Its parent is not part of it."""
    path = scratch.resolve() / "pfs"
    path.mkdir()
    path.chmod(0o1777)
    return path


@pytest.fixture
def target(make_target, pfs):
    return make_target("--backing", pfs)


@pytest.fixture
def make_store(build, no_leak_check):
    """make_store(size=..., speed=...): a SlowStore."""
    if reason := why_no_fuse():
        pytest.skip(f"needs FUSE: {reason}")
    with contextlib.ExitStack() as cleanup:
        yield lambda **how: cleanup.enter_context(SlowStore(build, **how))
