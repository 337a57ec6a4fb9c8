"""Runs the soak, or counts what a million files cost. Exits with 1 if data is wrong or a goal is missed."""

import argparse
import random
import tempfile
from pathlib import Path

from bbctl.table import render

from ..process import Failure
from ..script import positive, run_main
from . import files, soak


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make endurance ENDURANCE_ARGS=", description=__doc__)
    add = parser.add_argument
    add("only", nargs="?", choices=["soak", "files"], help="one of the two (both)")
    add("--seconds", type=positive, default=600, help="of the soak (600)")
    add("--targets", type=positive, default=1, help="in each of the soak's two clusters (1)")
    add("--pause-ms", type=positive, default=20, help="between a client's steps in the soak (20)")
    add("--seed", type=positive, default=random.randrange(1, 10**6), help="of the soak's steps and kills")
    add("--files", type=positive, default=10**6, help="to compare with a tenth as many (1000000)")
    add("--directory", type=Path, default=Path("/var/tmp"), metavar="DIR", help="for the devices (/var/tmp)")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    rows = []
    with tempfile.TemporaryDirectory(prefix="bb-endurance-", dir=arguments.directory) as name:
        if arguments.only != "soak":
            rows += files.measure(Path(name), arguments.files)
        if arguments.only != "files":
            print(f"soaking for {arguments.seconds} s with --seed {arguments.seed}")
            plan = soak.Plan(arguments.seconds, arguments.targets, arguments.pause_ms, arguments.seed)
            rows += soak.measure(Path(name), plan)
    verdicts = {True: "met", False: "MISSED", None: ""}
    print(render(["WHAT", "GOAL", "MEASURED", ""], [[*row[:3], verdicts[row.met]] for row in rows]))
    if any(row.met is False for row in rows):
        raise Failure("a goal was missed")


run_main("endurance", main)
