"""Runs fio and reads its report."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .build import Build
from .process import Command, Process, Word

# One section, as in {"name": "a", "rw": "write", "filename": "/bb/a", "size": "1m", "thread": 1}.
Options = Mapping[str, Word]


@dataclass(frozen=True)
class Flow:
    """A job's reads, or its writes."""

    bytes: int
    ios: int
    bytes_per_sec: float
    ios_per_sec: float
    mean_latency_ns: float

    @staticmethod
    def from_json(report: Mapping[str, Any]) -> "Flow":
        return Flow(
            report["io_bytes"],
            report["total_ios"],
            report["bw_bytes"],
            report["iops"],
            report["lat_ns"]["mean"],
        )


@dataclass(frozen=True)
class Job:
    name: str
    error: int
    read: Flow
    write: Flow
    report: Mapping[str, Any]  # all that fio said of it


class Fio(Process):
    """`launcher` is a command that runs it. `how` is for Process."""

    def __init__(self, build: Build, jobs: Sequence[Options], launcher: Command = (), **how: Any) -> None:
        # Without verify_state_save=0, a verifying job leaves a file in the working directory.
        command: list[Word] = [build.fio, "--output-format=json", "--eta=never", "--verify_state_save=0"]
        for index, job in enumerate(jobs):
            command += [f"--{name}={value}" for name, value in {"name": f"job{index}", **job}.items()]
        super().__init__([*launcher, *command], **how)

    @property
    def jobs(self) -> list[Job]:
        """The results, once it has ended."""
        # Notes may stand before the report.
        _, brace, rest = f"\n{self.stdout}".partition("\n{\n")
        if not brace:
            raise self.failure("gave no report")
        report, _ = json.JSONDecoder().raw_decode("{" + rest)
        return [
            Job(job["jobname"], job["error"], Flow.from_json(job["read"]), Flow.from_json(job["write"]), job)
            for job in report["jobs"]
        ]
