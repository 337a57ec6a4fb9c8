"""A target with jobs running against it, and the record of what it served to each."""

import contextlib
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..build import Build
from ..fio import Fio, Options
from ..process import Process, Word, cpus, wait_until
from ..target import Target

MIB = 1 << 20
DEVICE_BYTES_PER_SEC = 400 * MIB
DEVICE_SPEED = "400MiB/s"
FILE_SIZE = "32m"
PROGRAMS = Path(__file__).with_name("programs.py")


@dataclass(frozen=True)
class Job:
    id: str
    nodes: int = 1
    user: str = "user"
    group: str = "group"
    fio: Options = field(default_factory=dict)  # beside, or in place of, 1 MiB writes at depth 16

    @property
    def fio_options(self) -> Options:
        own = {"name": self.id, "bb_job_id": self.id, "filename": f"/bb/{self.id}", "size": FILE_SIZE}
        load: Options = {"rw": "write", "bs": "1m", "iodepth": 16, "time_based": 1, "runtime": "1h"}
        return {**own, **load, "thread": 1, "norandommap": 1, **self.fio}


@dataclass(frozen=True)
class Reading:
    seconds: float  # on the target's clock
    bytes: Mapping[str, int]  # so far, by job
    ops: Mapping[str, int]


@dataclass(frozen=True)
class Record:
    readings: Sequence[Reading]

    @property
    def seconds(self) -> float:
        return self.readings[-1].seconds - self.readings[0].seconds

    def rate(self, job: str) -> float:
        """In bytes a second."""
        return (self.readings[-1].bytes.get(job, 0) - self.readings[0].bytes.get(job, 0)) / self.seconds

    def ios(self, job: str) -> float:
        return (self.readings[-1].ops.get(job, 0) - self.readings[0].ops.get(job, 0)) / self.seconds

    @property
    def total(self) -> float:
        return sum(map(self.rate, self.readings[-1].bytes))

    def between(self, start: float, end: float) -> "Record":
        """From the reading nearest to one time to that nearest to the other."""
        times = [reading.seconds for reading in self.readings]
        first, last = (min(range(len(times)), key=lambda i: abs(times[i] - at)) for at in (start, end))  # noqa: B023
        return Record(self.readings[first : max(last, first + 1) + 1])

    def split(self, seconds: float) -> list["Record"]:
        start = self.readings[0].seconds
        steps = range(round(self.seconds / seconds))
        return [self.between(start + i * seconds, start + (i + 1) * seconds) for i in steps]


class Stage:
    """The target has the first CPUs and the clients the last."""

    def __init__(self, target: Target, cleanup: contextlib.ExitStack) -> None:
        self.target = target
        self._cleanup = cleanup
        self._cpu = cpus()[-1]

    def register(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            self.target.rpc("fairshare_set_job", id=job.id, user=job.user, group=job.group, size=job.nodes)

    def fill(self, jobs: Sequence[Job]) -> None:
        """Writes the jobs' files, for those that read."""
        sections = [
            {"filename": f"/bb/{job.id}", "size": FILE_SIZE, "rw": "write", "bs": "1m"} for job in jobs
        ]
        self.target.fio(*sections, cpu=self._cpu)

    def start_fio(self, jobs: Sequence[Job]) -> Fio:
        self.register(jobs)
        sections = [job.fio_options for job in jobs]
        return self._cleanup.enter_context(self.target.start_fio(*sections, cpu=self._cpu))

    def start_program(self, name: str, job: Job) -> Process:
        self.register([job])
        command = [sys.executable, "-IS", str(PROGRAMS), name, "/bb"]
        return self._cleanup.enter_context(self.target.popen(command, {"BBIO_JOB_ID": job.id}, cpu=self._cpu))

    def read(self) -> Reading:
        jobs = self.target.jobs()
        moved = {name: job["read_bytes"] + job["write_bytes"] for name, job in jobs.items()}
        seconds = min(job["clock_us"] for job in jobs.values()) / 1e6
        return Reading(seconds, moved, {name: job["ops"] for name, job in jobs.items()})

    def wait_for(self, jobs: Sequence[Job], settling_seconds: float = 1) -> None:
        before = self.read().ops
        for job in jobs:
            wait_until(lambda: self.read().ops[job.id] > before[job.id], f"job {job.id} to start")  # noqa: B023
        time.sleep(settling_seconds)

    def watch(self, seconds: float, interval: float = 0.5) -> Record:
        start, readings = time.monotonic(), [self.read()]
        for number in range(1, round(seconds / interval) + 1):
            time.sleep(max(0, start + number * interval - time.monotonic()))
            readings.append(self.read())
        return Record(readings)


@contextlib.contextmanager
def stage(policy: str, speed: str | None = DEVICE_SPEED, reactors: int = 1) -> Iterator[Stage]:
    options: list[Word] = ["--policy", policy, *(["--device-speed", speed] if speed else [])]
    cores = [cpus()[i % len(cpus())] for i in range(reactors)]
    # Reactors that share a CPU with the clients must not spin.
    idle = "spin" if reactors < len(cpus()) else "sleep"
    with (
        Target(Build(), *options, devices=["ram:768M"], idle=idle, cores=cores) as target,
        contextlib.ExitStack() as cleanup,
    ):
        yield Stage(target, cleanup)
