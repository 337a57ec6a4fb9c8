"""Measures bbtarget beside its rivals, in turns, with one core for the server and one for the client."""

import argparse
import fnmatch
import json
import shlex
import statistics
from collections.abc import Sequence
from pathlib import Path

from bbctl.table import render
from bbctl.units import parse_size

from ..build import Build
from ..process import Failure, cpus
from ..script import positive, run_main
from . import ceiling, crowds, devices, hosts, metadata, nfs, nuisances, posix, preload
from .comparison import Comparison, Outcome
from .rig import Rig

SUITES = {
    suite.__name__.rpartition(".")[2]: suite.COMPARISONS
    for suite in (ceiling, nfs, posix, metadata, crowds, devices, hosts, nuisances, preload)
}
COMPARISONS = [comparison for suite in SUITES.values() for comparison in suite]


def select(pattern: str) -> list[Comparison]:
    chosen = SUITES.get(pattern) or [each for each in COMPARISONS if fnmatch.fnmatchcase(each.name, pattern)]
    if not chosen:
        names = ", ".join(each.name for each in COMPARISONS)
        raise argparse.ArgumentTypeError(f'"{pattern}" matches none of {names}')
    return chosen


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f'"{text}" is not NAME=VALUE')
    return name, value


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench",
        description=__doc__,
        epilog="example: make bench BENCH_ARGS='*-1m --rounds 5 --target-options=--policy=fifo'",
    )
    add = parser.add_argument
    add(
        "cases",
        nargs="*",
        type=select,
        metavar="CASE",
        help=f"a suite ({', '.join(SUITES)}), a name or a wildcard: "
        f"{', '.join(c.name for c in COMPARISONS)} (all)",
    )
    add("--seconds", type=positive, default=2, help="of each measurement (2)")
    add("--no-warm-up", action="store_true", help="leave out the second before each measurement")
    add("--rounds", type=positive, default=3, help="measurements of each side (3)")
    add("--working-set", type=parse_size, default="256M", metavar="SIZE", help="on both sides (256M)")
    add("--disk", type=Path, default="/var/tmp", metavar="DIR", help="a directory on a disk (/var/tmp)")
    add("--ours-only", action="store_true", help="leave the rivals out, as for profiling")
    add("--target-options", type=shlex.split, default=[], metavar="WORDS", help="more options for bbtarget")
    add("--fio", type=assignment, action="append", default=[], metavar="NAME=VALUE", help="an option for fio")
    add("--json", type=Path, metavar="FILE", help="where every sample goes (bench.json in the build)")
    return parser.parse_args()


def number(value: float) -> str:
    return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f}"


def summary(samples: Sequence[float]) -> str:
    if not samples:
        return "-"
    return f"{number(statistics.median(samples))} ({number(min(samples))} to {number(max(samples))})"


def goal(case: Comparison) -> str:
    if case.added:
        return f"+{case.goal:g} {case.unit}"
    return f"{case.goal:g} {case.unit}" if case.absolute else f"{'at most ' * case.at_most}{case.goal:.2f}"


def row(outcome: Outcome) -> list[str]:
    case, ratio = outcome.comparison, outcome.ratio
    verdict = [
        "-" if ratio is None else f"{ratio:.2f}",
        goal(case),
        outcome.lacks or {None: "", True: "met", False: "MISSED"}[outcome.met],
    ]
    return [case.title, case.unit, summary(outcome.ours), case.rival_name, summary(outcome.rival), *verdict]


def save(path: Path, rig: Rig, outcomes: Sequence[Outcome]) -> None:
    cases = {
        each.comparison.name: {
            "unit": each.comparison.unit,
            "ours": each.ours,
            "rival": each.rival,
            "ratio": each.ratio,
            "goal": each.comparison.goal,
        }
        for each in outcomes
    }
    report = {"seconds": rig.seconds, "working_set_bytes": rig.working_set_bytes, "cases": cases}
    path.write_text(json.dumps(report, indent=2) + "\n")


def main() -> None:
    arguments = parse_arguments()
    if len(cpus()) < 2:
        raise Failure("the server and the client need a core each, and only one is available")
    chosen = dict.fromkeys(case for cases in arguments.cases or [COMPARISONS] for case in cases)
    outcomes = [Outcome(case) for case in chosen]
    with Rig(
        Build(),
        target_cpu=cpus()[0],
        client_cpu=cpus()[1],
        seconds=arguments.seconds,
        warm_up_seconds=0 if arguments.no_warm_up else 1,
        working_set_bytes=arguments.working_set,
        target_options=arguments.target_options,
        fio_options=dict(arguments.fio),
        disk=arguments.disk,
    ) as rig:
        for turn in range(1, arguments.rounds + 1):
            for outcome in outcomes:
                outcome.measure(rig, with_rival=not arguments.ours_only)
                if outcome.lacks:
                    continue
                case = outcome.comparison
                beside = f" beside {number(outcome.rival[-1])}" if outcome.rival else ""
                print(f"round {turn}: {case.name}: {number(outcome.ours[-1])}{beside} {case.unit}")
    heads = ["CASE", "UNIT", ">BBTARGET", "BESIDE", ">THEIRS", ">RATIO", ">GOAL", ""]
    print(f"\n{render(heads, map(row, outcomes))}")
    path = arguments.json or rig.build.root / "bench.json"
    save(path, rig, outcomes)
    print(f"\nMedians and ranges of {arguments.rounds} x {rig.seconds} s, on loopback. Samples: {path}.")


run_main("bench", main)
