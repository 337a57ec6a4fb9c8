"""An ordinary user's view of the mount."""

import itertools
import sys
import textwrap

import pytest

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

    def start_python(self, script, **how):
        return self.popen([sys.executable, "-S", "-u", "-c", PRELUDE + textwrap.dedent(script)], **how)

    def python(self, script, check=True, **how):
        with self.start_python(script, **how) as process:
            return process.wait(check=check)

    def program(self, name):
        """One of programs/, as built."""
        return self.target.build.root / "test/preload" / name


@pytest.fixture
def job(shared_target, ordinary_user, scratch):
    return Job(shared_target, ordinary_user, scratch)


@pytest.fixture
def job_on(ordinary_user, scratch):
    """For a test with a target of its own."""
    return lambda target: Job(target, ordinary_user, scratch)
