"""What every part of the kit is given."""

import argparse
import random
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from bbctl import units
from bbforward.allocation import Allocation

T = TypeVar("T")

MIB = 2**20
LOG_PERIOD_SEC = 5
MOUNT = "/bbkit"


@dataclass(frozen=True)
class Session:
    options: argparse.Namespace
    allocation: Allocation
    random: random.Random

    def target_words(self, needed_bytes: int) -> list[str]:
        """For a burst buffer of the kit's own that must hold this much."""
        device = self.options.device or f"ram:{needed_bytes * 5 // 4 // MIB + 256}M"
        speed = ["--device-speed", self.options.device_speed] if self.options.device_speed else []
        return ["--device", device, "--format", *speed, "--idle", self.idle]

    @property
    def idle(self) -> str:
        """Targets that spin would starve the clients of a lone node."""
        return "sleep" if len(self.allocation.nodes) == 1 else "spin"


def powers_of_two(most: int) -> list[int]:
    """With `most` itself."""
    return sorted({2**power for power in range(most.bit_length())} | {most})


def rate_text(bytes_per_sec: float) -> str:
    return f"{bytes_per_sec / MIB:.0f}" if bytes_per_sec >= 100 * MIB else f"{bytes_per_sec / MIB:.3g}"


def with_progress(part: str, runs: Sequence[tuple[str, T]]) -> Iterator[T]:
    """Keeps one line up to date on a terminal, and otherwise adds one every few seconds."""
    started, shown = time.monotonic(), -float("inf")
    on_terminal = sys.stderr.isatty()
    for done, (label, run) in enumerate(runs):
        now = time.monotonic()
        left_us = round((now - started) / done * (len(runs) - done)) * 1e6 if done else 0
        line = f"{part} {done + 1}/{len(runs)}: {label}"
        line += f" (about {units.format_time(left_us)} left)" if left_us else ""
        if on_terminal:
            print(f"\r{line[: shutil.get_terminal_size().columns - 1]}\033[K", end="", file=sys.stderr)
        elif now - shown >= LOG_PERIOD_SEC:
            shown = now
            print(line, file=sys.stderr)
        sys.stderr.flush()
        yield run
    if on_terminal:
        print("\r\033[K", end="", file=sys.stderr, flush=True)
