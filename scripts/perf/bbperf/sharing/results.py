"""What an experiment found, kept as JSON, and all the findings as a table and as plots."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .stage import MIB, Record


@dataclass(frozen=True)
class Row:
    experiment: str
    paper: str
    aim: str
    measured: str
    met: bool | None = None  # None where there is no aim


@dataclass(frozen=True)
class Panel:
    figure: str  # panels of one figure go into one file
    title: str
    seconds: Sequence[float]
    mib_per_sec: Mapping[str, Sequence[float]]  # by job
    due: Sequence[float] = ()

    @staticmethod
    def of(figure: str, title: str, record: Record, step: float, due: Sequence[float] = ()) -> "Panel":
        parts = record.split(step)
        rates = {job: [part.rate(job) / MIB for part in parts] for job in record.readings[-1].bytes}
        return Panel(figure, title, [step * (i + 0.5) for i in range(len(parts))], rates, due)


@dataclass
class Result:
    rows: list[Row] = field(default_factory=list)
    panels: list[Panel] = field(default_factory=list)

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)))

    @staticmethod
    def load(path: Path) -> "Result":
        saved = json.loads(path.read_text())
        return Result([Row(**row) for row in saved["rows"]], [Panel(**panel) for panel in saved["panels"]])


def as_markdown(rows: Sequence[Row]) -> str:
    verdicts = {True: "yes", False: "**no**", None: ""}
    lines = [("Experiment", "Paper", "Aim", "Measured", "Met"), ("---",) * 5]
    lines += [(row.experiment, row.paper, row.aim, row.measured, verdicts[row.met]) for row in rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def draw(panels: Sequence[Panel], directory: Path) -> None:
    from matplotlib.figure import Figure  # noqa: PLC0415 (it is slow to load, and only needed here)

    for name in dict.fromkeys(panel.figure for panel in panels):
        own = [panel for panel in panels if panel.figure == name]
        figure = Figure(figsize=(2.9 * len(own), 3), layout="constrained")
        for axes, panel in zip(figure.subplots(1, len(own), sharey=True, squeeze=False)[0], own, strict=True):
            for due in panel.due:
                axes.axhline(due, color="0.6", linewidth=0.7, linestyle="dashed")
            for job, rates in panel.mib_per_sec.items():
                axes.plot(panel.seconds, rates, label=job, linewidth=1.2)
            axes.set_title(panel.title, fontsize=10)
            axes.set_xlabel("seconds")
            axes.legend(fontsize=7, ncols=2, frameon=False, loc="upper center")
        figure.axes[0].set_ylabel("MiB/s")
        figure.axes[0].set_ylim(0, 490)
        figure.savefig(directory / f"{name}.png", dpi=80)
