"""Batch gradient descent on the scaled problem, with an honest account of where it got to."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from scaleback.errors import ScalebackError
from scaleback.phrases import short_number
from scaleback.rows.devices import Floats
from scaleback.rows.double_double import EPSILON
from scaleback.solvers.affine import Affine
from scaleback.solvers.equation import Equation
from scaleback.solvers.objective import LogLoss, bordered
from scaleback.solvers.solution import Solution
from scaleback.solvers.standardized import Penalty, Standardized

TOLERANCE = 1e-8
MOST_STEPS = 100_000


class DivergedError(ScalebackError):
    """The cost ended above its start. `cost` is its history."""

    def __init__(self, message: str, cost: Floats | None = None) -> None:
        super().__init__(message)
        self.cost = cost


class Descent(NamedTuple):
    """The record of a run."""

    cost: Floats
    """After each step, in scaled units."""
    rate: float
    max_rate: float
    """The largest stable rate."""
    condition: float
    optimum: Equation | None
    """None where the classes are separable."""
    steps_needed: int | None
    """In all, from the same start at this rate; None if no number would do."""


class Landscape:
    """The cost over scaled coefficients θ, intercept first. Without an intercept θ₀ stays 0."""

    def __init__(
        self,
        standard: Standardized,
        affine: Affine,
        penalty: Penalty | None,
        exact: Solution | None,
        logistic: bool,
        aliasing: bool,
    ) -> None:
        """`penalty` is in scaled coordinates. With `aliasing`, redundant slopes stay at 0."""
        self.affine, self.standard = affine, standard
        self.equation = None if exact is None else exact.equation
        self.optimum = None if exact is None else affine.rescale(exact.equation)
        none = np.zeros(standard.width)
        self.ridge, self.lasso = (np.append(0.0, each) for each in penalty or (none, none))

        # A constant column that was centred is exact zeros.
        zeros = standard.idle[:-1] & (affine.center != 0)
        self.moves = np.append(standard.intercept, ~zeros)
        aliased = np.array([] if exact is None else exact.aliased, dtype=np.intp) + 1
        if aliasing:
            self.moves[aliased] = False
        self._flat = int(self.moves[aliased].sum())

        size = np.where(standard.idle, 0.0, standard.size)
        mean = (standard.anchor[:-1] - affine.center) + standard.offset[:-1]
        self._bound = self._curvatures(mean, size[:-1], standard.gram[:-1, :-1])
        self.smooth: Callable[[Floats], tuple[float, Floats]]
        if logistic:
            self._bound = self._bound._replace(weight=0.25)
            self.smooth = self._log_loss
        else:
            assert exact is not None
            self._set_quadratic(mean, size, exact.metrics["rmse"])
            self.smooth = self._quadratic

        near = self._bound
        if logistic and self.equation is not None:
            bend = LogLoss(standard).curvature(self.equation)
            weight = bend.hessian[0, 0]
            near = self._curvatures(
                bend.affine.center - affine.center,
                bend.affine.spread,
                bend.hessian[1:, 1:] / weight,
            )._replace(weight=weight)
        self._values, self._vectors = self._spectrum(near)
        self._steepest = float(
            (self._spectrum(self._bound)[0] if logistic else self._values).max(initial=EPSILON)
        )

    def _curvatures(self, mean: Floats, size: Floats, gram: Floats) -> "_Curvatures":
        lift = np.diag(np.append(1.0, size / self.affine.spread))
        lift[0, 1:] = mean / self.affine.spread
        return _Curvatures(lift * self.moves, bordered(gram), 1.0)

    def _spectrum(self, near: "_Curvatures") -> tuple[Floats, Floats]:
        """The Hessian's eigenvalues and vectors, ascending, less any flat directions."""
        moves = self.moves
        hessian = (near.hessian() + np.diag(self.ridge))[moves][:, moves]
        if not np.isfinite(hessian).all():
            raise ScalebackError("The columns are too large to descend on. Use --scale zscore.")
        values, vectors = np.linalg.eigh(hessian)
        if len(values) > self._flat and values[self._flat] < 1e-12 * values[-1]:
            # Small eigenvalues are lost to rounding, and the singular values of a root are not.
            shares, axes = np.linalg.eigh(near.gram)
            root = np.sqrt(np.maximum(shares, 0) * near.weight)[:, None] * (axes.T @ near.lift)
            _, singular, rows = np.linalg.svd(np.vstack([root, np.diag(self.ridge**0.5)])[:, moves])
            values, vectors = singular[::-1] ** 2, rows[::-1].T
        return np.maximum(values[self._flat :], 1e-300), vectors[:, self._flat :]

    @property
    def condition(self) -> float:
        values = self._values.tolist() or [1.0]
        return min(float(values[-1] / values[0]), 1e300)

    @property
    def max_rate(self) -> float:
        return 2 / self._steepest

    @property
    def auto_rate(self) -> float:
        """The fastest for the steepest and the flattest direction together, kept clear of 2/L."""
        flattest = float(self._values.min(initial=self._steepest))
        return 2 / (self._steepest + max(flattest, self._steepest / 20))

    def _set_quadratic(self, mean: Floats, size: Floats, rmse: float) -> None:
        """Expand about the optimum, so that a cost near 0 is not a difference of large terms."""
        standard, affine, best = self.standard, self.affine, self.optimum
        assert best is not None
        self._hessian = self._bound.hessian()
        self._least = 0.5 * (rmse / affine.target_spread) ** 2
        # There the loss's gradient balances the penalty's; a slope held at 0 keeps its own.
        self._tilt = -self.ridge * best - self.lasso * np.sign(best)
        held = np.flatnonzero((best == 0) & (self.lasso > 0))
        slopes = best[1:] * size[:-1] / affine.spread
        pull = standard.gram[:-1, :-1] @ slopes
        pull -= standard.gram[:-1, -1] * size[-1] / affine.target_spread
        self._tilt[held] = (pull * size[:-1] / affine.spread)[held - 1]

    def _quadratic(self, theta: Floats) -> tuple[float, Floats]:
        assert self.optimum is not None
        away = theta - self.optimum
        gradient = self._hessian @ away + self._tilt
        return self._least + 0.5 * float(away @ (gradient + self._tilt)), gradient

    def _log_loss(self, theta: Floats) -> tuple[float, Floats]:
        loss = LogLoss(self.standard)(self.affine, theta)
        return loss.value, loss.gradient

    def cost(self, theta: Floats) -> float:
        return self.smooth(theta)[0] + Penalty(self.ridge, self.lasso).value(theta)

    def _remaining(self, theta: Floats) -> Floats:
        """The way from the optimum to θ, less any part along which the cost is flat."""
        assert self.optimum is not None
        away: Floats = theta - self.optimum
        if self._flat:
            away[self.moves] = self._vectors @ (away[self.moves] @ self._vectors)
        return away

    def arrival_test(self) -> Callable[[Floats], bool]:
        """Whether a remainder is negligible. A huge intercept must not excuse the slopes."""
        if self.optimum is None:
            return lambda _: False
        whole, slopes = (math.hypot(*self.optimum[first:].tolist()) for first in (0, 1))
        floor = 64 * EPSILON * (whole or 1.0)
        whole, slopes = (max(TOLERANCE * size, floor) for size in (whole, slopes))
        if not self.optimum[1:].any():
            whole = slopes = max(whole, TOLERANCE)

        def arrived(away: Floats) -> bool:
            return bool(abs(away[0]) <= whole and away[1:] @ away[1:] <= slopes * slopes)

        return arrived

    def steps_from(self, theta: Floats, rate: float) -> int | None:
        """How many steps remain, were the curvature that of the optimum all the way."""
        if self.optimum is None or rate * self._values.max(initial=0) >= 2:
            return None
        arrived, away = self.arrival_test(), np.zeros(len(theta))
        modes = self._remaining(theta)[self.moves] @ self._vectors
        with np.errstate(divide="ignore"):
            shrink = rate * self._values
            decay = np.log1p(-np.minimum(shrink, 2 - shrink))
        flips = np.where(shrink > 1, -1.0, 1.0)

        def enough(steps: int) -> bool:
            left = np.exp(decay * float(steps)) * flips ** (steps % 2) if steps else 1.0
            away[self.moves] = self._vectors @ (modes * left)
            return arrived(away)

        low, high = -1, 1
        while not enough(high):
            low, high = high, 2 * high
            if high > 1 << 200:
                return None
        while high - low > 1 + (high >> 30):
            middle = (low + high) // 2
            low, high = (low, middle) if enough(middle) else (middle, high)
        return high

    def walk(
        self, start: Floats, rate: float, steps: int | None, trail: list[Floats] | None = None
    ) -> tuple[Floats, Floats, bool]:
        """The last θ, the cost after each step, and whether the optimum was reached."""
        theta = start * self.moves
        stride, threshold = rate * self.moves, rate * self.lasso
        penalty = Penalty(self.ridge, self.lasso)
        ridged, lassoed = bool(self.ridge.any()), bool(self.lasso.any())
        arrived = self.arrival_test()
        costs: list[float] = []
        with np.errstate(over="ignore", invalid="ignore"):
            gradient = self.smooth(theta)[1]
            for _ in range(steps or MOST_STEPS):
                theta = theta - stride * (gradient + self.ridge * theta if ridged else gradient)
                if lassoed:
                    theta -= np.clip(theta, -threshold, threshold)
                cost, gradient = self.smooth(theta)
                if ridged or lassoed:
                    cost += penalty.value(theta)
                if not cost < 1e300:
                    return theta, np.array([*costs, math.inf]), False
                costs.append(cost)
                if trail is not None:
                    trail.append(theta)
                if steps is None and self.optimum is not None and arrived(self._remaining(theta)):
                    break
        reached = self.optimum is not None and arrived(self._remaining(theta))
        return theta, np.array(costs), reached


