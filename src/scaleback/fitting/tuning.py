"""Choose a penalty by k-fold cross-validation."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from scaleback.errors import ScalebackError
from scaleback.fitting.design import Design
from scaleback.fitting.messages import out_of_range
from scaleback.fitting.scaling_methods import penalty_scale, scaling_of
from scaleback.fitting.splits import FoldError, splits_of
from scaleback.model.training import Regularization
from scaleback.options import Options
from scaleback.rows.folds import weightless_in
from scaleback.rows.summary import all_finite
from scaleback.solvers.affine import Affine
from scaleback.solvers.path import Fold, Path


def tune_penalty(design: Design, options: Options, affine: Affine) -> Regularization:
    ridge, lasso = (None if each == "auto" else each for each in (options.ridge, options.lasso))
    path = Path.over(design.data, design.family, penalty_scale(options, affine), ridge, lasso)
    losses = path.held_out_losses(_folds(design, options), design.family)
    if not all_finite(losses + path.ridges + path.lassos):
        raise out_of_range()
    best, size = int(losses.argmin()), float(design.data.y.size)
    tuned, values = ("lasso", path.lassos) if lasso is None else ("ridge", path.ridges)
    chosen = float(path.ridges[best]), float(path.lassos[best])
    return Regularization(*chosen, options.penalize, size, tuned, values, losses)


def _folds(design: Design, options: Options) -> Iterator[Fold]:
    count, whole_weights = options.folds, design.tally.whole_weights
    try:
        for fold, train, held, held_rows in splits_of(design, count):
            data = train.data
            affine = scaling_of(data, design.family, options, whole_weights, data.source)
            if not design.tally.filled:  # a path takes many passes, so spare each its copy
                rows = design.data.source.map(partial(weightless_in, fold, count))
                data = replace(data, source=rows)
            yield Fold(data, penalty_scale(options, affine), held, held_rows)
    except FoldError as error:
        few = design.summary.rows < count
        advice = "Lower --folds, or give" if few else "Give"
        raise ScalebackError(f"{error} {advice} the penalty as a number.") from None
