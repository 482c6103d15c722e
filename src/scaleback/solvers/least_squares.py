"""Least squares from the summary, refined from the rows where the summary loses digits."""

import math
from fractions import Fraction
from functools import partial

import numpy as np

from scaleback.rows.backends import backend_for
from scaleback.rows.backends.tiles import Shift
from scaleback.rows.block import Block
from scaleback.rows.devices import Floats, indices_of
from scaleback.rows.double_double import EPSILON, DoubleDouble
from scaleback.rows.summary import all_finite
from scaleback.solvers.equation import Equation
from scaleback.solvers.factor import Factor, factorize
from scaleback.solvers.lasso import minimize_quadratic
from scaleback.solvers.solution import Covariance, Solution
from scaleback.solvers.standardized import Penalty, Standardized

_INFLATION = 500.0
"""Past this variance inflation, slopes from the summary hold fewer than about 13 digits."""
_NEAR_PERFECT = 1e-7
"""Below this unexplained share, the summary holds fewer than 9 digits of the residual sum."""
_REFINEMENTS = 8


def solve_linear(standard: Standardized, penalty: Penalty | None = None) -> Solution:
    gram, pull = standard.gram[:-1, :-1], standard.gram[:-1, -1]
    candidates = indices_of(~standard.idle[:-1])
    ridge = penalty.ridge if penalty is not None and penalty.ridge.any() else None
    tilt, sparse, settled = np.zeros(len(pull)), None, True
    if penalty is not None and penalty.lasso.any():
        # The lasso picks the slopes and their signs; what is left is a tilted least squares.
        sparse, settled = minimize_quadratic(
            gram + np.diag(penalty.ridge), pull, penalty.lasso, tilt
        )
        candidates, tilt = np.flatnonzero(sparse), penalty.lasso * np.sign(sparse)

    factor = factorize(standard, candidates, ridge)
    slopes = factor.solve(pull - tilt) + 0.0
    equation, unexplained = standard.equation(slopes), _unexplained(standard, slopes)
    sound = equation.is_finite() and not standard.idle[-1]
    if sound and _needs_rows(standard, factor, equation, slopes, unexplained):
        equation, unexplained = _refine(standard, factor, equation, ridge, tilt)
    if sparse is not None and (equation.coefficients * sparse < 0).any():
        equation = standard.equation(sparse)  # a flat direction: the tilt doesn't hold out there
        unexplained = _unexplained(standard, sparse)

    aliased, covariance = [], None
    if sparse is None and len(factor.kept) < len(candidates):  # too slight a ridge to share out
        aliased = np.setdiff1d(candidates, factor.kept).tolist()
    rmse = math.sqrt(unexplained) * float(standard.size[-1])
    if penalty is None:
        aliased = factor.aliased
        weight = standard.weight
        freedom = weight - len(factor.kept) - standard.intercept
        if freedom > 0:
            root = factor.root / (standard.size[:-1, None] * math.sqrt(weight))
            noise = rmse * math.sqrt(weight / freedom)
            covariance = Covariance(
                standard.affine.center, root, standard.intercept / weight, noise
            )
    metrics = {"r2": 1 - unexplained, "rmse": rmse}
    unconverged = None if settled else "The lasso did not settle: the features are too collinear."
    return Solution(equation, aliased, metrics, factor.inflation, covariance, unconverged)


def linear_metrics(standard: Standardized, equation: Equation) -> dict[str, float]:
    """The fit quality of any line, not only the best one."""
    size, anchor = standard.size, standard.anchor
    line = equation.anchored(anchor[:-1])
    miss = line.level - anchor[-1] + standard.offset[:-1] @ line.coefficients - standard.offset[-1]
    slopes = line.coefficients * size[:-1] / size[-1]
    unexplained = _unexplained(standard, slopes) + float(miss / size[-1]) ** 2
    if unexplained < _NEAR_PERFECT:
        unexplained = _residual_means(standard, line)[0]
    r2 = float(unexplained < EPSILON**2) if standard.idle[-1] else 1 - unexplained
    return {"r2": r2, "rmse": math.sqrt(unexplained) * float(size[-1])}


