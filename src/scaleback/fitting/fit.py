"""Read, prepare, screen, solve, and gather the result into a `Model`."""

import math
import warnings
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

from scaleback.errors import ScalebackError, ScalebackWarning, UsageError
from scaleback.families.scores import class_guessing
from scaleback.fitting.counts import dealt_out
from scaleback.fitting.design import Design, opened, prepare
from scaleback.fitting.fallback import may_fall_back, solved
from scaleback.fitting.messages import out_of_range, warn_of_totals
from scaleback.fitting.notes import collinear_features, notes_on_digits, notes_on_rows, row_counts
from scaleback.fitting.problem import Problem
from scaleback.fitting.ranges import hidden_ranges
from scaleback.fitting.review import attach_review
from scaleback.fitting.sampling import sampling_of
from scaleback.fitting.validation import check_tunable, validate
from scaleback.inference.covariance import Inference
from scaleback.inference.findings import Check
from scaleback.inference.standard_errors import Sampling, infer
from scaleback.model.model import Model
from scaleback.model.predictor import Predictor
from scaleback.model.training import Screening, Training
from scaleback.options import Options
from scaleback.rows.summary import all_finite
from scaleback.rows.threads import one_blas_thread
from scaleback.solvers.null_model import against_guessing
from scaleback.solvers.solution import Solution
from scaleback.tables.dataset import Dataset, Progress, Schema


def warn_about(model: Model) -> None:
    assert model.rows is not None
    gaps = sum(model.rows.dropped.get(reason, 0) for reason in ("missing value", "bad cell"))
    if gaps:
        message = f"Dropped {gaps:,} of {model.rows.read:,} rows for missing or unreadable values."
        warnings.warn(message, ScalebackWarning, stacklevel=3)
    warn_of_totals(model.training.skipped_rows, stacklevel=3)
    if model.training.unconverged is not None:
        warnings.warn(
            f"The fit is unconverged. {model.training.unconverged}", ScalebackWarning, stacklevel=3
        )


def fit_with(data: Any, y: Any, options: Options, progress: Progress | None = None) -> Model:
    with opened(data, y, options, progress) as (dataset, options):
        if dataset.groups:
            from scaleback.fitting.groups import with_groups

            dataset = with_groups(dataset, options)
        return screen_and_fit(dataset, prepare(dataset, options), options)


def screen_and_fit(dataset: Dataset, design: Design, options: Options) -> Model:
    # For a very wide fit, the solve is worth BLAS's threads.
    quiet = dataset.source.quiet_blas if design.data.width <= 1200 else nullcontext
    if design.family.shape and 100 < design.family.shape[0] * design.data.width <= 600:
        quiet = one_blas_thread  # the steps' many small solves would only wait for its threads
    with quiet():
        if options.outliers == "off" or options.absorb:
            return fit_design(dataset, design, options)
        return _fit_screened(dataset, design, options)


def _fit_screened(dataset: Dataset, design: Design, options: Options) -> Model:
    from scaleback.fitting.screening.suspects import find_suspects, prepare_without, sample_with

    suspects, marked, checks = find_suspects(dataset, design, options.formula)
    screening = Screening(tuple(suspects), options.outliers == "drop", checks=checks)
    if marked is None or not suspects:
        return fit_design(dataset, design, options, screening)

    rest = partial(prepare_without, dataset, design, options, suspects)
    shown = rest() if screening.dropped else design
    with suppress(ScalebackError):  # the comparison may have no answer where the fit has one
        compared = design if screening.dropped else rest()
        other = fit_design(dataset, compared, replace(options, validate=False)).predictor
        if other.family.classes == shown.family.classes:  # the suspects may be a whole class
            screening = screening._replace(other=other.equation, other_features=other.features)
    model = fit_design(dataset, shown, options, screening)
    return replace(
        model, training=replace(model.training, sample=sample_with(marked, design, shown))
    )


