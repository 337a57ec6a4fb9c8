"""Throughput over time, as text and as a picture."""

import sys
from collections.abc import Sequence
from itertools import accumulate, pairwise
from pathlib import Path

from .contest import DEVICE_MIB_PER_SEC, JOBS, Span, due_share, steady_part

BAR_WIDTH = 50
MARKS = "█░" if sys.stdout.encoding.lower() == "utf-8" else "#-"
COLOURS = ("#1f6fb4", "#e0801f")


def legend() -> str:
    keys = "   ".join(f"{mark} {job.label}" for mark, job in zip(MARKS, JOBS, strict=True))
    return f"{'':9}{keys:{BAR_WIDTH + 2}}  MiB/s"


def bar(span: Span, origin_seconds: float) -> str:
    """The jobs side by side; the full width is the device."""
    rates = span.mib_per_sec
    scale = BAR_WIDTH / max(DEVICE_MIB_PER_SEC, sum(rates))
    edges = pairwise(round(total * scale) for total in accumulate(rates, initial=0))
    marks = "".join(mark * (right - left) for mark, (left, right) in zip(MARKS, edges, strict=True))
    figures = " + ".join(f"{rate:3.0f}" for rate in rates)
    return f"{span.last.seconds - origin_seconds:5.1f} s |{marks:{BAR_WIDTH}}| {figures}"


def ratio(span: Span) -> str:
    first, second = span.mib_per_sec
    return f"{first / second:.2f} : 1" if second else "1 : 0"


def plot(phases: Sequence[Sequence[Span]], path: Path) -> None:
    # Only now, since it takes a second to load.
    from matplotlib.figure import Figure

    samples = [span for phase in phases for span in phase]
    origin = samples[0].first.seconds
    edges = [0.0, *(span.last.seconds - origin for span in samples)]
    figure = Figure(figsize=(8, 4), dpi=120, layout="constrained")
    axes = figure.subplots()
    totals = [sum(span.mib_per_sec) for span in samples]
    axes.stairs(totals, edges, baseline=None, color="0.55", label="both")
    for index, (job, colour) in enumerate(zip(JOBS, COLOURS, strict=True)):
        rates = [span.mib_per_sec[index] for span in samples]
        axes.stairs(rates, edges, baseline=None, color=colour, linewidth=2, label=job.label)
        axes.axhline(due_share(job) * DEVICE_MIB_PER_SEC, color=colour, linewidth=1, linestyle=":")
    axes.plot([], [], color="0.3", linewidth=1, linestyle=":", label="due by size")
    for phase in phases:
        start, end = phase[0].first.seconds - origin, phase[-1].last.seconds - origin
        text = f"{phase[0].policy}   {ratio(steady_part(phase))}"
        axes.text((start + end) / 2, 1.1 * DEVICE_MIB_PER_SEC, text, ha="center", weight="bold")
        if start > 0:
            axes.axvline(start, color="0.3", linewidth=1)
    axes.set(
        xlabel="seconds", ylabel="MiB/s written", xlim=(0, edges[-1]), ylim=(0, 1.2 * DEVICE_MIB_PER_SEC)
    )
    axes.set_title(f"Two jobs on one {DEVICE_MIB_PER_SEC} MiB/s device, with the policy switched live")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.15), ncol=4, frameon=False)
    figure.savefig(path)
