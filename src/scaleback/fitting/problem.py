"""A design with its scaling and penalty: everything that a solver needs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce

from scaleback.errors import ScalebackError
from scaleback.fitting.design import Design, complete_rows, expanded, merge_summaries, with_fills
from scaleback.fitting.messages import out_of_range
from scaleback.model.model import Regularization
from scaleback.options import Options
from scaleback.phrases import listed
from scaleback.rows.devices import Floats
from scaleback.rows.folds import rows_in, rows_outside, weightless_in
from scaleback.rows.source import Source
from scaleback.rows.summary import Summary, all_finite, summarize
from scaleback.solvers.affine import Affine, center_and_spread
from scaleback.solvers.gradient_descent import Landscape
from scaleback.solvers.least_squares import solve_linear
from scaleback.solvers.maximum_likelihood import solve_logistic
from scaleback.solvers.path import Fold, Path, cross_validate
from scaleback.solvers.separation import SeparationError
from scaleback.solvers.solution import Solution
from scaleback.solvers.standardized import Penalty, Standardized


class SeparableError(ScalebackError):
    """The log loss has no minimum. `cause` says so without the advice."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        return (
            f"{self.cause} Add a penalty such as --ridge 1, or leave out what gives the class away."
        )


@dataclass(eq=False, slots=True)
class Problem:
    design: Design
    options: Options
    standard: Standardized
    affine: Affine
    regularization: Regularization | None = None

    @classmethod
    def of(cls, design: Design, options: Options) -> "Problem":
        """Choose the scaling, and any penalty left to cross-validation."""
        standard = design.standard
        problem = cls(
            design, options, standard, _scaling(design, options, standard, standard.source)
        )
        ridge, lasso = (None if each == "auto" else each for each in (options.ridge, options.lasso))
        if ridge is None or lasso is None:
            problem.regularization = problem._validate(ridge, lasso)
        elif ridge or lasso:
            problem.regularization = Regularization(
                ridge, lasso, options.penalize, float(standard.size[-1])
            )
        return problem

    def rescaled(self, method: str) -> "Problem":
        """The same rows and penalty strengths under another scaling method."""
        options = replace(self.options, scale=method)
        affine = _scaling(self.design, options, self.standard, self.standard.source)
        return Problem(self.design, options, self.standard, affine, self.regularization)

    @property
    def logistic(self) -> bool:
        return self.design.classes is not None

    def _penalty(self, units: Floats, target: float) -> Penalty | None:
        """For slopes per `units` of the features, and a loss in `target`s."""
        chosen = self.regularization
        if chosen is None:
            return None
        per = _per(self.options, self.affine, units)
        return Penalty.of(chosen.ridge, chosen.lasso, self.standard.weight, per, target)

    def solve(self) -> Solution:
        size = self.standard.size
        solver, target = (solve_logistic, 1.0) if self.logistic else (solve_linear, size[-1])
        try:
            solution = solver(self.standard, self._penalty(size[:-1], target))
        except SeparationError as error:
            names = listed([repr(self.design.features.names[j]) for j in error.features])
            raise SeparableError(
                f"The classes are separable by {names}, wholly or in part, so the best "
                "coefficients are infinite."
            ) from None
        if not solution.equation.is_finite():
            raise ScalebackError(
                "A coefficient passes float64's limit of 1.8e308. Put the target and the features "
                "in units closer to each other."
            )
        return solution

    def landscape(self, exact: Solution | None) -> Landscape:
        """The cost that gradient descent walks on. `exact` is None for separable classes."""
        penalty = self._penalty(self.affine.spread, self.affine.target_spread)
        aliasing = self.options.steps is None
        return Landscape(self.standard, self.affine, penalty, exact, self.logistic, aliasing)

    def _validate(self, ridge: float | None, lasso: float | None) -> Regularization:
        per = _per(self.options, self.affine, self.standard.size[:-1])
        path = Path.over(self.standard, per, ridge, lasso, self.logistic)
        losses = cross_validate(self._folds(), path, self.logistic)
        if not all_finite(losses + path.ridges + path.lassos):
            raise out_of_range()
        best = int(losses.argmin())
        tuned, values = ("lasso", path.lassos) if lasso is None else ("ridge", path.ridges)
        chosen = float(path.ridges[best]), float(path.lassos[best])
        return Regularization(
            *chosen, self.options.penalize, float(self.standard.size[-1]), tuned, values, losses
        )

    def _folds(self) -> Iterator[Fold]:
        design, options, count = self.design, self.options, self.options.folds
        for fold, held in enumerate(design.by_fold):
            if held is None:
                continue
            source = self.standard.source
            train = reduce(merge_summaries, design.by_fold[:fold] + design.by_fold[fold + 1 :])
            outside, inside = partial(rows_outside, fold, count), partial(rows_in, fold, count)
            if design.summary.rows < count or train is None:
                raise ScalebackError(
                    f"{count} folds need more rows than {design.summary.rows}. Lower --folds, or "
                    "give the penalty as a number."
                )
            if design.filled:  # the held-out rows must not shape the means that fill the gaps
                features = with_fills(design.unfilled.map(outside), design.features)
                columns = [
                    new if new.fill is not None else old
                    for new, old in zip(features.columns, design.features.columns, strict=True)
                ]
                features = replace(features, columns=tuple(columns))
                source = expanded(complete_rows(design.unfilled, features), features)
                train, held = (
                    source.map(part).fold(summarize, Summary.merge) for part in (outside, inside)
                )
            if self.logistic and train.low[-1] == train.high[-1]:
                raise ScalebackError(
                    "One class has too few rows to cross-validate: a fold holds them all. Give "
                    "the penalty as a number."
                )
            rows = source.map(partial(weightless_in, fold, count))
            standard = Standardized.of(rows, train, self.standard.precision, options.intercept)
            affine = _scaling(design, options, standard, source.map(outside))
            yield Fold(
                standard, _per(options, affine, standard.size[:-1]), held, source.map(inside)
            )


def _per(options: Options, affine: Affine, units: Floats) -> Floats:
    """What turns a slope per `units` into the slope that is penalised."""
    return (affine.spread if options.penalize == "scaled" else 1.0) / units


def _scaling(design: Design, options: Options, standard: Standardized, rows: Source) -> Affine:
    center, spread = center_and_spread(
        options, standard.summary, standard.constant, design.counts, rows
    )
    if design.classes is not None or not options.scale_target:
        return Affine(center[:-1], spread[:-1])
    return Affine(center[:-1], spread[:-1], float(center[-1]), float(spread[-1]))