def fit_design(
    dataset: Dataset, design: Design, options: Options, screening: Screening | None = None
) -> Model:
    """Solve; find the standard errors; measure against guessing and on held-out rows; gather."""
    assert dataset.target is not None
    sampling, for_folds = sampling_of(dataset, design, options), dealt_out(design, options)
    check_tunable(for_folds, options)
    problem = Problem.of(for_folds, options)
    problem.design = design
    descent, absorption, checks = None, None, tuple[Check, ...]()
    if options.absorb:
        from scaleback.fitting.absorbing import Absorption

        absorption = Absorption.of(dataset, design)
        solution = absorption.solution
    elif may_fall_back(problem) or not options.descends:
        problem, solution, checks = solved(problem)
    if options.descends:
        from scaleback.fitting.gradient_descent import run_descent

        solution, descent, scaled = run_descent(problem)
    else:
        scaled = problem.affine.coefficients_of(solution.equation)
    finite = solution.equation.is_finite() and all_finite(scaled)
    if not (finite and all(map(math.isfinite, solution.metrics.values()))):
        raise out_of_range()

    notes = notes_on_rows(dataset, design, options)
    inference = None
    reviewed, absorbed = (absorption.reviewed, absorption.rank - 1) if absorption else (design, 0)
    if absorption is not None:
        notes += absorption.notes(options)
        notes += notes_on_digits(reviewed.data, design.family, absorption.slopes, absorbed)
        inference = absorption.inference(sampling, notes)
    elif descent is None and problem.regularization is None:
        inference = _inference(problem, solution, sampling, notes)

    metrics, guessing = against_guessing(design.data, design.family, solution.metrics)
    if design.family.shape:
        from scaleback.fitting.lost_classes import with_lost_classes
        from scaleback.solvers.joint_likelihood import class_shares

        shares = class_shares(design.data, *design.family.shape)
        guessing, reviewed = class_guessing(shares.tolist()), with_lost_classes(design, shares)
    baseline = {"baseline_accuracy": guessing["accuracy"]} if design.family.classes else {}
    held_out, not_validated = None, None
    if options.validates:
        held_out, not_validated = (
            absorption.validate(for_folds, options.folds, notes)
            if absorption
            else validate(replace(problem, design=for_folds), solution)
        )

    features, summary = design.features, design.summary
    training = Training(
        has_intercept=options.intercept,
        method=options.scale,
        ddof=options.ddof if design.tally.whole_weights else 0,
        affine=problem.affine,
        scaled=scaled,
        rows=row_counts(dataset, design, options, screening),
        metrics=metrics | baseline,
        guessing=guessing,
        low=design.data.x.low,
        high=design.data.x.high,
        ranges=hidden_ranges(features, design.rows),
        formula=options.formula,
        target_deviation=float(summary.deviation()[-1]),
        ignored=dataset.ignored,
        aliased=[features.names[j] for j in solution.aliased],
        collinear=collinear_features(features, solution),
        unconverged=solution.unconverged,
        descent=descent,
        penalty=problem.regularization,
        inference=inference,
        screening=screening,
        held_out=held_out,
        not_validated=not_validated,
        notes=notes,
        skipped_rows=dataset.skipped_rows,
        sample=(absorption or design).sample,
    )
    observations = sampling.observations(design.data)
    attach_review(training, reviewed, solution, dataset.target.name, observations, checks, absorbed)
    model = Model(_predictor(dataset, design, options, solution), training)
    return absorption.added_to(model, dataset) if absorption else model


def _predictor(dataset: Dataset, design: Design, options: Options, solution: Solution) -> Predictor:
    assert dataset.target is not None
    columns, layout, exposure = design.features.columns, dataset.layout, dataset.exposure
    if exposure is not None:
        if isinstance(options.exposure, str | Integral):
            same = [column for column in columns if column.name == exposure.name]
        else:  # it came apart from the table, whose own column of that name may differ
            same, taken = [], {dataset.target.name, *(column.name for column in columns)}
            while exposure.name in taken:
                exposure = exposure._replace(name=f"{exposure.name}_")
        if same and same[0].kind != "number":
            raise UsageError(f"{exposure.name!r} cannot be both the exposure and a category.")
        columns = columns if same else (*columns, exposure)
        layout += (exposure.name,) if layout and exposure.name not in layout else ()
    gaps = tuple(options.missing_value)
    schema = Schema(columns, dataset.named, layout, dataset.target.name, gaps)
    terms, name = design.features.terms, exposure and exposure.name
    return Predictor(schema, terms, solution.equation, design.family, dataset.target, name)


def _inference(
    problem: Problem, solution: Solution, sampling: Sampling, notes: list[str]
) -> Inference | None:
    """Standard errors, and notes on how far the coefficients can be trusted."""
    data, family, whole = problem.design.data, problem.design.family, solution
    if solution.separated is not None:  # those levels' rows say nothing of the other coefficients
        data, solution = solution.separated.data, solution.separated.solution
    notes += notes_on_digits(data, family, solution)
    inference = infer(data, family, solution, sampling, notes)
    if inference is None or solution is whole:
        return inference
    return replace(inference, estimates=whole.equation.estimates)
