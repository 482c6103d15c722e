"""The mean loss as a function of the coefficients, which is all that a solver sees of the rows."""

from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from scaleback.families.family import Family
from scaleback.rows.backends import backend_for
from scaleback.rows.backends.interface import LossSums, RowLoss
from scaleback.rows.backends.tiles import Shift
from scaleback.rows.block import Block
from scaleback.rows.devices import Floats, namespace, to_host
from scaleback.rows.summary import Summary, summarize
from scaleback.solvers.affine import Affine
from scaleback.solvers.equation import Equation
from scaleback.solvers.hessian import Hessian
from scaleback.solvers.standardized import Standardized, standardize


class Evaluation(NamedTuple):
    value: float
    gradient: Floats
    error: float = np.nan
    """The mean of the family's `RowTerms.error`."""


class Objective(Protocol):
    def evaluate(self, theta: Floats) -> Evaluation: ...


class Quadratic(NamedTuple):
    """Least squares from its Gram matrix. About the optimum, so that a cost near 0 keeps digits."""

    optimum: Floats
    at_optimum: Evaluation
    hessian: Floats

    def evaluate(self, theta: Floats) -> Evaluation:
        away, (least, slope, _) = theta - self.optimum, self.at_optimum
        gradient = self.hessian @ away + slope
        return Evaluation(least + 0.5 * float(away @ (gradient + slope)), gradient)


class Likelihood(NamedTuple):
    """Any family's loss, at one pass over the rows a call. θ is an `Equation.theta`."""

    data: Standardized
    family: Family

    def equation(self, theta: Floats) -> Equation:
        return Equation.of(theta, self.data.x.anchor)

    def evaluate(self, theta: Floats) -> Evaluation:
        visit = partial(_sums, self.family.row_loss, self.equation(theta))
        return self._evaluation(self.data.source.total(visit))

    def with_hessian(self, theta: Floats) -> tuple[Evaluation, Hessian]:
        data = self.data
        visit = partial(_sums_and_summary, self.family.row_loss, self.equation(theta))
        sums, summary = data.source.fold(visit, _merge)
        # Centred and scaled by the Hessian's own weights, so that an outlier far out on its own
        # side costs no digits.
        own, gram = standardize(summary, data.x.precision, data.intercept)
        affine = Affine((own.anchor - data.x.anchor) + own.offset, own.size)
        return self._evaluation(sums), Hessian.of(data, summary.weight / data.weight, affine, gram)

    def _evaluation(self, sums: Floats) -> Evaluation:
        means = sums / self.data.weight
        return Evaluation(float(means[0]), means[2:], float(means[1]))


class Scaled(NamedTuple):
    """An objective over the coefficients of scaled features."""

    objective: Objective
    affine: Affine

    def evaluate(self, theta: Floats) -> Evaluation:
        value, gradient, error = self.objective.evaluate(self.affine.unscale(theta))
        return Evaluation(value, self.affine.scale_gradient(gradient), error)


def loss_of(row_loss: RowLoss, line: Equation, block: Block, **per_row: bool) -> LossSums:
    loss = backend_for(block).loss
    return loss(block, Shift(line.anchor), line.coefficients, line.at_anchor, row_loss, **per_row)


def _sums(row_loss: RowLoss, line: Equation, block: Block) -> Floats:
    return loss_of(row_loss, line, block).sums


def _sums_and_summary(row_loss: RowLoss, line: Equation, block: Block) -> tuple[Floats, Summary]:
    sums, _, weights = loss_of(row_loss, line, block, hessian_weights=True)
    assert weights is not None
    weighted = block._replace(y=None, weights=weights + 1e-300)
    summary = summarize(weighted)
    if (summary.unit > 1).any():  # a cell so large that even that weight would count
        (positions,) = namespace(weights).nonzero(weights)
        summary = summarize(weighted.take(to_host(positions))) if len(positions) else summary
    return sums, summary


def _merge(a: tuple[Floats, Summary], b: tuple[Floats, Summary]) -> tuple[Floats, Summary]:
    return a[0] + b[0], a[1].merge(b[1])
