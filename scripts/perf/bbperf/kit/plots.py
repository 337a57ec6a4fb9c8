"""A section's plots as SVG."""

import io

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .section import Boxes, Curves

COLOURS = ("#1f6fb4", "#e0801f", "#2a9d6f", "#a34fa0", "#8a6d3b", "#c43c39")


def _colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def _draw_boxes(axes: Axes, plot: Boxes) -> None:
    places = list(dict.fromkeys(place for samples in plot.series.values() for place in samples))
    width = 0.7 / len(plot.series)
    for index, (name, samples) in enumerate(plot.series.items()):
        colour = _colour(index)
        shift = (index + 0.5) * width - 0.35
        axes.boxplot(
            list(samples.values()),
            positions=[places.index(place) + shift for place in samples],
            widths=0.8 * width,
            patch_artist=True,
            boxprops={"facecolor": f"{colour}40", "edgecolor": colour},
            medianprops={"color": colour, "linewidth": 2},
            whiskerprops={"color": colour},
            capprops={"color": colour},
            flierprops={"markeredgecolor": colour, "markersize": 3},
        )
        axes.plot([], [], color=colour, linewidth=4, label=name)
    if plot.marked is not None:
        at = places.index(plot.marked)
        axes.axvspan(at - 0.5, at + 0.5, color="#2a9d6f22", linewidth=0)
    axes.set_xticks(range(len(places)), places)
    axes.set(xlabel=plot.x_label, ylabel=plot.y_label, xlim=(-0.5, len(places) - 0.5))
    axes.set_ylim(0, axes.get_ylim()[1] * 1.05)


def _draw_curves(axes: Axes, plot: Curves) -> None:
    for index, (name, instances) in enumerate(plot.series.items()):
        for times in instances:
            ended = [count / len(times) for count in range(len(times) + 1)]
            axes.step([0, *sorted(times)], ended, where="post", color=_colour(index), alpha=0.6, linewidth=1)
        axes.plot([], [], color=_colour(index), label=name)
    axes.set(xlabel="completion time, seconds", ylabel="part of the clients done", ylim=(0, 1.02))
    axes.set_xlim(left=0)


def draw(plot: Boxes | Curves) -> bytes:
    # Titles hold the names of users' files, in which a dollar is no formula.
    with rc_context({"font.size": 9, "text.parse_math": False}):
        figure = Figure(figsize=(4.2, 3.1), layout="constrained")
        axes = figure.subplots()
        if isinstance(plot, Boxes):
            _draw_boxes(axes, plot)
        else:
            _draw_curves(axes, plot)
        axes.set_title(plot.title)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", color="0.92")
        if any(plot.series):
            axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), ncol=2, frameon=False)
        picture = io.BytesIO()
        figure.savefig(picture, format="svg")
    return picture.getvalue()