def _unexplained(standard: Standardized, slopes: Floats) -> float:
    """The mean squared residual of a line through the means, in standard units."""
    gram = standard.gram
    pulled = slopes @ gram[:-1]
    return max(float(gram[-1, -1] - 2 * pulled[-1] + pulled[:-1] @ slopes), 0.0)


def _needs_rows(
    standard: Standardized, factor: Factor, equation: Equation, slopes: Floats, unexplained: float
) -> bool:
    if factor.inflation.max(initial=0) > _INFLATION or unexplained < _NEAR_PERFECT:
        return True
    if unexplained > 1e-4 or not standard.intercept:
        return False
    # In a tight fit the intercept is known closely, so the digits it loses to cancellation count.
    terms = np.abs(standard.affine.center) @ np.abs(equation.coefficients)
    return bool(terms > 1000 * abs(equation.intercept))


def _refine(
    standard: Standardized, factor: Factor, equation: Equation, ridge: Floats | None, tilt: Floats
) -> tuple[Equation, float]:
    """Newton steps on residuals computed in twice the precision."""
    size, anchor, offset = standard.size[:-1], standard.anchor[:-1], standard.offset[:-1]
    target = float(standard.size[-1])
    # The share of a step that is itself in error.
    contraction = min(1e-4, 64 * EPSILON * float(factor.inflation.max(initial=1)))
    previous = math.inf
    for _ in range(_REFINEMENTS):
        squares, mean, pull = _residual_means(standard, equation)
        mean *= standard.intercept
        slopes = equation.coefficients * size / target
        pull = pull - offset / size * mean
        step = factor.solve(pull - tilt - (0.0 if ridge is None else ridge * slopes))
        curved = step @ (pull - tilt - (0.0 if ridge is None else ridge * (slopes + step)))
        unexplained = max(squares - mean * mean - float(2 * step @ pull - curved), 0.0)

        change = step / size * target
        lift = mean * target - float(offset @ change)
        if not math.isfinite(lift + equation.level) or not all_finite(change):
            raise OverflowError
        exact = Fraction(equation.level) + Fraction(lift)
        for j in np.flatnonzero(anchor):
            exact -= Fraction(anchor[j]) * (
                Fraction(equation.coefficients[j]) + Fraction(change[j])
            )
        equation = Equation(
            equation.level + lift, equation.coefficients + change, anchor, _rounded(exact)
        )
        length = float(np.abs(step).max(initial=0))
        least = np.abs(slopes[factor.kept]).min(initial=1)
        if contraction * length <= EPSILON * max(least, EPSILON) / 8 or length > previous / 4:
            break
        previous = length
    return equation, unexplained


def _rounded(number: Fraction) -> float:
    return float(number) if abs(number) < 2**1023 else math.inf


def _residual_means(standard: Standardized, equation: Equation) -> tuple[float, float, Floats]:
    """The means of r², r and r·(x − anchor), in standard units."""
    shift = standard.shift
    assert shift.factor is not None
    scale = shift.factor[-1]
    vector = np.append(-equation.coefficients / shift.factor[:-1] * scale, 1.0)
    constant = float((standard.anchor[-1] - equation.level) * scale)
    total = standard.source.fold(partial(_residuals, shift, vector, constant), DoubleDouble.plus)
    means = (total.high + total.low) / standard.weight
    sizes = standard.size * shift.factor
    pull = np.where(standard.idle[:-1], 0.0, means[2:-1] / (sizes[:-1] * sizes[-1]))
    return float(means[0] / sizes[-1] ** 2), float(means[1] / sizes[-1]), pull


def _residuals(shift: Shift, vector: Floats, constant: float, block: Block) -> DoubleDouble:
    total: DoubleDouble = backend_for(block).residuals(block, shift, vector, constant)
    return total
