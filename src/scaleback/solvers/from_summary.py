"""A fold's line and its error from summaries alone, with no pass over the rows."""

import math

import numpy as np

from scaleback.rows.summary import Summary
from scaleback.solvers.equation import Equation
from scaleback.solvers.factor import factorize
from scaleback.solvers.standardized import Standardized

CANCELLED = 1e7
"""Sums that cancel by less than this keep about nine digits."""


def line_from_summary(train: Standardized) -> Equation | None:
    """Least squares with no refinement from the rows, where that is good to about nine digits."""
    factor = factorize(train, train.varying)
    slopes = factor.solve(train.with_target)
    unexplained = 1 - float(slopes @ train.with_target)
    inflation = float(factor.inflation.max(initial=1))
    return train.equation(slopes) if inflation < CANCELLED * unexplained else None


def error_from_summary(line: Equation, rows: Summary) -> float | None:
    """The line's root mean squared error on some rows, where their summary holds its digits."""
    if rows.cross.ndim == 1:
        return None
    varies = rows.high > rows.low
    vector = np.append(-line.coefficients, 1.0) * rows.unit * varies
    level = line.at(rows.origin[:-1])
    bias = (rows.origin[-1] - level) + (rows.offset[-1] - rows.offset[:-1] @ line.coefficients)
    square = float(vector @ rows.cross @ vector / rows.weight + bias * bias)
    cancelled = float((vector * vector) @ rows.squares / rows.weight)
    return math.sqrt(square) if max(cancelled / CANCELLED, 1e-280) < square < 1e280 else None
