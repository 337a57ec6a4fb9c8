"""bbkit's command line. All that can be checked is, before anything is measured."""

import argparse
import random
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from bbctl import units
from bbforward import allocation, launchers, targets

from . import jaguar, workload

T = TypeVar("T")

PARTS = ("jaguar", "forge", "aggregation", "ior")
SWEEP_REPETITIONS_MIN = 5

EPILOG = """
examples:
  bbkit                                                    everything, briefly, on this node
  bbkit forge --launcher srun --backing /scratch/me --patterns all --size 1G
  bbkit forge --backing /scratch/me --workload app.json --clients 128
  bbkit jaguar --launcher srun --cluster /etc/bbtarget/cluster --bursts 64M,256M,1G --repetitions 50
"""


def _list_of(parse_one: Callable[[str], T]) -> Callable[[str], list[T]]:
    return lambda text: list(dict.fromkeys(parse_one(each.strip()) for each in text.split(",")))


def _size(text: str) -> int:
    if (size := units.parse_size(text)) == 0:
        raise argparse.ArgumentTypeError(f'"{text}" is nothing to write')
    return size


def _pattern(text: str) -> str:
    if text.upper() not in workload.PATTERNS:
        raise argparse.ArgumentTypeError(f'"{text}" is not a letter from A to T, or all')
    return text.upper()


def _patterns(text: str) -> list[str]:
    return list(workload.PATTERNS) if text.lower() == "all" else _list_of(_pattern)(text)


def _part(text: str) -> str:
    if text not in PARTS:
        raise argparse.ArgumentTypeError(f'"{text}" is not one of {", ".join(PARTS)}')
    return text


def _parser(version: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bbkit",
        usage="bbkit [PART...] [options]",
        description="Benchmarks bbtarget on this node or this allocation, into results.json and report.html.",
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    count = partial(units.parse_between, least=1, most=10**6)
    add = parser.add_argument
    add("parts", nargs="*", type=_part, metavar="PART", help=f"{', '.join(PARTS)} (all)")
    add("-V", "--version", action="version", version=f"bbkit {version}")
    add("--output", type=Path, default=Path("bbkit-results"), metavar="DIR", help="(%(default)s)")
    add("--repetitions", type=count, default=5, metavar="N", help="of each case; Jaguar's rounds (5)")
    add("--clients", type=count, metavar="N", help="processes, in place of each part's own number")
    add("--seed", type=units.parse_count, default=random.randrange(10**6), metavar="N", help="of the order")
    add("--redraw", type=Path, metavar="JSON", help="only make the report, from earlier results")
    allocation.add_options(parser, launchers.LOCAL)

    add = parser.add_argument_group("jaguar and ior").add_argument
    add("--targets", type=count, default=4, metavar="N", help="how many to start (4)")
    add("--device", metavar="SPEC", help="each one's drive, on its own node; needs --format (RAM)")
    add("--format", action="store_true", help="agree that --device is erased on each target's node")
    add("--reactors", type=count, default=1, metavar="N", help="each one's cores (1)")
    add("--device-speed", metavar="SPEED", help="imitate slower devices, as bbtarget does")
    add("--cluster", type=Path, metavar="FILE", help="jaguar: use this running cluster, and start none")
    add("--bursts", type=_list_of(_size), default="1M,4M,16M", metavar="SIZES", help="(%(default)s)")
    add("--pause", type=units.parse_number, default=0, metavar="SECONDS", help="between bursts (0)")
    add("--ior-size", type=_size, metavar="SIZE", help="each process's file (1G; 32M on a lone node)")
    add("--mpi-launcher", metavar="PROGRAM", help="the one that ior was built for (--launcher, or mpiexec)")

    add = parser.add_argument_group("forge and aggregation").add_argument
    io_nodes = _list_of(partial(units.parse_between, least=0, most=1024))
    add("--backing", metavar="DIR", help="on the parallel file system (the output directory)")
    add("--patterns", type=_patterns, metavar="LETTERS", help="of A to T, or all (A,F,G)")
    add("--workload", type=Path, action="append", default=[], metavar="JSON", help="FORGE's; repeatable")
    add("--io-nodes", type=io_nodes, default="0,1,2,4,8", metavar="COUNTS", help="(%(default)s)")
    add("--order", choices=targets.ORDERS, default="aggregate", help="forge: the I/O nodes' (%(default)s)")
    add("--size", type=_size, default="4M", help="what each process of a pattern writes (%(default)s)")
    add("--stone-wall", type=units.parse_count, default=60, metavar="SECONDS", help="ends a pattern (60)")
    add("--buffered", action="store_true", help="patterns do not use O_DIRECT")
    return parser


def parse(version: str) -> argparse.Namespace:
    parser = _parser(version)
    options = parser.parse_intermixed_args()
    options.chosen = bool(options.parts)
    options.parts = [part for part in PARTS if part in options.parts or not options.chosen]
    if "forge" in options.parts and options.repetitions < SWEEP_REPETITIONS_MIN:
        parser.error(f"--repetitions: the statistics of forge need at least {SWEEP_REPETITIONS_MIN}")
    if options.device and not options.format:
        parser.error(f"--device: this erases {options.device} on each target's node; pass --format to agree")
    options.workloads = [workload.load(path) for path in dict.fromkeys(options.workload)]
    options.patterns = options.patterns or ([] if options.workloads else ["A", "F", "G"])
    options.members = jaguar.read_cluster(options.cluster) if options.cluster else None
    options.backing = targets.backing_directory(options.backing) if options.backing is not None else None
    return options
