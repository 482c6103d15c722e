"""The mean log loss over a source, as a function of scaled coefficients (intercept first)."""

from functools import partial
from typing import NamedTuple

import numpy as np

from scaleback.rows.backends import backend_for
from scaleback.rows.backends.tiles import Shift
from scaleback.rows.block import Block
from scaleback.rows.devices import Floats, namespace, to_host
from scaleback.rows.summary import Summary, summarize
from scaleback.solvers.affine import Affine
from scaleback.solvers.equation import Equation
from scaleback.solvers.standardized import Standardized


class Loss(NamedTuple):
    value: float
    gradient: Floats
    wrong: float
    """The share of rows that are not strictly on their own side."""


class Curvature(NamedTuple):
    """The loss near a point, in coordinates that give the Hessian an even diagonal."""

    affine: Affine
    hessian: Floats
    loss: Loss


class LogLoss:
    def __init__(self, standard: Standardized) -> None:
        self.standard = standard
        self.anchor = standard.anchor[:-1]

    def __call__(self, affine: Affine, theta: Floats) -> Loss:
        line = affine.unscale(theta[0], theta[1:]).anchored(self.anchor)
        return self._loss(affine, self.standard.source.total(partial(_sums, line)))

    def curvature(self, equation: Equation) -> Curvature:
        standard = self.standard
        visit = partial(_sums_and_summary, equation.anchored(self.anchor))
        sums, summary = standard.source.fold(visit, _merge)
        # The loss bends only where rows are in doubt, so centre on those: an outlier far out
        # on its own side then costs no digits.
        local = Standardized.of(
            standard.source, summary, standard.precision[:-1], standard.intercept
        )
        affine = Affine(local.anchor + local.offset, local.size)
        hessian = bordered(local.gram * (summary.weight / standard.weight))
        hessian[0, 0] = summary.weight / standard.weight
        return Curvature(affine, hessian, self._loss(affine, sums))

    def _loss(self, affine: Affine, sums: Floats) -> Loss:
        means = sums / self.standard.weight
        gradient = means[2:]
        gradient[1:] = (gradient[1:] - (affine.center - self.anchor) * gradient[0]) / affine.spread
        return Loss(float(means[0]), gradient, float(means[1]))


def bordered(matrix: Floats) -> Floats:
    """The matrix with a first row and column for the intercept: a 1, then zeros."""
    result = np.zeros((len(matrix) + 1, len(matrix) + 1))
    result[0, 0], result[1:, 1:] = 1.0, matrix
    return result


def _sums(line: Equation, block: Block) -> Floats:
    log_loss = backend_for(block).log_loss
    sums: Floats = log_loss(block, Shift(line.anchor), line.coefficients, line.level, False)[0]
    return sums


def _sums_and_summary(line: Equation, block: Block) -> tuple[Floats, Summary]:
    log_loss = backend_for(block).log_loss
    sums, bends = log_loss(block, Shift(line.anchor), line.coefficients, line.level, True)
    bending = block._replace(y=None, weights=bends + 1e-300)
    summary = summarize(bending)
    if (summary.unit > 1).any():  # a cell so large that even that weight would count
        (positions,) = namespace(bends).nonzero(bends)
        summary = summarize(bending.take(to_host(positions))) if len(positions) else summary
    return sums, summary


def _merge(a: tuple[Floats, Summary], b: tuple[Floats, Summary]) -> tuple[Floats, Summary]:
    return a[0] + b[0], a[1].merge(b[1])
