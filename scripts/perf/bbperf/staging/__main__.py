"""Runs the experiments on staging and caches, and prints their table."""

import argparse
import tempfile
from pathlib import Path

from ..script import positive, run_main
from ..sharing.results import as_markdown
from . import bursts, copying


def main() -> None:
    parser = argparse.ArgumentParser(prog="make staging STAGING_ARGS=", description=__doc__)
    parser.add_argument("--only", choices=["copying", "bursts"], help="run one of the two")
    parser.add_argument("--rounds", type=positive, default=3, help="of each case (default: 3)")
    parser.add_argument("--shrink", type=positive, default=1, help="divide the sizes and times by this")
    parser.add_argument(
        "--directory",
        type=Path,
        default=tempfile.gettempdir(),
        help="on the file system to copy to and from (default: %(default)s)",
    )
    options = parser.parse_args()
    rows = []
    if options.only != "bursts":
        rows += copying.measure(options.directory, options.rounds, options.shrink)
    if options.only != "copying":
        rows += bursts.measure(options.rounds, options.shrink)
    print(as_markdown(rows), end="")


run_main("staging", main)
