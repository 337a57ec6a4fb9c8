"""What the commands of this package have in common."""

import argparse
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from bbctl import rpc

from .process import Failure


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f'"{text}" is not a whole number above 0')
    return int(text)


def run_main(name: str, main: Callable[[], None]) -> NoReturn:
    """Runs `main` so that a signal unwinds its `with` blocks, and a failure is told without a traceback."""
    endings = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

    def end(number: int, _: object) -> NoReturn:
        # A second Ctrl-C must not cut the clearing up short.
        for ending in endings:
            signal.signal(ending, signal.SIG_IGN)
        sys.exit(128 + number)

    for ending in endings:
        signal.signal(ending, end)
    try:
        main()
    except (Failure, rpc.Error, OSError) as error:
        sys.exit(f"{name}: {error}")
    sys.exit(0)
