"""What the tests of the operator's tools share."""

import contextlib
import json
import os
import re
import shlex

import pytest

from bbperf.process import Process, run, wait_until

MIB = 1 << 20
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root: it acts as several users")


def rows(text):
    """A dictionary for each row of a table whose cells are all filled."""
    heads, *lines = [re.split(r"\s{2,}", line.strip()) for line in text.splitlines()]
    return [dict(zip(heads, line, strict=True)) for line in lines]


def ask(target, *words, check=True):
    return json.loads(target.bbctl("--json", *words, check=check).stdout)


def cause_comes_to_be(target, job, cause, word=""):
    """A loaded machine can stall a client for a whole interval, which is then rightly judged otherwise."""

    def verdict():
        result = ask(target, "why", job, "--interval", 0.5)
        return result["cause"] == cause and word in result["sentence"] and result["sentence"]

    return wait_until(verdict, f"bbctl why to blame the {cause}")


def writer(job, depth=32, **more):
    """A fio section that writes until it is ended."""
    return {
        "name": job,
        "bb_job_id": job,
        "thread": 1,
        "filename": f"/bb/{job}",
        "size": "4m",
        "rw": "write",
        "bs": "128k",
        "iodepth": depth,
        "time_based": 1,
        "runtime": "10m",
        **more,
    }


@contextlib.contextmanager
def writing(target, *sections):
    with target.start_fio(*sections) as fio:
        wanted = {section["bb_job_id"] for section in sections}

        def all_write():
            if fio.returncode is not None:
                raise fio.failure("ended early")
            return wanted <= {job["id"] for job in target.rpc("fairshare_get_jobs") if job["ops"]}

        wait_until(all_write, "the jobs to start")
        yield fio


class Terminal:
    """A real one, in a tmux server of its own. Leaving a `with` block ends that."""

    def __init__(self, directory, command, width=80, height=24):
        self.tmux = ["tmux", "-u", "-f", "/dev/null", "-S", directory / "tmux"]
        self.server = Process([*self.tmux, "-D"], env={"SHELL": "/bin/sh", "LC_ALL": "C.UTF-8"})
        wait_until((directory / "tmux").exists, "tmux")
        script = f'{shlex.join(map(str, command))}; echo "ended with $?"; read _'
        run([*self.tmux, "new-session", "-d", "-x", width, "-y", height, script])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.server.kill()

    @property
    def screen(self):
        return run([*self.tmux, "capture-pane", "-p"]).stdout

    def press(self, *keys):
        run([*self.tmux, "send-keys", *keys])

    def resize(self, width, height):
        run([*self.tmux, "resize-window", "-x", width, "-y", height])

    def shows(self, pattern):
        """Waits for it, and returns the match."""
        try:
            return wait_until(lambda: re.search(pattern, self.screen, re.MULTILINE), repr(pattern))
        except Exception as error:
            error.add_note(self.screen)
            raise
