"""An ordinary user's view of the mount."""

import ctypes
import itertools
import os
import sys
import textwrap

import pytest

from bbperf.process import Process, _spawner, run, wait_until

_numbers = itertools.count()

# For the scripts of Job.python().
PRELUDE = """
import contextlib, ctypes, errno, fcntl, mmap, os, signal, stat, struct, subprocess, sys, threading, time
from pathlib import Path
DIR, LOCAL = os.environ["DIR"], os.environ["LOCAL"]
libc = ctypes.CDLL(None, use_errno=True)

def fails(code, function, *arguments, **named):
    try:
        result = function(*arguments, **named)
    except OSError as error:
        assert error.errno == code, error
    else:
        raise AssertionError(f"{function} gave {result!r}, not {errno.errorcode[code]}")

def checked(result):
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result

def start_child(function):
    pid = os.fork()
    if pid == 0:
        try:
            function()
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)
    return pid

def join_child(pid):
    assert os.waitpid(pid, 0)[1] == 0

def in_child(function):
    join_child(start_child(function))
"""


class Job:
    """Runs commands under the preload. $DIR is a new directory on the mount, and $LOCAL a local one."""

    def __init__(self, target, user, local):
        self.target, self.user, self.local = target, user, local
        self.dir = f"/bb/test-{next(_numbers)}"
        self.run(["mkdir", self.dir])

    def popen(self, command, env=None, **how):
        env = {"DIR": self.dir, "LOCAL": self.local, "HOME": self.local, "PY": sys.executable, **(env or {})}
        return self.target.popen(command, env, **{"user": self.user, "cwd": self.local, **how})

    def run(self, command, check=True, **how):
        with self.popen(command, **how) as process:
            return process.wait(check=check)

    def start_python(self, script, launcher=(), **how):
        words = [*launcher, sys.executable, "-S", "-u", "-c", PRELUDE + textwrap.dedent(script)]
        return self.popen(words, **how)

    def python(self, script, check=True, **how):
        with self.start_python(script, **how) as process:
            return process.wait(check=check)

    def program(self, name):
        """One of programs/, as built."""
        return self.target.build.root / "test/preload" / name


def enter_network(namespace):
    def enter():
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0) != 0:
            raise OSError(ctypes.get_errno(), "cannot enter a network namespace")

    enter()
    # That thread starts the children if this is not the main one.
    _spawner.submit(enter).result()


@pytest.fixture
def in_own_network(own_network):
    """All that the test starts, and the fixtures that it names after this one, share an own_network."""
    if os.geteuid() != 0:
        pytest.skip("needs root: it comes back from a network namespace")
    with Process([*own_network, "sh", "-c", "echo ready; exec sleep 600"]) as holder:
        wait_until(lambda: holder.stdout, "the network")
        with open("/proc/thread-self/ns/net") as outer, open(f"/proc/{holder.pid}/ns/net") as inner:
            try:
                enter_network(inner)
                assert (
                    run(["readlink", "/proc/self/ns/net"]).stdout
                    != f"net:[{os.stat(outer.fileno()).st_ino}]\n"
                )
                yield
            finally:
                enter_network(outer)


@pytest.fixture
def job(shared_target, ordinary_user, scratch):
    return Job(shared_target, ordinary_user, scratch)


@pytest.fixture
def job_on(ordinary_user, scratch):
    """For a test with a target of its own."""
    return lambda target: Job(target, ordinary_user, scratch)


@pytest.fixture
def trees(job):
    """In a cluster: by each member's name, a directory of the job's whose home that member is."""
    found = {}

    def open_files():
        return {member.name: member.status()["open_files"] for member in job.target}

    for number in range(200):
        wait_until(lambda: not any(open_files().values()), "every file to be closed")
        with job.popen(f"mkdir $DIR-{number}; exec 3<$DIR-{number}; exec sleep 600"):
            wait_until(lambda: any(open_files().values()), "the directory to be opened")
            found.setdefault(max(counts := open_files(), key=counts.get), f"{job.dir}-{number}")
        if len(found) == len(job.target):
            return found
    raise AssertionError(f"200 directories went to {list(found)} alone")
