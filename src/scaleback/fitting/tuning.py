"""Choose a penalty by k-fold cross-validation."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce

from scaleback.errors import ScalebackError
from scaleback.fitting.design import Design
from scaleback.fitting.fills import complete_rows, with_fills
from scaleback.fitting.messages import out_of_range
from scaleback.fitting.scaling_methods import penalty_scale, scaling_of
from scaleback.fitting.tally import merge_summaries
from scaleback.model.training import Regularization
from scaleback.options import Options
from scaleback.rows.folds import rows_in, rows_outside, weightless_in
from scaleback.rows.summary import Summary, all_finite, summarize
from scaleback.solvers.affine import Affine
from scaleback.solvers.path import Fold, Path
from scaleback.solvers.standardized import Standardized


def tune_penalty(design: Design, options: Options, affine: Affine) -> Regularization:
    ridge, lasso = (None if each == "auto" else each for each in (options.ridge, options.lasso))
    path = Path.over(design.data, design.family, penalty_scale(options, affine), ridge, lasso)
    losses = path.held_out_losses(folds_of(design, options), design.family)
    if not all_finite(losses + path.ridges + path.lassos):
        raise out_of_range()
    best, size = int(losses.argmin()), float(design.data.y.size)
    tuned, values = ("lasso", path.lassos) if lasso is None else ("ridge", path.ridges)
    chosen = float(path.ridges[best]), float(path.lassos[best])
    return Regularization(*chosen, options.penalize, size, tuned, values, losses)


def folds_of(design: Design, options: Options) -> Iterator[Fold]:
    """Each is scaled and filled from its own training rows."""
    count, by_fold, family = options.folds, design.tally.by_fold, design.family
    for fold, held in enumerate(by_fold):
        if held is None:
            continue
        source = design.data.source
        train = reduce(merge_summaries, by_fold[:fold] + by_fold[fold + 1 :])
        outside, inside = partial(rows_outside, fold, count), partial(rows_in, fold, count)
        if design.summary.rows < count or train is None:
            raise ScalebackError(
                f"{count} folds need more rows than {design.summary.rows}. Lower --folds, or "
                "give the penalty as a number."
            )
        if design.tally.filled:  # the held-out rows must not shape the means that fill the gaps
            columns = with_fills(design.unfilled.map(outside), design.features.columns)
            features = replace(design.features, columns=columns)
            source = features.expanded(complete_rows(design.unfilled, columns))
            train, held = (
                source.map(part).fold(summarize, Summary.merge) for part in (outside, inside)
            )
        rows = source.map(partial(weightless_in, fold, count))
        data = Standardized.of(rows, train, design.data.precision, options.intercept)
        if family.classes and data.y.low == data.y.high:
            raise ScalebackError(
                "One class has too few rows to cross-validate: a fold holds them all. Give "
                "the penalty as a number."
            )
        affine = scaling_of(data, family, options, design.tally.whole_weights, source.map(outside))
        yield Fold(data, penalty_scale(options, affine), held, source.map(inside))
