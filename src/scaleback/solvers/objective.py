"""The mean loss as a function of the coefficients, which is all that a solver sees of the rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from scaleback.families.family import Family
from scaleback.rows.backends import backend_for
from scaleback.rows.backends.interface import LossSums, RowLoss
from scaleback.rows.backends.tiles import Shift
from scaleback.rows.block import Block
from scaleback.rows.devices import Floats
from scaleback.solvers.affine import Affine
from scaleback.solvers.curvature import merge_curved, sums_and_summary
from scaleback.solvers.equation import Equation
from scaleback.solvers.hessian import DenseHessian, Hessian
from scaleback.solvers.standardized import Standardized, standardize


class Evaluation(NamedTuple):
    value: float
    gradient: Floats
    error: float = np.nan
    """The mean of the family's `RowTerms.error`."""


class Objective(Protocol):
    def evaluate(self, theta: Floats) -> Evaluation: ...


class Square(NamedTuple):
    """`root.T @ root`, which is too large to write out."""

    root: Floats

    def __matmul__(self, vector: Floats) -> Floats:
        return self.root @ vector @ self.root


class Quadratic(NamedTuple):
    """Least squares from its Gram matrix. About the optimum, so that a cost near 0 keeps digits."""

    optimum: Floats
    at_optimum: Evaluation
    hessian: Floats | Square

    def evaluate(self, theta: Floats) -> Evaluation:
        away, (least, slope, _) = theta - self.optimum, self.at_optimum
        gradient = self.hessian @ away + slope
        return Evaluation(least + 0.5 * float(away @ (gradient + slope)), gradient)


@dataclass(frozen=True)
class Likelihood:
    """Any family's loss, at one pass over the rows a call. θ is an `Equation.theta`."""

    data: Standardized
    family: Family

    def equation(self, theta: Floats) -> Equation:
        return Equation.of(theta, self.data.x.anchor)

    def summer(self, theta: Floats) -> Callable[[Block], Floats]:
        """What gives a block's summed loss, its error, and then its gradient."""
        return partial(_sums, self.family.row_loss, self.equation(theta))

    def evaluate(self, theta: Floats) -> Evaluation:
        return self._evaluation(self.data.source.unsplit.total(self.summer(theta)))

    def with_hessian(self, theta: Floats, expected: bool = False) -> tuple[Evaluation, Hessian]:
        data, row_loss = self.data, self.family.information if expected else self.family.row_loss
        visit = partial(sums_and_summary, row_loss, self.equation(theta), data.x)
        sums, summary = data.source.unsplit.fold(visit, merge_curved)
        # Centred and scaled by the Hessian's own weights, so that an outlier far out on its own
        # side costs no digits.
        own, gram = standardize(summary, data.x.precision, data.intercept)
        affine = Affine((own.anchor - data.x.anchor) + own.offset, own.size)
        hessian = DenseHessian.of(data, summary.weight / data.weight, affine, gram)
        return self._evaluation(sums), hessian

    def _evaluation(self, sums: Floats) -> Evaluation:
        means = sums / self.data.weight
        return Evaluation(
            float(means[0]), means[2:].reshape(*self.family.shape, -1), float(means[1])
        )


class Scaled(NamedTuple):
    """An objective over the coefficients of scaled features, laid out flat."""

    objective: Objective
    affine: Affine
    shape: tuple[int, ...]

    def evaluate(self, theta: Floats) -> Evaluation:
        value, gradient, error = self.objective.evaluate(
            self.affine.unscale(theta.reshape(self.shape))
        )
        return Evaluation(value, self.affine.scale_gradient(gradient).ravel(), error)


def loss_of(row_loss: RowLoss, line: Equation, block: Block, **per_row: bool) -> LossSums:
    loss = backend_for(block).loss
    return loss(block, Shift(line.anchor), line.coefficients, line.at_anchor, row_loss, **per_row)


def _sums(row_loss: RowLoss, line: Equation, block: Block) -> Floats:
    return loss_of(row_loss, line, block).sums
