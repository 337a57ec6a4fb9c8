"""What a benchmark is, and how its two sides are measured fairly."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field

from .rig import Rig
from .slices import Sliced, in_slices


class Unavailable(Exception):
    """A case cannot run on this machine. The text says what it needs."""


# Measures once.
Measure = Callable[[Rig], float]


@dataclass(frozen=True)
class Comparison:
    name: str
    title: str
    unit: str
    ours: Measure
    rival: Measure | None
    rival_name: str
    goal: float  # the least for the ratio
    less_is_better: bool = False  # then the ratio is rival / ours
    at_most: bool = False  # the goal is the most for the ratio
    absolute: bool = False  # the goal is for our figure itself, and the rival's is only shown
    added: bool = False  # the goal is the most by which our figure may pass the rival's


@dataclass
class Outcome:
    comparison: Comparison
    ours: list[float] = field(default_factory=list)
    rival: list[float] = field(default_factory=list)
    lacks: str = ""  # why it could not be measured

    def measure(self, rig: Rig, with_rival: bool) -> None:
        """One sample of each side. They take turns to go first, so that a drift favours neither."""
        sides = [(self.comparison.ours, self.ours)]
        if with_rival and self.comparison.rival:
            sides.insert(len(self.ours) % 2, (self.comparison.rival, self.rival))
        sliced = [measure for measure, _ in sides if isinstance(measure, Sliced)]
        try:
            together = len(sliced) == len(sides)
            figures = in_slices(rig, *sliced) if together else [measure(rig) for measure, _ in sides]
            for (_, samples), figure in zip(sides, figures, strict=True):
                samples.append(figure)
        except Unavailable as why:
            self.lacks = str(why)

    @property
    def ratio(self) -> float | None:
        """The median of the rounds' own ratios, since the machine's speed drifts from round to round."""
        if not self.ours or not self.rival:
            return None
        ratio = statistics.median(ours / rival for ours, rival in zip(self.ours, self.rival, strict=False))
        return 1 / ratio if self.comparison.less_is_better else ratio

    @property
    def met(self) -> bool | None:
        if not self.ours:
            return None
        case, ours = self.comparison, statistics.median(self.ours)
        if case.absolute:
            return ours <= case.goal if case.less_is_better else ours >= case.goal
        if self.ratio is None:
            return None
        if case.at_most:
            return self.ratio <= case.goal
        return ours - statistics.median(self.rival) <= case.goal if case.added else self.ratio >= case.goal
