"""A Hessian's eigenvalues, which foretell how gradient descent will fare."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from scaleback.errors import ScalebackError
from scaleback.rows.devices import Floats
from scaleback.rows.double_double import EPSILON


class Spectrum(NamedTuple):
    """Over the coefficients that move, ascending, less any flat directions."""

    values: Floats
    vectors: Floats

    @classmethod
    def of(cls, hessian: Floats, lift: Floats, ridge: Floats, flat: int) -> "Spectrum":
        """Of `liftᵀ · hessian · lift + diag(ridge)`, which has `flat` zero eigenvalues."""
        with np.errstate(over="ignore", invalid="ignore"):
            whole = lift.T @ hessian @ lift + np.diag(ridge)
        if not np.isfinite(whole).all():
            raise ScalebackError("The columns are too large to descend on. Use --scale zscore.")
        values, vectors = np.linalg.eigh(whole)
        if len(values) > flat and values[flat] < 1e-12 * values[-1]:
            # Small eigenvalues are lost to rounding, and the singular values of a root are not.
            shares, axes = np.linalg.eigh(hessian)
            root = np.sqrt(np.maximum(shares, 0))[:, None] * (axes.T @ lift)
            _, singular, rows = np.linalg.svd(np.vstack([root, np.diag(ridge**0.5)]))
            values, vectors = singular[::-1] ** 2, rows[::-1].T
        return cls(np.maximum(values[flat:], 1e-300), vectors[:, flat:])

    @property
    def largest(self) -> float:
        return float(self.values.max(initial=EPSILON))

    @property
    def condition(self) -> float:
        values = self.values.tolist() or [1.0]
        return min(float(values[-1] / values[0]), 1e300)

    def steps_until(
        self, arrived: Callable[[Floats], bool], away: Floats, rate: float
    ) -> int | None:
        """How many steps shrink `away` enough, on a quadratic with this Hessian."""
        if rate * self.values.max(initial=0) >= 2:
            return None
        modes, shrink = away @ self.vectors, rate * self.values
        with np.errstate(divide="ignore"):
            decay = np.log1p(-np.minimum(shrink, 2 - shrink))
        flips = np.where(shrink > 1, -1.0, 1.0)

        def enough(steps: int) -> bool:
            left = np.exp(decay * float(steps)) * flips ** (steps % 2) if steps else 1.0
            return arrived(self.vectors @ (modes * left))

        low, high = -1, 1
        while not enough(high):
            low, high = high, 2 * high
            if high > 1 << 200:
                return None
        while high - low > 1 + (high >> 30):
            middle = (low + high) // 2
            low, high = (low, middle) if enough(middle) else (middle, high)
        return high
