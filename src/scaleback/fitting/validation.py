"""Measure a fit on rows that it did not see, by k-fold cross-validation."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import islice

import numpy as np

from scaleback.errors import ScalebackError
from scaleback.families.family import Family
from scaleback.families.linear import Linear
from scaleback.families.scores import Scores, number_measures
from scaleback.fitting.design import Design
from scaleback.fitting.fallback import solved
from scaleback.fitting.problem import Problem, SeparableError
from scaleback.fitting.splits import FoldError, Split, splits_of
from scaleback.fitting.tally import KEPT_FOLDS, keeps_folds
from scaleback.inference.findings import HeldOut
from scaleback.options import Options
from scaleback.rows.block import Block
from scaleback.rows.devices import Floats, host_floats, to_host
from scaleback.rows.folds import fold_of
from scaleback.solvers.equation import Equation
from scaleback.solvers.from_summary import error_from_summary, line_from_summary
from scaleback.solvers.solution import Solution


def validate(problem: Problem, solution: Solution) -> tuple[HeldOut | None, str | None]:
    """The held-out figures, or why there are none."""
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            found = _measure(problem, solution)
    except FoldError as error:
        return None, str(error)
    return as_reported(found)


def as_reported(found: HeldOut) -> tuple[HeldOut | None, str | None]:
    """Only the figures that every fit has, or why they can't be given."""
    for measures in (found.measures, found.of_logarithm or {}):
        measures.pop("mae", None)  # summaries don't hold it
        if not all(np.isfinite(value).all() for value in measures.values()):
            return None, "A held-out error passes float64's limit of 1.8e308."
    return found, None


def _measure(problem: Problem, whole: Solution) -> HeldOut:
    design, family, count = problem.design, problem.design.family, problem.options.folds
    # A penalty is chosen anew within each fold, at a cost that must not grow as the folds' square.
    options = replace(problem.options, folds=Options.folds)
    splits = splits_of(design, count)
    # Sharing that work leaves two folds out at a time, so a class must lie in a third.
    can_share = _folds_per_class(design, count) > 2 and count == options.folds
    tuned = {}
    if can_share and "auto" in (options.ridge, options.lasso):
        from scaleback.fitting.tuning import tuned_in_folds

        tuned = tuned_in_folds(design, options)
    problems = ((split, _fold_problem(split, tuned.get(split.fold, options))) for split in splits)
    fits: Iterable[tuple[Split, Equation]]
    if family.least_squares or design.tally.filled:  # one fold's summary at a time
        fits = ((split, _solve(own)) for split, own in problems)
    else:
        fits = _refits(design, whole, count, problems)

    lines, held_rows, errors = [whole.equation] * count, [], []
    for split, line in fits:
        lines[split.fold] = line
        held_rows.append(split.held_rows)
        error = error_from_summary(line, split.held) if family.least_squares else None
        share = split.held.weight / design.data.weight
        errors.append(math.nan if error is None else error * math.sqrt(share))
    lines = [line.anchored(design.data.x.anchor) for line in lines]
    sources = held_rows if design.tally.filled else [design.data.source]

    def from_rows(scored: Family) -> HeldOut:
        visit = partial(_scores, scored, lines)
        scores = reduce(_merge, (source.fold(visit, _merge) for source in sources))
        return HeldOut(count, scores.measures(), scores.guessing())

    if math.isfinite(rmse := math.hypot(*errors)):
        mean, deviation = float(design.summary.mean[-1]), float(design.summary.deviation()[-1])
        found = HeldOut(count, number_measures(rmse, deviation), family.guessing(mean, deviation))
    else:
        found = from_rows(Linear() if family.transform else family)
    # No summary of logarithms holds the errors in original units.
    return from_rows(family)._replace(of_logarithm=found.measures) if family.transform else found


def _refits(
    design: Design, whole: Solution, count: int, problems: Iterator[tuple[Split, Problem]]
) -> Iterator[tuple[Split, Equation]]:
    """Refit as many folds at a time as there is room for, since each has its own Hessian."""
    from scaleback.solvers.refits import refit_together

    at_once = count if keeps_folds(count, design.data.width) else KEPT_FOLDS
    while some := list(islice(problems, at_once)):
        trainings = {split.fold: (own.design.data, own.penalty) for split, own in some}
        shared = refit_together(design.data, design.family, whole, count, trainings)
        yield from ((split, shared.get(split.fold) or _solve(own)) for split, own in some)
        del some, trainings


def check_tunable(design: Design, options: Options) -> None:
    if "auto" in (options.ridge, options.lasso):
        try:
            _folds_per_class(design, options.folds)
        except FoldError as error:
            raise ScalebackError(f"{error} Give the penalty as a number.") from None


def _folds_per_class(design: Design, count: int) -> float:
    """The fewest that one of several classes lies in. A fit that never saw it would lose ∞."""
    if not (design.family.shape and (classes := design.family.classes)):
        return math.inf
    rows = design.rows.total(partial(_rows_by_class_and_fold, len(classes), count))
    if (folds := np.count_nonzero(rows, axis=1)).min() < 2:
        raise FoldError(
            f"The class {classes[folds.argmin()]!r} has too few rows to cross-validate: a fold "
            "holds them all."
        )
    return float(folds.min())


def _rows_by_class_and_fold(classes: int, folds: int, block: Block) -> Floats:
    cells = to_host(block.y).astype(np.intp) * folds + fold_of(block.rows, folds)
    return np.bincount(cells, None, classes * folds).reshape(classes, folds).astype(np.float64)


def _fold_problem(split: Split, options: Options) -> Problem:
    # With no penalty, and none to fall back on, no scaling changes the answer: take the cheapest.
    if not (options.ridge or options.lasso or split.train.family.shape):
        options = replace(options, scale="none", ddof=0)
    try:
        check_tunable(split.train, options)
        return Problem.of(split.train, options)
    except ScalebackError:
        raise FoldError("A fold has too few rows to set its own penalty by.") from None


def _solve(problem: Problem) -> Equation:
    design = problem.design
    if design.family.least_squares and problem.regularization is None:
        line = line_from_summary(design.data)
        if line is not None:
            return line
    try:
        solution = solved(problem).solution
    except SeparableError as error:
        raise FoldError(f"One fold has no answer. {error.cause} Try --ridge 1.") from None
    except ScalebackError as error:
        raise FoldError(f"One fold has no answer. {error}") from None
    if solution.unconverged:
        raise FoldError(f"One fold has no answer. {solution.unconverged}")
    return solution.equation


def _scores(family: Family, lines: Sequence[Equation], block: Block) -> Scores:
    from scaleback.solvers.refits import held_out_margins

    if family.shape and block.size > (most := (1 << 18) // family.shape[0]):
        return reduce(_merge, map(partial(_scores, family, lines), block.split(most)))
    y = host_floats(block.y)
    weights = None if block.weights is None else host_floats(block.weights)
    offset = None if block.offset is None else to_host(block.offset)
    eta = held_out_margins(lines, block)
    return family.scores(eta, family.original(y), weights, offset)


def _merge(a: Scores, b: Scores) -> Scores:
    return a.merge(b)
