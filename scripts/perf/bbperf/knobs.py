"""Turns each of a reactor's knobs on a running target, and prints what it does to throughput and latency."""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from bbctl.table import render
from bbctl.units import format_size, format_time

from .build import Build
from .fio import Job, Options
from .process import cpus
from .script import positive, run_main
from .target import Target

SMALL_READS: Options = {"rw": "randread", "bs": "4k"}
LARGE_WRITES: Options = {"rw": "write", "bs": "1m", "iodepth": 32}
Row = list[str]


class Bench:
    def __init__(self, target: Target, milliseconds: int, rounds: int) -> None:
        self.target, self.milliseconds, self.rounds = target, milliseconds, rounds
        for name in ("job0", "job1"):
            target.fio({"filename": f"/bb/{name}", "size": "32m", "rw": "write", "bs": "1m"})

    def run(self, *jobs: Options) -> list[Job]:
        common: Options = {"size": "32m", "thread": 1, "time_based": 1, "runtime": f"{self.milliseconds}ms"}
        named = [{"filename": f"/bb/job{i}", "bb_job_id": f"job{i}"} for i in range(len(jobs))]
        sections: list[Options] = [{**common, **name, **job} for name, job in zip(named, jobs, strict=True)]
        return self.target.fio(*sections, cpu=cpus()[-1]).jobs

    def sweep(
        self, knob: str, values: Sequence[Any], measure: Callable[[], Sequence[float]], **where: int
    ) -> Iterator[tuple[Any, list[float]]]:
        """The medians for each value. The values take turns, so that noise falls on all alike."""
        figures: dict[Any, list[Sequence[float]]] = {value: [] for value in values}
        for _ in range(self.rounds):
            for value in values:
                self.target.rpc("bbtarget_set_reactor", **{knob: value}, **where)
                figures[value].append(measure())
        for value, rounds in figures.items():
            yield value, [statistics.median(column) for column in zip(*rounds, strict=True)]

    def light_beside_heavy(self) -> list[float]:
        light, heavy = self.run(SMALL_READS, LARGE_WRITES)
        return [heavy.write.bytes_per_sec, light.read.mean_latency_ns / 1000]


def _pair(bytes_per_sec: float, latency_us: float) -> str:
    return f"the writer {format_size(bytes_per_sec)}/s, the reader {format_time(latency_us)}"


def batch(bench: Bench) -> Iterator[Row]:
    def measure() -> list[float]:
        return [bench.run({**SMALL_READS, "iodepth": 64})[0].read.ios_per_sec]

    for value, (rate,) in bench.sweep("batch", (1, 4, 128, 32), measure):
        yield ["batch", str(value), f"{rate:,.0f} reads a second"]


def idle(bench: Bench) -> Iterator[Row]:
    def cpu_seconds() -> float:
        with open(f"/proc/{bench.target.process.pid}/schedstat") as figures:
            return int(figures.read().split()[0]) / 1e9

    def measure() -> list[float]:
        latency_us = bench.run({**SMALL_READS, "thinktime": "1ms"})[0].read.mean_latency_ns / 1000
        used, began = cpu_seconds(), time.monotonic()
        time.sleep(0.2)
        return [latency_us, (cpu_seconds() - used) / (time.monotonic() - began)]

    for value, (latency_us, cpu) in bench.sweep("idle", ("sleep", "spin"), measure):
        yield ["idle", value, f"a read {format_time(latency_us)}; {cpu:.0%} of a core with no work"]


def budget(bench: Bench) -> Iterator[Row]:
    for value, figures in bench.sweep("budget_us", (0, 100, 2000, 16000), bench.light_beside_heavy):
        yield ["budget_us", str(value), _pair(*figures)]


def connections(bench: Bench) -> Iterator[Row]:
    core = bench.target.rpc("bbtarget_get_reactors")[0]["core"]
    for value, figures in bench.sweep(
        "takes_connections", (True, False), bench.light_beside_heavy, core=core
    ):
        yield ["connections", "on" if value else "off", _pair(*figures)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="knobs", description=__doc__)
    parser.add_argument("--milliseconds", type=positive, default=500, help="of each measurement (500)")
    parser.add_argument("--rounds", type=positive, default=3, help="whose medians are taken (3)")
    given = parser.parse_args()
    rows = []
    for options, mode, reactors, experiments in (
        ([], "spin", 1, [batch, idle]),
        (["--device-speed", "400MiB/s"], "spin", 1, [budget]),
        ([], "sleep", 2, [connections]),
    ):
        with Target(Build(), *options, idle=mode, cores=(cpus() * 2)[:reactors]) as target:
            bench = Bench(target, given.milliseconds, given.rounds)
            rows += [row for experiment in experiments for row in experiment(bench)]
    print(render(["KNOB", "VALUE", "MEASURED"], rows))


if __name__ == "__main__":
    run_main("knobs", main)
