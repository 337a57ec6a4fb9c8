"""A target with very many jobs, with very many connections, and with nothing to do."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from ..process import Command, Process, wait_until
from ..target import Target
from .comparison import Comparison, Measure
from .load import new_target
from .rig import Rig

CLIENTS = 1000
PERCENT_PER_NS = 100 / 1e9


@contextmanager
def fresh_target(rig: Rig, idle: str = "spin") -> Iterator[Target]:
    rig.freeze_servers()
    with new_target(rig, idle=idle) as target:
        target.run("head -c 16M /dev/urandom >/bb/crowd")
        yield target


def crowd(rig: Rig, target: Target, task: str, clients: int, jobs: int, seconds: int) -> Process:
    command: Command = [rig.build.root / "test/crowd", task, clients, jobs, seconds]
    return Process(command, env=target.env(), cpu=rig.client_cpu)


@contextmanager
def staying(rig: Rig, target: Target, clients: int) -> Iterator[None]:
    with crowd(rig, target, "stay", clients, clients, rig.seconds + 600) as process:
        wait_until(lambda: process.stdout or process.returncode is not None, "the clients to connect", 300)
        if process.returncode is not None:
            raise process.failure("ended early")
        yield


def reads_per_sec(jobs: int, rig: Rig) -> float:
    """The connections are the same on both sides, so only the number of jobs differs."""
    with fresh_target(rig) as target, crowd(rig, target, "read", CLIENTS, jobs, rig.seconds) as process:
        return float(process.wait(rig.seconds + 300).stdout)


def resident_kib(target: Target) -> int:
    status = Path(f"/proc/{target.process.pid}/status").read_text()
    return int(re.findall(r"VmRSS:\s+(\d+)", status)[0])


def kib_per_connection(rig: Rig) -> float:
    """With its session, its control socket and a job of its own, but not the kernel's socket buffers."""
    with fresh_target(rig) as target, staying(rig, target, 1):
        before_kib = resident_kib(target)
        with staying(rig, target, CLIENTS):
            return (resident_kib(target) - before_kib) / CLIENTS


def cpu_ns(target: Target) -> int:
    threads = Path(f"/proc/{target.process.pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads)


def idle_percent(rig: Rig) -> float:
    with fresh_target(rig, "sleep") as target, staying(rig, target, 8):
        time.sleep(0.5)
        began, began_ns = time.monotonic(), cpu_ns(target)
        time.sleep(rig.seconds)
        return (cpu_ns(target) - began_ns) * PERCENT_PER_NS / (time.monotonic() - began)


def _bound(name: str, title: str, unit: str, ours: Measure, most: float) -> Comparison:
    return Comparison(name, title, unit, ours, None, "", most, less_is_better=True, absolute=True)


COMPARISONS = [
    Comparison(
        "jobs",
        "4 KiB random read, 1,000 jobs",
        "IOPS",
        partial(reads_per_sec, CLIENTS),
        partial(reads_per_sec, 2),
        "2 jobs",
        0.9,
    ),
    _bound("connections", "memory for each of 1,000 clients", "KiB", kib_per_connection, 256),
    _bound("idle", "idle, with --idle sleep", "% of a core", idle_percent, 2),
]
