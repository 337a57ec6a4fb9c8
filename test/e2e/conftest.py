"""
Fixtures for tests of real processes. Target and Process, in scripts/perf/bbperf, say the rest.

    def test_it_survives(make_target, scratch, ordinary_user):
        target = make_target("--size", "64M", devices=[scratch / "device"])
        target.run("echo hello >/bb/x")                          # bash, under the preload
        target.kill()                                            # kill -9
        target.restart()                                         # on the same port
        assert target.run(["cat", "/bb/x"], user=ordinary_user).stdout == "hello\\n"
        target.fio({"filename": "/bb/y", "rw": "write", "size": "1m"}).jobs[0].write.bytes
        target.rpc("fairshare_set_policy", policy="fifo")        # raises bbctl.rpc.RpcError
        target.bbctl("status").stdout

Every command has a timeout, and fails the test unless it exits with 0 or is given check=False.
bbperf.process has run() for a command without the preload, and wait_until().
"""

import contextlib
import os
import pwd
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from bbperf.build import Build
from bbperf.process import cpus, run
from bbperf.target import Target

CRASHES = (signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV)


@contextlib.contextmanager
def open_directory():
    with tempfile.TemporaryDirectory(prefix="bb-test-") as name:
        os.chmod(name, 0o1777)
        yield Path(name)


@pytest.fixture(scope="session")
def ordinary_user():
    """A name for `user=`: nobody if the suite runs as root, and otherwise the user who runs it."""
    return "nobody" if os.geteuid() == 0 else pwd.getpwuid(os.geteuid()).pw_name


@pytest.fixture(scope="session")
def build(ordinary_user):
    """The build that BB_BUILD names, or a copy of it if an ordinary user cannot get there, as under /root."""
    original = Build()
    if run(["test", "-r", original.bbtarget], user=ordinary_user, check=False).returncode == 0:
        yield original
        return
    with open_directory() as copy:
        ignore = shutil.ignore_patterns("obj", "unit")
        shutil.copytree(original.root, copy / "build", symlinks=True, ignore=ignore)
        run(["chmod", "-R", "a+rX", copy])
        yield Build(copy / "build")


@pytest.fixture
def scratch():
    """A local directory that, unlike tmp_path, every user can write to."""
    with open_directory() as path:
        yield path


def check_end(target):
    if target.running:
        target.stop()
    elif target.started and -target.process.returncode in CRASHES:
        raise target.process.failure("crashed")


@contextlib.contextmanager
def target_factory(build):
    targets = []

    def make(*options, start=True, reactors=1, idle="sleep", **how):
        available = cpus()
        how.setdefault("cores", [available[i % len(available)] for i in range(reactors)])
        target = Target(build, *options, idle=idle, **how)
        targets.append(target)
        cleanup.callback(target.close)
        return target.start() if start else target

    with contextlib.ExitStack() as cleanup:
        yield make
        for target in targets:
            check_end(target)


@pytest.fixture
def make_target(build):
    """
    make_target(*options, devices=["ram:256M"], reactors=1, idle="sleep", user=None, start=True): a Target.
    Afterwards each must stop cleanly on SIGTERM, and one that has crashed is an error.
    For a start that should fail: make_target(..., start=False).spawn().wait(check=False).
    """
    with target_factory(build) as make:
        yield make


@pytest.fixture
def target(make_target):
    """A new target on a RAM device."""
    return make_target()


@pytest.fixture(scope="module")
def shared_target(build):
    """One target on a RAM device for a whole file of tests, which then need names of their own."""
    with target_factory(build) as make:
        yield make(devices=["ram:1G"])
