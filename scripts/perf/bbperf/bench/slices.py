"""
Two steady loads that take turns twenty times a second.

A shared machine's speed swings by a third from one second to the next, which hides a difference of a few per
cent between whole measurements. In slices both sides see the same machine. The side that waits is stopped, so
this suits only loads from which the target learns nothing about time: small requests, or one at a time.
"""

import signal
import time
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass

from ..process import Process, wait_until
from .rig import Rig

SLICE_SECONDS = 0.05


@dataclass(frozen=True)
class Stream:
    client: Process  # it goes on until it is ended
    server_key: Hashable
    count: Callable[[], float]  # what the server has served it so far

    def run(self, rig: Rig) -> float:
        """One slice. Returns its length in seconds."""
        rig.freeze_servers(but=self.server_key)
        began = time.monotonic()
        self.client.signal(signal.SIGCONT)
        time.sleep(SLICE_SECONDS)
        self.client.signal(signal.SIGSTOP)
        return time.monotonic() - began

    def served(self, rig: Rig) -> float:
        if self.client.returncode is not None:
            raise self.client.failure("ended early")
        rig.freeze_servers(but=self.server_key)
        return self.count()

    def hold_when_flowing(self, rig: Rig, count_before: float) -> None:
        wait_until(lambda: self.served(rig) > count_before, "the load")
        self.client.signal(signal.SIGSTOP)


@dataclass(frozen=True)
class Sliced:
    """A side of a comparison. If both are such, they are measured together."""

    start: Callable[[Rig], AbstractContextManager[Stream]]

    def __call__(self, rig: Rig) -> float:
        return in_slices(rig, self)[0]


def in_slices(rig: Rig, *sides: Sliced) -> list[float]:
    """What each is served in a second of its own slices."""
    with ExitStack() as stack:
        streams = []
        for side in sides:
            stream = stack.enter_context(side.start(rig))
            stream.hold_when_flowing(rig, stream.served(rig))
            streams.append(stream)

        def take_turns(seconds: float) -> list[float]:
            turns = [[each.run(rig) for each in streams] for _ in range(round(seconds / SLICE_SECONDS))]
            return [sum(lengths) for lengths in zip(*turns, strict=True)]

        take_turns(rig.warm_up_seconds or 2 * SLICE_SECONDS)
        before = [each.served(rig) for each in streams]
        seconds = take_turns(rig.seconds)
        return [(each.served(rig) - before[i]) / seconds[i] for i, each in enumerate(streams)]
