"""How well a model fits, and what each feature contributes."""

import numpy as np
from matplotlib.figure import FigureBase

from scaleback.model.model import Model
from scaleback.show.classes import slope_names
from scaleback.show.numbers import number
from scaleback.show.plots.canvas import BLUE, GREY, add_legend, entry, new_axes
from scaleback.show.plots.lettering import shorten, shorten_all
from scaleback.show.plots.points import Points, group_means, groups_by
from scaleback.show.plots.ticks import mark_numbers

FEATURES_SHOWN = 15


def draw_agreement(model: Model, points: Points, place: FigureBase) -> None:
    target = shorten(model.target, 20)
    axes = new_axes(place, "Predicted against actual", f"actual {target}", f"predicted {target}")
    ends = [points.y.min(), points.y.max()]
    axes.plot(ends, ends, color=GREY, linewidth=1, label=entry("predicted = actual"))
    points.scatter(axes, points.y, points.fitted)
    points.ring_suspects(axes, points.y, points.fitted)
    add_legend(place, axes)


def draw_group_means(model: Model, points: Points, place: FigureBase) -> None:
    """One count or amount is mostly chance, so rows with like predictions are set together."""
    target = shorten(model.target, 20) + " per unit" * bool(model.predictor.exposure)
    axes = new_axes(place, "Groups of rows", f"predicted {target}", f"actual {target}")
    said, found = points.fitted / points.exposure, points.y / points.exposure
    weights, group = points.weights * points.exposure, groups_by(said)
    shares = weights / np.bincount(group, weights)[group]
    errors = np.sqrt(np.bincount(group, (shares * (found - said)) ** 2))[np.unique(group)]
    said, found = group_means(group, weights, said, found)
    axes.plot(said, said, color=GREY, linewidth=1, label=entry("as predicted"))
    label = entry("a group's mean, ± 2 standard errors")
    axes.errorbar(said, found, 2 * errors, fmt="o", color=BLUE, ms=4.5, lw=1, label=label)
    add_legend(place, axes)


def draw_residuals(model: Model, points: Points, place: FigureBase) -> None:
    """Draw them on the scale that was fitted, where errors should be of one size throughout."""
    across = f"predicted {model.family.response(shorten(model.target, 32))}"
    axes = new_axes(place, "Residuals", across, "actual − predicted")
    axes.axhline(0, color=GREY, linewidth=1, label=entry("no error"))
    actual, fitted = points.y, points.fitted
    if model.family.transform:
        actual, fitted = getattr(np, model.family.transform)([actual, fitted])
    misses = actual - fitted
    if not model.family.least_squares:  # the family expects plain residuals to fan out
        terms, parameter = model.family.row_loss
        eta = np.array(list(map(model.family.link, np.maximum(fitted, 1e-300))))
        misses = np.sign(misses) * np.sqrt(2 * np.abs(terms(np, eta, actual, parameter).loss))
        axes.set_ylabel("deviance residual", fontsize=10)
    points.scatter(axes, fitted, misses)
    points.ring_suspects(axes, fitted, misses)
    add_legend(place, axes)


def draw_importance(model: Model, place: FigureBase) -> None:
    terms = model.training.review.columns
    shown = terms[:FEATURES_SHOWN]
    title = "What matters"
    if len(shown) < len(terms):
        title += f": the first {len(shown)} of {len(terms):,}"
    axes = new_axes(place, title, "importance (%)", "")
    places, shares = np.arange(len(shown)), [100 * term.importance for term in shown]
    axes.barh(places, shares, color=BLUE, height=0.6)
    axes.set_yticks(places, shorten_all([term.name for term in shown], 26))
    axes.set(ylim=(max(len(shown), 4) - 0.4, -0.6), xlim=(0, 1.05 * max(*shares, 1)))
    axes.tick_params(axis="y", length=0)
    axes.grid(False, axis="y")
    mark_numbers(axes.xaxis, room=26)


def draw_coefficients(model: Model, place: FigureBase) -> None:
    """Slopes have different units, so the axis holds what each does to the target."""
    slopes, names = model.coefficients.ravel(), slope_names(model)
    span, over = model.training.affine.spread, "per spread of the feature"
    if model.training.low is not None and model.training.high is not None:
        span, over = model.training.high - model.training.low, "over the feature's range"
    effects = (model.coefficients * span).ravel()
    shown = np.argsort(-np.abs(effects), kind="stable")[:FEATURES_SHOWN]
    what = model.family.link_name.format(shorten(model.target, 20))
    axes = new_axes(place, "", f"change in {what}\n{over}", "")
    title = (
        "Coefficients" if model.training.inference is None else "Coefficients, with 95% intervals"
    )
    if len(shown) < len(names):
        title += f"\nthe {len(shown)} largest of {len(names):,}"
    axes.set_title(title, fontsize=11)
    places = np.arange(len(shown))
    axes.axvline(0, color=GREY, linewidth=1)
    if model.training.inference is not None:
        ends = model.training.inference.intervals()[..., 1:] * span
        lower, upper = ends.reshape(2, -1)[:, shown]
        known = np.isfinite(lower + upper)
        axes.hlines(places[known], lower[known], upper[known], color=BLUE, linewidth=1.5)
    axes.plot(effects[shown], places, "o", color=BLUE, markersize=4.5)
    labels = shorten_all([names[j] for j in shown], 20)
    beside = axes.twinx()
    beside.spines[:].set_visible(False)
    beside.set_ylabel("coefficient", fontsize=10, labelpad=6)
    for side, texts in ((axes, labels), (beside, [number(slopes[j], 4) for j in shown])):
        side.set_yticks(places, texts)
        side.set_ylim(len(shown) - 0.4, -0.6)
        side.tick_params(axis="y", labelsize=9, length=0)
    mark_numbers(axes.xaxis, room=26)
