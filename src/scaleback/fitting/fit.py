"""`scaleback.fit`: read, prepare, screen, solve, and gather the result into a `Model`."""

import math
import warnings
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from scaleback.errors import ScalebackError, ScalebackWarning
from scaleback.fitting.design import Design, prepare
from scaleback.fitting.gradient_descent import run_descent
from scaleback.fitting.messages import naming_cells, out_of_range, warn_of_totals
from scaleback.fitting.problem import Problem
from scaleback.fitting.screening.suspects import find_suspects, prepare_without, sample_with
from scaleback.inference.covariance import Inference, reliable_digits
from scaleback.model.model import Model, Rows, Screening
from scaleback.options import Options
from scaleback.phrases import counted
from scaleback.rows.devices import indices_of
from scaleback.rows.summary import all_finite
from scaleback.solvers.solution import Solution
from scaleback.tables.dataset import Dataset, Progress, Schema
from scaleback.tables.inputs import open_dataset

_COLLINEAR = 100.0
"""A variance inflation that makes a slope's standard error ten times what it would be."""
_DEFAULTS = Options()


def fit(data: Any, y: Any = None, **keywords: Any) -> Model:
    """Scale the features, fit, and return the equation in original units.

    `data` is an array beside its target `y`, or a path, paths or a data frame that holds the
    target as a column. docs/usage.md lists the keywords.

    >>> model = fit([[1000], [2000], [3000]], [250.0, 450.0, 650.0])
    >>> round(model.intercept, 6), model.coefficients.round(6).tolist()
    (50.0, [0.2])
    """
    model = fit_with(data, y, Options.of(**keywords) if keywords else _DEFAULTS)
    warn_about(model)
    return model


def warn_about(model: Model) -> None:
    assert model.rows is not None
    gaps = sum(model.rows.dropped.get(reason, 0) for reason in ("missing value", "bad cell"))
    if gaps:
        message = f"Dropped {gaps:,} of {model.rows.read:,} rows for missing or unreadable values."
        warnings.warn(message, ScalebackWarning, stacklevel=3)
    warn_of_totals(model.skipped_rows, stacklevel=3)
    if model.unconverged is not None:
        warnings.warn(
            f"The fit is unconverged. {model.unconverged}", ScalebackWarning, stacklevel=3
        )


def fit_with(data: Any, y: Any, options: Options, progress: Progress | None = None) -> Model:
    with open_dataset(data, y, options, progress) as dataset, naming_cells(dataset):
        return screen_and_fit(dataset, prepare(dataset, options), options)


def screen_and_fit(dataset: Dataset, design: Design, options: Options) -> Model:
    # For a very wide fit, the solve is worth BLAS's threads.
    with dataset.source.quiet_blas() if design.standard.width <= 1200 else nullcontext():
        if options.outliers == "off":
            return fit_design(dataset, design, options)
        return _fit_screened(dataset, design, options)


def _fit_screened(dataset: Dataset, design: Design, options: Options) -> Model:
    suspects, marked = find_suspects(dataset, design)
    screening = Screening(tuple(suspects), dropped=options.outliers == "drop")
    if marked is None or not suspects:
        return fit_design(dataset, design, options, screening)

    rest = partial(prepare_without, dataset, design, options, suspects)
    shown = rest() if screening.dropped else design
    with suppress(ScalebackError):  # the comparison may have no answer where the fit has one
        other = fit_design(dataset, design if screening.dropped else rest(), options)
        screening = screening._replace(other=other.equation, other_features=other.expansion)
    model = fit_design(dataset, shown, options, screening)
    return replace(model, sample=sample_with(marked, design, shown))


def fit_design(
    dataset: Dataset, design: Design, options: Options, screening: Screening | None = None
) -> Model:
    assert dataset.target is not None
    problem = Problem.of(design, options)
    descent = None
    if options.descends:
        solution, descent, scaled = run_descent(problem)
    else:
        solution = problem.solve()
        scaled = problem.affine.rescale(solution.equation)
    finite = solution.equation.is_finite() and all_finite(scaled)
    if not (finite and all(map(math.isfinite, solution.metrics.values()))):
        raise out_of_range()
    features, summary, names = design.features, design.summary, design.features.names
    notes = list(dataset.notes)
    if design.filled:
        notes.append(f"Filled {counted(design.filled, 'missing cell')} with the column's mean.")
    notes += [
        f"Column {features.columns[j].name!r} has one level in the rows used, so it adds nothing."
        for j in features.categories
        if len(features.columns[j].levels) == 1 and options.intercept
    ]
    inference = None
    if descent is None and problem.regularization is None:
        inference = _inference(problem, solution, notes)
    schema = Schema(
        features.columns,
        dataset.named,
        dataset.layout,
        dataset.target.name,
        tuple(options.missing_value),
    )
    return Model(
        schema=schema,
        terms=features.terms,
        equation=solution.equation,
        classes=None if design.classes is None else design.classes.labels,
        has_intercept=options.intercept,
        method=options.scale,
        ddof=options.ddof if design.counts else 0,
        affine=problem.affine,
        scaled=scaled,
        rows=_account(dataset, design, options, screening),
        metrics=solution.metrics,
        low=summary.low[:-1],
        high=summary.high[:-1],
        target_deviation=float(summary.deviation()[-1]),
        ignored=dataset.ignored,
        aliased=[names[j] for j in solution.aliased],
        collinear=[names[j] for j in indices_of(solution.inflation > _COLLINEAR)],
        unconverged=solution.unconverged,
        descent=descent,
        penalty=problem.regularization,
        inference=inference,
        screening=screening,
        notes=notes,
        skipped_rows=dataset.skipped_rows,
        sample=design.sample,
    )


def _inference(problem: Problem, solution: Solution, notes: list[str]) -> Inference | None:
    """Standard errors where they mean something; otherwise a note on why there are none."""
    standard = problem.standard
    fitted = standard.width - len(solution.aliased) + standard.intercept
    digits = reliable_digits(standard, solution)
    if digits < 10:
        notes.append(
            f"Only about {counted(max(int(digits), 0), 'digit')} of the least certain coefficient "
            "can be trusted: the rest depend on how the data was rounded."
        )
    if not problem.logistic and fitted >= standard.summary.rows:
        notes.append(
            "There are as many coefficients as rows, so the fit merely passes through the rows "
            "and says nothing of others."
        )
    if not problem.design.counts:
        notes.append("No standard errors: fractional weights are not counts of rows.")
    elif solution.covariance is not None:
        freedom = None if problem.logistic else standard.weight - fitted
        return Inference.of(solution.equation, solution.covariance, freedom)
    return None


def _account(
    dataset: Dataset, design: Design, options: Options, screening: Screening | None
) -> Rows:
    bad = min(dataset.bad_rows, design.missing) if options.missing == "drop" else 0
    suspects = len(screening.suspects) if screening is not None and screening.dropped else 0
    reasons = {
        "missing value": design.missing - bad,
        "bad cell": bad,
        "zero weight": design.weightless,
        "suspect": suspects,
    }
    dropped = {reason: count for reason, count in reasons.items() if count}
    return Rows(dataset.source.count, design.summary.rows, dropped, design.summary.weight)
