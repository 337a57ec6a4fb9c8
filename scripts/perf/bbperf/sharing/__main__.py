"""Runs the experiments, and writes their table and plots."""

import argparse
import fnmatch
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ..build import Build
from ..script import positive, run_main
from . import across, beyond, sdqos, themisio
from .results import Result, as_markdown, draw

EXPERIMENTS: dict[str, Callable[[int], Result]] = {
    **{f"figure-{figure.name}": partial(themisio.shares, figure) for figure in themisio.FIGURES},
    "figure-12": themisio.join_and_leave,
    "figure-13": themisio.interference,
    "cluster-lambda": across.three_jobs,
    "cluster-limits": across.limits,
    "overhead": sdqos.overhead,
    "desired": sdqos.desired_bandwidths,
    "mixed": sdqos.mixed_requests,
    "device-time": beyond.device_time,
    "light-reader": beyond.light_reader,
    "bottlenecks": beyond.bottlenecks,
    "pick": beyond.pick,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="make sharing SHARING_ARGS=",
        description="Reruns the papers' experiments on a real target. All of them take about ten minutes.",
        epilog=f"experiments: {', '.join(EXPERIMENTS)}",
    )
    parser.add_argument(
        "patterns", nargs="*", default=["*"], metavar="EXPERIMENT", help="a name, with * for any"
    )
    parser.add_argument("--seconds", type=positive, default=10, help="the length of a measurement (10)")
    parser.add_argument(
        "--output",
        type=Path,
        default=Build().root / "sharing",
        metavar="DIR",
        help="for the table and the plots, which cover the latest run of every experiment (build/sharing)",
    )
    arguments = parser.parse_args()
    for pattern in arguments.patterns:
        if not fnmatch.filter(EXPERIMENTS, pattern):
            parser.error(f"no experiment matches '{pattern}'; use {', '.join(EXPERIMENTS)}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    arguments.output.mkdir(parents=True, exist_ok=True)
    paths = {name: arguments.output / f"{name}.json" for name in EXPERIMENTS}
    for name, experiment in EXPERIMENTS.items():
        if any(fnmatch.fnmatch(name, pattern) for pattern in arguments.patterns):
            result = experiment(arguments.seconds)
            result.save(paths[name])
            for row in result.rows:
                print(f"{row.experiment}: {row.measured}{f' (short of {row.aim})' * (row.met is False)}")
    results = [Result.load(path) for path in paths.values() if path.exists()]
    (arguments.output / "table.md").write_text(as_markdown([row for each in results for row in each.rows]))
    draw([panel for each in results for panel in each.panels], arguments.output)
    print(f"The table and the plots are in {arguments.output}")


run_main("sharing", main)
