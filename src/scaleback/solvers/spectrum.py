"""A Hessian's eigenvalues, which foretell how gradient descent will fare."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from scaleback.errors import ScalebackError
from scaleback.rows.devices import Floats
from scaleback.rows.double_double import EPSILON


class Spectrum(NamedTuple):
    """Ascending eigenvalues and their vectors, over the coefficients that move. None is 0."""

    values: Floats
    vectors: Floats
    rest: float | None = None
    """The eigenvalue of every other direction, where those are too many to list and not flat."""

    @classmethod
    def of(cls, hessian: Floats, lift: Floats, ridge: Floats, flat: int) -> "Spectrum":
        """That of `liftᵀ · hessian · lift + diag(ridge)`, which has `flat` zero eigenvalues."""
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
        return min(float(self.values[-1]) / self.smallest, 1e300) if len(self.values) else 1.0

    @property
    def smallest(self) -> float:
        return float(self.values.min(initial=self.rest or np.inf))

    def without_flat(self, error: Floats) -> Floats:
        """The vector less its part along the flat directions."""
        is_whole = self.rest is not None or len(self.values) == len(error)
        return error if is_whole else self.vectors @ (error @ self.vectors)

    def steps_until(
        self, arrived: Callable[[Floats], bool], error: Floats, rate: float
    ) -> int | None:
        """How many steps shrink `error` enough, on a quadratic with this Hessian."""
        if rate * self.values.max(initial=0) >= 2:
            return None
        modes, shrink = error @ self.vectors, rate * np.append(self.values, self.rest or 0.0)
        others = (error - self.vectors @ modes) * (self.rest is not None)
        with np.errstate(divide="ignore"):
            decay = np.log1p(-np.minimum(shrink, 2 - shrink))
        flips = np.where(shrink > 1, -1.0, 1.0)

        def enough(steps: int) -> bool:
            left = np.exp(decay * float(steps)) * flips ** (steps % 2) if steps else flips**0
            return arrived(self.vectors @ (modes * left[:-1]) + others * left[-1])

        low, high = -1, 1
        while not enough(high):
            low, high = high, 2 * high
            if high > 1 << 200:
                return None
        while high - low > 1 + (high >> 30):
            middle = (low + high) // 2
            low, high = (low, middle) if enough(middle) else (middle, high)
        return high
