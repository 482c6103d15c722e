"""How closely the data pins the coefficients down."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scaleback.inference.student import critical_score, two_sided_tail
from scaleback.rows.backends.tiles import Shift, matrix, tiles
from scaleback.rows.block import Block
from scaleback.rows.devices import Array, Floats, namespace, to_device_of
from scaleback.rows.double_double import EPSILON
from scaleback.solvers.equation import Equation
from scaleback.solvers.solution import Covariance, Solution
from scaleback.solvers.standardized import Standardized

WIDEST_COVARIANCE = 1000
"""Past this many features a model keeps its standard errors, but not the matrix behind them."""


@dataclass(frozen=True, eq=False)
class Inference:
    """Arrays here have the intercept first. A coefficient that was not estimated has NaN."""

    estimates: Floats
    standard_errors: Floats
    freedom: float | None
    """Residual degrees of freedom; None for a logistic fit, whose tests are normal."""
    covariance: Covariance | None

    @classmethod
    def of(cls, equation: Equation, covariance: Covariance, freedom: float | None) -> "Inference":
        center, root, level, noise = covariance
        errors = np.empty(len(center) + 1)
        errors[0] = math.hypot(math.sqrt(level), *(center @ root).tolist())
        errors[1:] = _row_lengths(root)
        errors[errors == 0] = np.nan
        errors *= noise
        estimates = np.concatenate([[equation.intercept], equation.coefficients])
        small = freedom is not None and len(center) <= WIDEST_COVARIANCE
        return cls(estimates, errors, freedom, covariance if small else None)

    @cached_property
    def p_values(self) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            scores = self.estimates / self.standard_errors
        return np.array([two_sided_tail(score, self.freedom) for score in scores.tolist()])

    def intervals(self, level: float = 0.95) -> Floats:
        """The lower ends, then the upper ends."""
        reach = critical_score(level, self.freedom) * self.standard_errors
        return np.stack([self.estimates - reach, self.estimates + reach])

    def prediction_errors(self, features: Block) -> Array:
        """The standard error of each row's prediction for a new observation."""
        assert self.covariance is not None
        center, root, level, noise = self.covariance
        xp, example = namespace(features.example), features.example
        origin = np.where(np.abs(center) * _row_lengths(root) > 1, center, 0.0)
        moved, lowered = (
            to_device_of(example, root),
            to_device_of(example, (center - origin) @ root),
        )
        lengths = [
            xp.sum((matrix(tile.x, tile.size, Shift(origin)) @ moved - lowered) ** 2, axis=1)
            for tile in tiles(features, most=max(256, (1 << 22) // len(center)))
        ]
        return noise * xp.sqrt(1 + level + xp.concat(lengths))


def _row_lengths(rows: Floats) -> Floats:
    """Safe for entries whose squares would overflow or vanish."""
    largest = np.abs(rows).max(axis=1, initial=1e-305)
    rows = rows / largest[:, None]
    lengths: Floats = largest * np.sqrt((rows * rows).sum(axis=1))
    return lengths


def reliable_digits(standard: Standardized, solution: Solution) -> float:
    """How many digits of the worst slope survive the rounding of the cells to float64.

    This is the first-order effect of half a unit in the last place of each cell. Columns that
    look like whole numbers are taken to be exact.
    """
    summary, inflation = standard.summary, solution.inflation
    reach = np.abs(standard.anchor + standard.offset) / standard.size + 1
    if inflation @ reach[:-1] + reach[-1] < 1e4:
        return 11.0
    reach[standard.idle] = 0.0
    seen = np.stack([summary.low, summary.high, summary.origin])
    reach[(seen % 1 == 0).all(axis=0) & (summary.magnitude < 2.0**53)] = 0.0
    slopes = np.abs(solution.equation.coefficients) * standard.size[:-1] / standard.size[-1]
    rounding = EPSILON / 4 * reach
    unexplained = math.sqrt(max(1 - solution.metrics.get("r2", 0.0), 0.0))
    moved = math.hypot(rounding[-1], *(rounding[:-1] * slopes))
    tilted = unexplained * math.hypot(*(rounding[:-1] * np.sqrt(inflation)))
    errors = np.sqrt(inflation) * (moved + tilted)
    # A slope that is all but 0 is judged by its effect on the target, not by its own size.
    worst = float((errors / np.maximum(slopes, 1e-3)).max(initial=0))
    return min(11.0, -math.log10(worst)) if worst else 11.0
