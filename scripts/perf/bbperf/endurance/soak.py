"""
Clients that verify all they write, while they and their targets are killed at random.

A kill would hide a leak. So there are two sites side by side, and in one of them only clients are killed. In
each, the first client is spared.
"""

import random
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..build import Build
from ..cluster import Cluster
from ..process import Process, wait_until
from ..target import Target
from .readings import MIB, Row, descriptor_count, resident_bytes

CLIENT = Path(__file__).with_name("client.py")
CLIENTS = 3
TICK_SECONDS = 0.25
# The chance at each tick, for each site.
CLIENT_KILL = 1 / 8
TARGET_KILL = 1 / 40
FLAT_BYTES = 2 * MIB
# In a shorter soak, memory still grows as buffers are touched for the first time.
JUDGED_SAMPLES_MIN = int(60 / TICK_SECONDS)


@dataclass(frozen=True)
class Plan:
    seconds: int
    targets: int
    pause_ms: int
    seed: int


class Site(ExitStack):
    """A target or a cluster, and its clients."""

    def __init__(self, directory: Path, plan: Plan) -> None:
        super().__init__()
        self.directory, self.plan = directory, plan
        self.targets: Sequence[Target] = []
        self.clients: dict[int, Process] = {}
        self.jobs: dict[int, str] = {}
        self.client_kills = self.target_kills = 0

    def start(self) -> None:
        self.directory.mkdir()
        size = ["--size", "256M"]
        if self.plan.targets > 1:
            cluster = Cluster(Build(), self.plan.targets, *size, devices=lambda name: [self.directory / name])
            self.targets = self.enter_context(cluster).targets
        else:
            alone = Target(Build(), *size, devices=[self.directory / "device"], idle="sleep")
            self.targets = [self.enter_context(alone)]
        self.callback(self.end_clients)
        for index in range(CLIENTS):
            self.mirror(index).mkdir()
            self.start_client(index)

    def end_clients(self) -> None:
        for client in self.clients.values():
            client.kill()

    def mirror(self, index: int) -> Path:
        return self.directory / f"mirror{index}"

    def start_client(self, index: int) -> None:
        words = [f"/bb/client{index}", str(self.mirror(index)), f"{self.plan.seed}.{index}"]
        self.jobs[index] = f"job{index}.{self.client_kills}"
        self.clients[index] = self.targets[0].popen(
            [sys.executable, "-IS", CLIENT, *words, self.plan.pause_ms],
            {"BBIO_JOB_ID": self.jobs[index]},
        )

    def check(self) -> None:
        for process in [*(target.process for target in self.targets), *self.clients.values()]:
            if process.returncode is not None:
                raise process.failure(f"ended with status {process.returncode}")

    def kill_client(self, index: int) -> None:
        """Its successor waits for the session's end, since a write that was under way may still land."""
        job = self.jobs[index]
        self.clients[index].kill()
        self.client_kills += 1
        for target in self.targets:
            wait_until(partial(has_left, target, job), f"{job} to leave")
        self.start_client(index)

    def kill_target(self, target: Target) -> None:
        target.kill()
        self.target_kills += 1
        target.start()

    def finish(self) -> int:
        """Returns the steps that were made. All that the clients had must come back."""
        for index in self.clients:
            (self.mirror(index) / "stop").touch()
        for client in self.clients.values():
            client.wait()
        self.targets[0].run(["rm", "-r", *(f"/bb/client{index}" for index in self.clients)])
        for target in self.targets:
            wait_until(partial(is_empty, target), "all files to close and all space to return", timeout=180)
        return sum((self.mirror(index) / "log").stat().st_size for index in self.clients)


def has_left(target: Target, job: str) -> bool:
    return not target.jobs().get(job, {}).get("active")


def is_empty(target: Target) -> bool:
    status = target.status()
    return bool(status["open_files"] == 0 and status["free_bytes"] == status["total_bytes"])


def flatness(what: str, samples: Sequence[int]) -> Row:
    """The first quarter is left for buffers to be touched and pools to fill."""
    quarter = max(len(samples) // 4, 1)
    early, late = max(samples[: 2 * quarter]), max(samples[-quarter:])
    measured = f"{early / MIB:.1f} MiB at half time, {late / MIB:.1f} MiB at the end"
    met = late - early <= FLAT_BYTES if len(samples) >= JUDGED_SAMPLES_MIN else None
    return Row(f"peak memory of {what}", f"+{FLAT_BYTES // MIB} MiB", measured, met)


def measure(directory: Path, plan: Plan) -> list[Row]:
    draw = random.Random(plan.seed)
    target_bytes, client_bytes, descriptors = [], [], []
    with Site(directory / "calm", plan) as calm, Site(directory / "rough", plan) as rough:
        calm.start()
        rough.start()
        end = time.monotonic() + plan.seconds
        while time.monotonic() < end or not rough.target_kills:
            time.sleep(TICK_SECONDS)
            for site in (calm, rough):
                site.check()
                if draw.random() < CLIENT_KILL:
                    site.kill_client(draw.randrange(1, CLIENTS))
            if draw.random() < TARGET_KILL or (time.monotonic() > end and not rough.target_kills):
                rough.kill_target(draw.choice(rough.targets))
            target_bytes.append(max(resident_bytes(target.process) for target in calm.targets))
            client_bytes.append(resident_bytes(rough.clients[0]))
            descriptors.append(descriptor_count(calm.targets[0].process))
        steps = calm.finish() + rough.finish()
    kills = f"{calm.client_kills + rough.client_kills} of clients, {rough.target_kills} of targets"
    half = len(descriptors) // 2 or 1
    return [
        Row(f"steps verified in {plan.seconds} s", "all", f"{steps:,}; all space came back", True),
        Row("kills", "", kills),
        flatness("a target that was never killed", target_bytes),
        flatness("a client whose targets were", client_bytes),
        Row(
            "that target's most descriptors",
            "",
            f"{max(descriptors[:half])}, then {max(descriptors[-half:])}",
        ),
    ]
