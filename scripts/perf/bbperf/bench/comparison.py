"""What a benchmark is, and how its two sides are measured fairly."""

import signal
import statistics
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TypeVar, cast

from ..build import Build
from ..spdk import Application

A = TypeVar("A", bound=Application)


@dataclass
class Rig(ExitStack):
    """The settings of a run, and its servers, which last until its `with` block ends."""

    build: Build
    target_cpu: int
    client_cpu: int
    seconds: int
    warm_up_seconds: int
    working_set_bytes: int
    target_options: Sequence[str]
    fio_options: Mapping[str, str]
    _servers: dict[Hashable, Application] = field(default_factory=dict)

    def __post_init__(self) -> None:
        ExitStack.__init__(self)

    def freeze_servers(self, but: Hashable = None) -> None:
        for key, server in self._servers.items():
            server.process.signal(signal.SIGCONT if key == but else signal.SIGSTOP)

    def server(self, key: Hashable, make: Callable[[], A]) -> A:
        """The server known by `key`, started on first use. The others would spin on its core: they freeze."""
        self.freeze_servers(but=key)
        if key not in self._servers:
            self._servers[key] = self.enter_context(make())
        return cast(A, self._servers[key])


# Measures once.
Measure = Callable[[Rig], float]


@dataclass(frozen=True)
class Comparison:
    name: str
    title: str
    unit: str
    ours: Measure
    rival: Measure
    rival_name: str
    goal: float  # the least for the ratio
    less_is_better: bool = False  # then the ratio is rival / ours
    absolute: bool = False  # the goal is for our figure itself, and the rival's is only shown
    added: bool = False  # the goal is the most by which our figure may pass the rival's


@dataclass
class Outcome:
    comparison: Comparison
    ours: list[float] = field(default_factory=list)
    rival: list[float] = field(default_factory=list)

    def measure(self, rig: Rig, with_rival: bool) -> None:
        """One sample of each side. They take turns to go first, so that a drift favours neither."""
        sides = [(self.comparison.ours, self.ours)]
        if with_rival:
            sides.insert(len(self.ours) % 2, (self.comparison.rival, self.rival))
        for measure, samples in sides:
            samples.append(measure(rig))

    @property
    def ratio(self) -> float | None:
        if not self.rival:
            return None
        ratio = statistics.median(self.ours) / statistics.median(self.rival)
        return 1 / ratio if self.comparison.less_is_better else ratio

    @property
    def met(self) -> bool | None:
        case, ours = self.comparison, statistics.median(self.ours)
        if case.absolute:
            return ours <= case.goal if case.less_is_better else ours >= case.goal
        if self.ratio is None:
            return None
        return ours - statistics.median(self.rival) <= case.goal if case.added else self.ratio >= case.goal
