"""How well probabilities tell classes apart, and whether they can be taken at their word."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray

from scaleback.model.model import Model
from scaleback.rows.devices import Floats
from scaleback.show.plots.canvas import (
    BLUE,
    CLASS_COLOURS,
    GREY,
    INK,
    ORANGE,
    add_legend,
    entry,
    new_axes,
)
from scaleback.show.plots.lettering import shorten, shorten_all
from scaleback.show.plots.points import Points, class_labels, group_means, groups_by
from scaleback.show.plots.ticks import mark_numbers

_MOST_NAMED = 12
_MOST_CURVES = 5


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


def draw_confusion(model: Model, points: Points | None, place: FigureBase) -> None:
    """Draw it on new rows if any were held out, and for the commonest of very many classes."""
    classes, held_out = model.classes or (), model.training.held_out
    if held_out is not None:
        table = np.array(held_out.measures["confusion"], dtype=float)
    else:
        assert points is not None
        table = np.zeros((len(classes), len(classes)))
        np.add.at(table, (points.y.astype(np.intp), points.fitted.argmax(axis=1)), points.weights)
    sizes = table.sum(axis=1)
    shown = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_NAMED])
    shares = (table / np.where(sizes, sizes, np.nan)[:, None])[np.ix_(shown, shown)]
    title = f"Confusion on {'new' if held_out else 'fitted'} rows (% of each class)"
    if len(shown) < len(classes):
        title += f"\nthe {len(shown)} commonest of {len(classes)}"
    target = shorten(model.target, 20)
    axes = new_axes(place, title, f"predicted {target}", f"actual {target}")
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    for (down, across), share in np.ndenumerate(shares):
        if share >= 0.005:
            look = {"color": "white" if share > 0.55 else INK, "fontsize": 8}
            axes.text(across, down, f"{100 * share:.0f}", look, ha="center", va="center")
    names = shorten_all([str(classes[k]) for k in shown], 14)
    is_crowded = len(names) * max(map(len, names)) > 40
    axes.set_xticks(range(len(names)), names)
    for text in axes.get_xticklabels() if is_crowded else ():
        text.set(rotation=40, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    axes.grid(False)


def draw_calibration(model: Model, points: Points, place: FigureBase) -> None:
    """A point for each group of rows with like probabilities."""
    across, up = "predicted probability", "share that were of the class"
    axes = _square(model, place, "Calibration", across, up)
    for label, colour, chance, actual, weights in _each_class(model, points):
        means = group_means(groups_by(chance), weights, chance, actual.astype(float))
        axes.plot(*means, "o-", color=colour, markersize=4.5, linewidth=1.2, label=label)
    _add_diagonal(place, axes, "as predicted")


def draw_roc(model: Model, points: Points, place: FigureBase) -> None:
    across, up = "other rows wrongly flagged", "rows of the class found"
    axes = _square(model, place, "ROC curve", across, up)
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
    for rank, at in enumerate(np.sort(np.argsort(-sizes, kind="stable")[:_MOST_CURVES])):
        which, colour = first + at, CLASS_COLOURS[at if len(sizes) <= len(CLASS_COLOURS) else rank]
        yield entry(labels[which]), colour, chances[:, at], points.y == which, points.weights


def _square(model: Model, place: FigureBase, title: str, across: str, up: str) -> Axes:
    if (count := len(model.classes or ())) > _MOST_CURVES:
        title += f": the {_MOST_CURVES} commonest of {count} classes"
    axes = new_axes(place, title, across, up)
    axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    return axes


def _add_diagonal(place: FigureBase, axes: Axes, label: str) -> None:
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=1, zorder=1, label=entry(label))
    add_legend(place, axes, 2)