class _Curvatures(NamedTuple):
    lift: Floats
    gram: Floats
    weight: float

    def hessian(self) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            return self.weight * (self.lift.T @ self.gram @ self.lift)


def descend(
    landscape: Landscape, start: Floats, rate: float | None, steps: int | None
) -> tuple[Floats, Descent, bool]:
    """The scaled coefficients reached, the record of the run, and whether it converged."""
    rate = landscape.auto_rate if rate is None else rate
    theta, cost, reached = landscape.walk(start, rate, steps)
    first = landscape.cost(start * landscape.moves)
    if cost[-1] > first * (1 + 1e-12) + 1e-28:
        ending = f"{cost[-1]:.3g}" if math.isfinite(cost[-1]) else "overflow"
        raise DivergedError(
            f"Gradient descent diverged at rate {rate:g}: the cost rose from {first:.3g} to "
            f"{ending} in {len(cost):,} steps. The largest stable rate is "
            f"{short_number(landscape.max_rate)}, and the condition number is "
            f"{short_number(landscape.condition)}. Lower --rate, use --rate auto, or choose a "
            "--scale that evens the features out.",
            cost[np.isfinite(cost)],
        )
    more = 0 if reached else landscape.steps_from(theta, rate)
    needed = None if more is None else len(cost) + max(more, not reached)
    record = Descent(
        cost, rate, landscape.max_rate, landscape.condition, landscape.equation, needed
    )
    return theta, record, reached
