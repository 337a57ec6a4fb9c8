"""What a part of the kit has to show, for the terminal and for the report alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Table:
    caption: str
    heads: Sequence[str]  # one that starts with ">" is of numbers
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Boxes:
    """A box plot: samples by series, and within it by their place along x."""

    title: str
    x_label: str
    y_label: str
    series: Mapping[str, Mapping[str, Sequence[float]]]
    marked: str | None = None  # a place to draw attention to


@dataclass(frozen=True)
class Curves:
    """The distribution of completion times, with a line for each instance."""

    title: str
    series: Mapping[str, Sequence[Sequence[float]]]


@dataclass
class Section:
    title: str
    method: str
    tables: list[Table] = field(default_factory=list)
    plots: list[Boxes | Curves] = field(default_factory=list)
