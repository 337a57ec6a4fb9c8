"""The two jobs, and the record of what the target served to each."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..fio import Options
from ..target import Target

MIB = 1 << 20
DEVICE_MIB_PER_SEC = 400
SAMPLE_SECONDS = 0.25
# Left out of a phase's figures: the samples in which the jobs start, or the policy changes.
SETTLING_SAMPLES = 2


@dataclass(frozen=True)
class Job:
    id: str
    nodes: int
    depth: int  # 1 MiB writes in flight from each node

    @property
    def label(self) -> str:
        return f"{self.id} ({self.nodes} node{'s' * (self.nodes > 1)})"

    @property
    def fio_options(self) -> Options:
        """Each node is a fio thread with a connection and a file of its own. They write until interrupted."""
        return {
            "name": self.id,
            "bb_job_id": self.id,
            "bb_job_size": self.nodes,
            "numjobs": self.nodes,
            "thread": 1,
            "filename_format": "/bb/$jobname.$jobnum",
            "size": "64m",
            "rw": "write",
            "bs": "1m",
            "iodepth": self.depth,
            "time_based": 1,
            "runtime": "1h",
        }


JOBS = (Job("simulation", nodes=4, depth=4), Job("greedy", nodes=1, depth=64))


def due_share(job: Job) -> float:
    return job.nodes / sum(each.nodes for each in JOBS)


@dataclass(frozen=True)
class Reading:
    seconds: float
    written_bytes: tuple[int, ...]  # so far, for each of JOBS

    @staticmethod
    def take(target: Target) -> "Reading":
        before = time.monotonic()
        served = target.jobs()
        written = tuple(served[job.id]["write_bytes"] if job.id in served else 0 for job in JOBS)
        return Reading((before + time.monotonic()) / 2, written)


@dataclass(frozen=True)
class Span:
    policy: str
    first: Reading
    last: Reading

    @property
    def mib_per_sec(self) -> list[float]:
        seconds = self.last.seconds - self.first.seconds
        pairs = zip(self.first.written_bytes, self.last.written_bytes, strict=True)
        return [(after - before) / MIB / seconds for before, after in pairs]


def watch(target: Target, policy: str, seconds: int, last: Reading) -> Iterator[Span]:
    start = time.monotonic()
    for number in range(1, round(seconds / SAMPLE_SECONDS) + 1):
        time.sleep(max(0, start + number * SAMPLE_SECONDS - time.monotonic()))
        first, last = last, Reading.take(target)
        yield Span(policy, first, last)


def steady_part(samples: Sequence[Span]) -> Span:
    return Span(samples[0].policy, samples[SETTLING_SAMPLES].first, samples[-1].last)
