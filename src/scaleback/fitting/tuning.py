"""Choose a penalty by k-fold cross-validation."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np

from scaleback.errors import ScalebackError
from scaleback.fitting.design import Design
from scaleback.fitting.messages import out_of_range
from scaleback.fitting.scaling_methods import penalty_scale
from scaleback.fitting.splits import FoldError, splits_of
from scaleback.model.training import Regularization
from scaleback.options import Options
from scaleback.rows.devices import Floats
from scaleback.rows.folds import weightless_in
from scaleback.rows.source import LocalSource
from scaleback.rows.summary import all_finite
from scaleback.solvers.affine import Affine
from scaleback.solvers.likelihood_path import Among, Fold, Held
from scaleback.solvers.path import LARGEST_LOSS, Path
from scaleback.solvers.standardized import Standardized

_GATHERED_CELLS = 1 << 22
"""Up to this size, the features are made once for all of a path's passes."""


def tune_penalty(design: Design, options: Options, affine: Affine) -> Regularization:
    data, path = design.data, _path(design, options, affine)
    shown = all(design.tally.by_fold)  # else these are the training rows of a validation fold
    try:
        by_fold = path.held_out_losses(_folds(design, options), data, design.family, shown)
        losses = _common_part(by_fold).sum(axis=0)[0] / data.weight
    except FoldError as error:
        advice = "Lower --folds, or give" if design.summary.rows < options.folds else "Give"
        raise ScalebackError(f"{error} {advice} the penalty as a number.") from None
    path = Path(*(values[: len(losses)] for values in path))
    if not (all_finite(path.ridges + path.lassos) and _can_choose(losses, data)):
        raise out_of_range()
    best, size = int(losses.argmin()), float(data.y.size)
    tuned, values = ("lasso", path.lassos) if options.lasso == "auto" else ("ridge", path.ridges)
    chosen = float(path.ridges[best]), float(path.lassos[best])
    return Regularization(*chosen, options.penalize, size, tuned, values, losses)


def tuned_in_folds(design: Design, options: Options) -> dict[int, Options]:
    """The options with the penalty that each fold's training rows choose by their other folds.

    The path that leaves out folds f and g scores g for f, and f for g, which halves the work.
    Where that can't be shared, the result is empty and each fold is left to `tune_penalty`.
    """
    count, is_lasso = options.folds, options.lasso == "auto"
    if is_lasso == (options.ridge == "auto") or design.tally.filled:
        return {}
    design, tried = _for_many_passes(design), []
    try:
        for _, train, *_ in splits_of(design, count):
            path = _path(train, options, train.scaling(options))
            tried.append(path.lassos if is_lasso else path.ridges)
        if len(tried) < count or not all_finite(logs := np.log(tried)):
            return {}
        shared = np.geomspace(np.max(tried), np.min(tried), len(tried[0]))
        path = path._replace(**{"lassos" if is_lasso else "ridges": shared})
        by_pair = path.held_out_losses(_pairs(design, options), design.data, design.family, False)
        scored = _common_part(by_pair)
    except ScalebackError:
        return {}
    losses = np.zeros((count, scored.shape[-1]))
    for (f, g), (of_f, of_g) in zip(combinations(range(count), 2), scored, strict=True):
        losses[f] += of_g
        losses[g] += of_f
    if not _can_choose(losses / design.data.weight, design.data):
        return {}
    places = (logs - np.log(shared[0])) / np.log(shared[1] / shared[0])
    chosen = (
        own[_interpolated(*curve).argmin()]
        for own, *curve in zip(tried, losses, places, strict=True)
    )
    return {
        fold: replace(options, lasso=float(value))
        if is_lasso
        else replace(options, ridge=float(value))
        for fold, value in enumerate(chosen)
    }


def _can_choose(losses: Floats, data: Standardized) -> bool:
    """Whether the losses can rank the penalties: they have neither overflowed nor vanished."""
    vanished = np.abs(losses).max() < 1e-300 and not data.y.inert
    return all_finite(losses) and not vanished and losses.min() * data.weight < LARGEST_LOSS


def _common_part(losses: Iterable[Floats]) -> Floats:
    """The folds' losses, cut to the length of the shortest path."""
    losses = list(losses)
    length = min(each.shape[-1] for each in losses)
    # A far row that is held out can overflow under the log link, which only rules that value out.
    return np.fmin([each[:, :length] for each in losses], LARGEST_LOSS)


def _interpolated(values: Floats, places: Floats) -> Floats:
    """The values at fractional indices, by the cubic through the nearest four."""
    places = np.minimum(places, len(values) - 1)
    first = np.clip(places.astype(np.intp) - 1, 0, len(values) - 4)
    t, (a, b, c, d) = places - first, values[first + np.arange(4)[:, None]]
    second, third = c - 2 * b + a, d - 3 * c + 3 * b - a
    found: Floats = a + t * (b - a + (t - 1) / 2 * (second + (t - 2) / 3 * third))
    return found


def _path(design: Design, options: Options, affine: Affine) -> Path:
    ridge, lasso = (None if each == "auto" else each for each in (options.ridge, options.lasso))
    return Path.over(design.data, design.family, penalty_scale(options, affine), ridge, lasso)


def _folds(design: Design, options: Options) -> Iterator[Fold]:
    design = _for_many_passes(design)
    for fold, train, held, rows in splits_of(design, options.folds):
        yield _fold(design, options, train, (fold, fold), Held(held, rows))


def _pairs(design: Design, options: Options) -> Iterator[Fold]:
    for outer in splits_of(design, options.folds):
        for inner in splits_of(outer.train, options.folds):
            if outer.fold < inner.fold:
                held = (Held(each.held, each.held_rows) for each in (outer, inner))
                yield _fold(design, options, inner.train, (outer.fold, inner.fold), *held)


def _fold(
    whole: Design, options: Options, train: Design, left_out: tuple[int, int], *held: Held
) -> Fold:
    scale = penalty_scale(options, train.scaling(options))
    if whole.tally.filled or (whole.data.is_wide and not options.lasso):
        return Fold(train.data, scale, held)
    # A path takes many passes, so spare each its copy.
    rows = whole.data.source.map(partial(weightless_in, left_out, options.folds))
    among = Among(whole.data, left_out, options.folds)
    return Fold(replace(train.data, source=rows), scale, held, among)


def _for_many_passes(design: Design) -> Design:
    data, count = design.data, design.data.source.count
    if data.is_wide:
        return design if design.tally.filled else replace(design, data=data.in_memory())
    if design.family.least_squares or design.tally.filled or count * data.width > _GATHERED_CELLS:
        return design
    rows = data.source.sample(count)
    assert rows is not None
    rows = rows._replace(x=(np.asfortranarray(rows.x[0]),))  # the kernels read by column
    return replace(design, data=replace(data, source=replace(LocalSource.of(rows), count=count)))
