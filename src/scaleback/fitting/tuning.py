"""Choose a penalty by k-fold cross-validation."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from scaleback.errors import ScalebackError
from scaleback.fitting.design import Design
from scaleback.fitting.messages import out_of_range
from scaleback.fitting.scaling_methods import penalty_scale, scaling_of
from scaleback.fitting.splits import FoldError, splits_of
from scaleback.model.training import Regularization
from scaleback.options import Options
from scaleback.rows.folds import weightless_in
from scaleback.rows.source import LocalSource
from scaleback.rows.summary import all_finite
from scaleback.solvers.affine import Affine
from scaleback.solvers.likelihood_path import Among, Fold
from scaleback.solvers.path import Path
from scaleback.solvers.standardized import Standardized

_GATHERED_CELLS = 1 << 22
"""Up to this size, the features are made once for all of a path's passes."""


def tune_penalty(design: Design, options: Options, affine: Affine) -> Regularization:
    ridge, lasso = (None if each == "auto" else each for each in (options.ridge, options.lasso))
    path = Path.over(design.data, design.family, penalty_scale(options, affine), ridge, lasso)
    shown = all(design.tally.by_fold)  # else these are the training rows of a validation fold
    losses = path.held_out_losses(_folds(design, options), design.data, design.family, shown)
    if not all_finite(losses + path.ridges + path.lassos):
        raise out_of_range()
    best, size = int(losses.argmin()), float(design.data.y.size)
    tuned, values = ("lasso", path.lassos) if lasso is None else ("ridge", path.ridges)
    chosen = float(path.ridges[best]), float(path.lassos[best])
    return Regularization(*chosen, options.penalize, size, tuned, values, losses)


def _folds(design: Design, options: Options) -> Iterator[Fold]:
    count, whole_weights = options.folds, design.tally.whole_weights
    if not (design.family.least_squares or design.tally.filled):
        design = replace(design, data=_gathered(design.data))
    try:
        for fold, train, held, held_rows in splits_of(design, count):
            data, among = train.data, None
            affine = scaling_of(data, design.family, options, whole_weights, data.source)
            if not design.tally.filled:  # a path takes many passes, so spare each its copy
                rows = design.data.source.map(partial(weightless_in, fold, count))
                data, among = replace(data, source=rows), Among(design.data, fold, count)
            yield Fold(data, penalty_scale(options, affine), held, held_rows, among)
    except FoldError as error:
        few = design.summary.rows < count
        advice = "Lower --folds, or give" if few else "Give"
        raise ScalebackError(f"{error} {advice} the penalty as a number.") from None


def _gathered(data: Standardized) -> Standardized:
    count = data.source.count
    if count * data.width > _GATHERED_CELLS:
        return data
    rows = data.source.sample(count)
    assert rows is not None
    rows = rows._replace(x=(np.asfortranarray(rows.x[0]),))  # the kernels read by column
    return replace(data, source=replace(LocalSource.of(rows), count=count))
