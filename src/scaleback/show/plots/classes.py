"""How well probabilities tell classes apart, and whether they can be taken at their word."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray

from scaleback.model.model import Model
from scaleback.rows.devices import Floats
from scaleback.show.plots.canvas import BLUE, COLOURS, GREY, ORANGE, add_legend, entry, new_axes
from scaleback.show.plots.points import Points, class_labels
from scaleback.show.plots.ticks import mark_numbers

_ROWS_PER_GROUP = 20
_MOST_GROUPS = 10


def draw_probabilities(model: Model, points: Points, place: FigureBase) -> None:
    across = f"predicted P({class_labels(model, 30)[1]})"
    axes = new_axes(place, "Predicted probabilities by class", across, "rows")
    edges = np.linspace(0, 1, 21)
    for which, (label, colour) in enumerate(zip(class_labels(model), (BLUE, ORANGE), strict=True)):
        counts = np.histogram(points.fitted[points.y == which], edges)[0]
        axes.stairs(counts, edges, fill=True, color=colour, alpha=0.55, label=entry(label))
    axes.axvline(0.5, color=GREY, linewidth=1)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    mark_numbers(axes.yaxis, whole=True)
    add_legend(place, axes)


def draw_calibration(model: Model, points: Points, place: FigureBase) -> None:
    """A point for each group of rows with like probabilities."""
    axes = _square(place, "Calibration", "predicted probability", "share that were of the class")
    for label, colour, chance, actual, weights in _each_class(model, points):
        count = min(max(len(chance) // _ROWS_PER_GROUP, 2), _MOST_GROUPS)
        # Cut by value, so that rows with one probability stay together.
        group = np.searchsorted(np.quantile(chance, np.arange(1, count) / count), chance)
        sizes, said, found = (np.bincount(group, weights * each) for each in (1, chance, actual))
        held = sizes > 0
        means = (each[held] / sizes[held] for each in (said, found))
        axes.plot(*means, "o-", color=colour, markersize=4.5, linewidth=1.2, label=label)
    _add_diagonal(place, axes, "as predicted")


def draw_roc(model: Model, points: Points, place: FigureBase) -> None:
    axes = _square(place, "ROC curve", "other rows wrongly flagged", "rows of the class found")
    for label, colour, chance, actual, weights in _each_class(model, points):
        cut = np.unique(-chance, return_inverse=True)[1]
        wrong, found = (np.bincount(cut, weights * each).cumsum() for each in (~actual, actual))
        if wrong[-1] and found[-1]:
            curve = (np.append(0.0, each / each[-1]) for each in (wrong, found))
            axes.plot(*curve, color=colour, linewidth=1.6, label=label)
    _add_diagonal(place, axes, "guessing")


def _each_class(
    model: Model, points: Points
) -> Iterator[tuple[str, str, Floats, NDArray[np.bool_], Floats]]:
    """A class against the rest: the second of two, or the commonest few of many."""
    labels, chances = class_labels(model), points.fitted.reshape(len(points.y), -1)
    first = len(labels) - chances.shape[1]
    sizes = np.bincount(points.y.astype(np.intp), minlength=len(labels))[first:]
    for at, colour in zip(np.argsort(-sizes, kind="stable"), COLOURS, strict=False):
        which = first + at
        yield entry(labels[which]), colour, chances[:, at], points.y == which, points.weights


def _square(place: FigureBase, title: str, across: str, up: str) -> Axes:
    axes = new_axes(place, title, across, up)
    axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    return axes


def _add_diagonal(place: FigureBase, axes: Axes, label: str) -> None:
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=1, zorder=1, label=entry(label))
    add_legend(place, axes, 2)
