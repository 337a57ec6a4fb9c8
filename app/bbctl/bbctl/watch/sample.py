"""Readings of every target's counters, and the rates between two of them."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any, Self

from .. import scope
from ..rpc import Client
from ..table import Record


@dataclass
class Reading:
    """One target's answers."""

    seconds: float
    jobs: dict[str, Record]
    status: Record
    reactors: list[Record]
    costs: Record


@dataclass
class Snapshot:
    policy: str
    limits: list[Record]
    rules: list[Record]
    targets: dict[str, Reading]
    missed: dict[str, str]  # why, by name


def take(client: Client) -> Snapshot:
    jobs = scope.ask(client, "fairshare_get_jobs")
    seconds = time.monotonic()
    missed = scope.failures(jobs)
    others = []
    for method in ("bbtarget_get_status", "bbtarget_get_reactors", "fairshare_get_costs"):
        answers = scope.ask(client, method, names=[name for name in jobs.results if name not in missed])
        missed |= scope.failures(answers)
        others.append(answers.results)
    return Snapshot(
        client.call("fairshare_get_policy")["policy"],
        client.call("fairshare_get_limits"),
        client.call("fairshare_get_tbf_rules"),
        {
            name: Reading(seconds, {job["id"]: job for job in listed}, *(each[name] for each in others))
            for name, listed in jobs.results.items()
            if name not in missed
        },
        missed,
    )


@dataclass
class Flow:
    """What was served. Flows add up."""

    read_bytes_per_sec: float = 0
    write_bytes_per_sec: float = 0
    ops_per_sec: float = 0
    device: float = 0  # seconds of device time in a second
    waiting: float = 0  # the mean length of the queue, by Little's law
    queued: int = 0  # its length at the end
    latency_p99_us: int = 0  # the worst of its parts

    @property
    def bytes_per_sec(self) -> float:
        return self.read_bytes_per_sec + self.write_bytes_per_sec

    @classmethod
    def total(cls, flows: Iterable["Flow"]) -> Self:
        parts = list(flows)
        sums: dict[str, Any] = {each.name: sum(getattr(p, each.name) for p in parts) for each in fields(cls)}
        sums["latency_p99_us"] = max((part.latency_p99_us for part in parts), default=0)
        return cls(**sums)


def _flow(before: Record | None, after: Record, seconds: float) -> Flow:
    # A job that is new, or whose target has restarted, counts from nothing.
    if before is None or before["ops"] > after["ops"] or before["clock_us"] >= after["clock_us"]:
        before = {}
    else:
        seconds = (after["clock_us"] - before["clock_us"]) / 1e6
    read, written, ops, device_us, wait_us = (
        max(0, after[key] - before.get(key, 0)) / seconds
        for key in ("read_bytes", "write_bytes", "ops", "device_us", "wait_us")
    )
    # A wait is counted when it ends, so one that has outlasted the interval shows only in the queue.
    waiting = wait_us / 1e6 if ops else min(before.get("queued", 0), after["queued"])
    p99_us = after["latency_p99_us"] if ops else 0
    return Flow(read, written, ops, device_us / 1e6, waiting, after["queued"], p99_us)


@dataclass
class Job:
    records: dict[str, Record] = field(default_factory=dict)  # both by target
    flows: dict[str, Flow] = field(default_factory=dict)

    @property
    def settings(self) -> Record:
        """A target that has one of its clients knows what they claim."""
        return max(self.records.values(), key=lambda record: (record["active"], record["ops"]))

    @property
    def active(self) -> bool:
        return any(record["active"] for record in self.records.values())

    @property
    def live(self) -> bool:
        return any(record["share"] > 0 for record in self.records.values())

    @property
    def flow(self) -> Flow:
        return Flow.total(self.flows.values())


class Interval:
    def __init__(self, before: Snapshot, after: Snapshot) -> None:
        self.last = after
        self.jobs: dict[str, Job] = {}
        self.flows: dict[str, Flow] = {}  # both by target
        self.reactors_busy: dict[str, float] = {}
        for name, reading in after.targets.items():
            earlier = before.targets.get(name)
            for id_, record in reading.jobs.items():
                job = self.jobs.setdefault(id_, Job())
                job.records[name] = record
                job.flows[name] = (
                    _flow(earlier.jobs.get(id_), record, reading.seconds - earlier.seconds)
                    if earlier
                    else Flow(queued=record["queued"])
                )
            self.flows[name] = Flow.total(self.jobs[id_].flows[name] for id_ in reading.jobs)
            self.reactors_busy[name] = max(map(_busy, (earlier or reading).reactors, reading.reactors))
        self.flow = Flow.total(self.flows.values())

    def actual_share(self, flow: Flow) -> float:
        """Of the device time that was used."""
        return flow.device / self.flow.device if self.flow.device else 0


def _busy(before: Record, after: Record) -> float:
    busy, idle = (max(0, after[key] - before[key]) for key in ("busy_us", "idle_us"))
    return float(busy / (busy + idle or 1))


def measure(client: Client, seconds: float) -> Interval:
    before = take(client)
    time.sleep(seconds)
    return Interval(before, take(client))
