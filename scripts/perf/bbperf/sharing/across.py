"""Fairness across targets. Each experiment takes the seconds that it is to measure for."""

import contextlib
import time
from collections.abc import Iterator, Sequence

from ..build import Build
from ..cluster import Cluster
from ..fio import Options
from ..process import cpus, wait_until
from .results import Panel, Result, Row
from .stage import MIB, Job, Reading, Record

LAMBDAS_MS = (10, 50, 200, 500)
WINDOW_SECONDS = 2


class Fleet:
    """Targets with jobs running against them. Each target's counters go by its own clock."""

    def __init__(self, cluster: Cluster, cleanup: contextlib.ExitStack) -> None:
        self.cluster = cluster
        self._cleanup = cleanup

    def start(self, *sections: Options) -> None:
        self._cleanup.enter_context(self.cluster.start_fio(*sections, cpu=cpus()[-1]))

    def set_job(self, id: str, **settings: int) -> None:
        self.cluster.rpc("fairshare_set_job", id=id, **settings)

    def read(self) -> list[Reading]:
        readings = []
        for target in self.cluster:
            jobs = {name: job for name, job in target.jobs().items() if not name.startswith("bbtarget-")}
            moved = {name: job["read_bytes"] + job["write_bytes"] for name, job in jobs.items()}
            readings.append(
                Reading(min((job["clock_us"] for job in jobs.values()), default=0) / 1e6, moved, {})
            )
        return readings

    def wait_for(self, *ids: str) -> None:
        for id in ids:
            wait_until(lambda: any(each.bytes.get(id, 0) > MIB for each in self.read()), f"job {id} to start")  # noqa: B023

    def watch(self, seconds: float, interval: float) -> list[Record]:
        """One for each target."""
        start, readings = time.monotonic(), [self.read()]
        for number in range(1, round(seconds / interval) + 1):
            time.sleep(max(0, start + number * interval - time.monotonic()))
            readings.append(self.read())
        return [Record(each) for each in zip(*readings, strict=True)]

    def rate(self, id: str, seconds: float) -> float:
        return sum(record.rate(id) for record in self.watch(seconds, seconds))


@contextlib.contextmanager
def fleet(count: int, mib_per_sec: int) -> Iterator[Fleet]:
    """The targets have the first CPU and the clients the last, so that no target is slowed by its clients."""
    options = ("--device-speed", f"{mib_per_sec}MiB/s")
    with (
        Cluster(Build(), count, *options, devices=["ram:256M"], cores=cpus()[:1]) as cluster,
        contextlib.ExitStack() as cleanup,
    ):
        yield Fleet(cluster, cleanup)


def on(job: Job, target: str) -> Options:
    """A section whose file has all its data on that target."""
    return {
        **job.fio_options,
        "name": f"{job.id}-{target}",
        "filename": f"/bb/{job.id}-{target}",
        "bb_targets": target,
    }


def total(records: Sequence[Record]) -> Record:
    return Record(
        [
            Reading(
                each[0].seconds, {id: sum(one.bytes.get(id, 0) for one in each) for id in each[0].bytes}, {}
            )
            for each in zip(*(record.readings for record in records), strict=True)
        ]
    )


def three_jobs(_seconds: int) -> Result:
    """
    Figures 5 and 14. The change is one of policy, which has an exact instant, and after which each target
    starts from its own view of the jobs, as in the paper.
    """
    wide, left, right = Job("wide", 16), Job("left", 8), Job("right", 8)
    due = {wide.id: 0.5, left.id: 0.25, right.id: 0.25}
    result = Result()
    with fleet(2, 200) as run:
        for job in (wide, left, right):
            run.set_job(job.id, size=job.nodes)
        run.start(on(wide, "t0"), on(wide, "t1"), on(left, "t0"), on(right, "t1"))
        run.wait_for(*due)
        for lambda_ms in LAMBDAS_MS:
            run.cluster.rpc("fairshare_set_options", lambda_ms=lambda_ms)
            run.cluster.rpc("fairshare_set_policy", policy="user-fair")
            time.sleep(1)
            run.cluster.rpc("fairshare_set_policy", policy="size-fair")
            changed = time.monotonic()
            early = run.watch(3 * lambda_ms / 1000 - 0.02, 0.1) if lambda_ms >= 200 else None
            time.sleep(max(0, changed + 3 * lambda_ms / 1000 - time.monotonic()))
            records = run.watch(WINDOW_SECONDS, 0.1)
            rates = {id: sum(record.rate(id) for record in records) for id in due}
            shares = {id: rate / sum(rates.values()) for id, rate in rates.items()}
            error = max(abs(shares[id] / due[id] - 1) for id in due)
            result.rows.append(
                Row(
                    f"Figures 5 and 14: 16, 8 and 8 nodes on two targets, λ = {lambda_ms} ms",
                    f"fair after {5 if lambda_ms == 10 else 2} intervals",
                    "50/25/25 within 2 %, from 3 intervals on",
                    f"{'/'.join(f'{100 * share:.1f}' for share in shares.values())}: {error:.1%} off",
                    error < 0.02,
                )
            )
            whole = Record([*(total(early).readings[:-1] if early else ()), *total(records).readings])
            result.panels.append(Panel.of("lambda", f"λ = {lambda_ms} ms", whole, 0.2, (100, 200)))
    return result


def limits(seconds: int) -> Result:
    """One job's limit on four targets of 100 MiB/s."""
    names = [f"t{i}" for i in range(4)]
    striped, asking = Job("striped"), Job("asking", fio={"bb_bandwidth": "60MiB/s"})
    uneven, hog = Job("uneven"), Job("hog", 100)
    result = Result()

    def measure(title: str, job: Job, mib_per_sec: int) -> None:
        run.wait_for(job.id)
        time.sleep(1.5)
        rate = run.rate(job.id, seconds) / MIB
        error = abs(rate / mib_per_sec - 1)
        measured = f"{rate:.1f} MiB/s of {mib_per_sec}: {error:.1%} off"
        result.rows.append(Row(title, "", "within 2 %", measured, error < 0.02))

    with fleet(4, 100) as run:
        run.set_job(striped.id, cap_bytes_per_sec=150 * MIB)
        run.start(striped.fio_options)
        measure("A job's cap, with one file striped over four targets", striped, 150)
    with fleet(4, 100) as run:
        run.set_job(uneven.id, cap_bytes_per_sec=80 * MIB)
        run.start(on(uneven, "t0"), {**on(uneven, "t1"), "rate": "5m"})
        measure("A job's cap, greedy on one target and light on another", uneven, 80)
    with fleet(4, 100) as run:
        run.set_job(hog.id, size=hog.nodes)
        run.start(*(on(hog, name) for name in names), asking.fio_options)
        measure("`--bandwidth`, striped, beside a 100-node job on every target", asking, 60)
    return result
