"""How a fit was found: the cost of descent, and the choice of a penalty."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase

from scaleback.model.training import Descent, Regularization
from scaleback.rows.devices import Floats
from scaleback.show.numbers import number
from scaleback.show.plots.canvas import BLUE, ORANGE, RED, add_legend, entry, new_axes
from scaleback.show.plots.ticks import mark_logarithms, mark_numbers

_MOST_POINTS = 4000
_HIGHEST = 1e100
"""matplotlib's margins and ticks overflow near float64's limit."""


def trace(axes: Axes, cost: Floats, first: int, colour: str, label: str = "") -> None:
    """A cost history that starts at step `first`. A long one keeps its early steps whole."""
    steps = np.arange(len(cost))
    if len(cost) > _MOST_POINTS:
        steps = np.unique(np.geomspace(1, len(cost), _MOST_POINTS).round().astype(np.intp)) - 1
    marker = "." if len(cost) <= 30 else ""
    axes.plot(steps + first, cost[steps], color=colour, marker=marker, linewidth=1.6, label=label)
    mark_numbers(axes.xaxis, whole=True)


def draw_cost(descent: Descent, place: FigureBase) -> None:
    title = f"Gradient descent at rate {number(descent.rate, 3)}"
    axes = new_axes(place, title, "step", "cost, in scaled units")
    trace(axes, descent.cost, 1, BLUE)
    if not len(descent.cost) and descent.initial_cost is not None:
        axes.plot(0, descent.initial_cost, "o", color=BLUE)
        axes.set(title="The cost before any step", xlim=(-1, 1))


def draw_gains(descent: Descent, place: FigureBase) -> None:
    """Draw the falls on a log scale, where a cost that looks flat is seen to be still falling."""
    axes = new_axes(place, "What each step still gains", "step", "fall in cost (log scale)")
    falls = -np.diff(descent.cost)
    trace(axes, np.where(falls > 0, falls, np.nan), 2, BLUE)
    axes.set_yscale("log")
    mark_logarithms(axes.yaxis)


def draw_divergence(cost: Floats, place: FigureBase) -> None:
    axes = new_axes(place, "Gradient descent diverged", "step", "cost, in scaled units")
    beyond = np.flatnonzero(~(cost < _HIGHEST))
    shown = cost[: beyond[0]] if len(beyond) else cost
    trace(axes, shown, 1, RED)
    if not len(shown):
        axes.text(
            0.5, 0.5, "The first step is off the chart.", ha="center", transform=axes.transAxes
        )
        axes.set(xticks=[], yticks=[])
    elif shown.min() > 0:
        axes.set_yscale("log")
        mark_logarithms(axes.yaxis)


def draw_validation(penalty: Regularization, place: FigureBase) -> None:
    values, losses = penalty.values, penalty.losses
    assert values is not None and losses is not None
    axes = new_axes(place, "Cross-validation", f"{penalty.tuned} penalty", "loss on held-out rows")
    best = int(losses.argmin())
    axes.plot(values, losses, color=BLUE, marker=".", markersize=4)
    label = entry(f"chosen: {number(values[best], 3)}")
    axes.plot(values[best], losses[best], "o", color=ORANGE, markersize=8, label=label)
    if values.min() > 0:
        axes.set_xscale("log")
        mark_logarithms(axes.xaxis)
    add_legend(place, axes)
