"""The curvature of a loss, and the step to the minimum of the quadratic model that it gives."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from scaleback.rows.devices import Floats, Indices
from scaleback.rows.summary import all_finite, plus_outer
from scaleback.solvers.affine import Affine
from scaleback.solvers.factor import inverse_root
from scaleback.solvers.lasso import minimize_quadratic
from scaleback.solvers.penalty import Penalty
from scaleback.solvers.standardized import Standardized


class Step(NamedTuple):
    change: Floats
    length: float
    """The largest change of a standardised coefficient; relative, for those above 1."""
    decrement: float
    """Twice the fall in the loss that it promises."""


@dataclass(eq=False, slots=True)
class Hessian:
    """Held in coordinates, `affine`, that give it an even diagonal. The intercept is first."""

    affine: Affine
    matrix: Floats
    floor: Floats
    """Changes of a coefficient are measured against this, if it is smaller."""
    rough: bool = False
    """Whether it has only the right shape, and its scale is still to be learnt."""

    @classmethod
    def of(cls, data: Standardized, weight: float, affine: Affine, gram: Floats) -> "Hessian":
        matrix, floor = np.zeros((data.width + 1, data.width + 1)), np.ones(data.width + 1)
        matrix[0, 0] = weight
        np.multiply(gram, weight, out=matrix[1:, 1:])
        np.minimum(affine.spread / data.x.size, 1, out=floor[1:])
        return cls(affine, matrix, floor)

    @classmethod
    def uniform(cls, data: Standardized, weight: float) -> "Hessian":
        """Were the loss's second derivative the same in every row."""
        return cls.of(data, weight, Affine(data.x.offset, data.x.size), data.gram)

    def step(self, theta: Floats, gradient: Floats, free: Indices, penalty: Penalty | None) -> Step:
        """To the minimum of the penalised quadratic model, moving only the `free` coefficients."""
        now, local = self.affine.rescale(theta), np.zeros(len(theta))
        matrix = self.matrix.take(free, 0).take(free, 1)
        gradient = self.affine.scale_gradient(gradient)[free]
        if penalty is not None:
            ridge, lasso = (np.append(0.0, w)[free] for w in penalty.weights(self.affine.spread))
            matrix.flat[:: len(free) + 1] += ridge
            gradient += ridge * now[free]
        if penalty is not None and penalty.lasso:
            best, _ = minimize_quadratic(matrix, matrix @ now[free] - gradient, lasso, now[free])
            local[free] = best - now[free]
        else:
            local[free] = -np.linalg.solve(matrix, gradient)
        if not all_finite(local):
            raise np.linalg.LinAlgError
        change = self.affine.unscale(local)
        if penalty is not None and penalty.lasso:  # a zero must be exact in original units too
            np.negative(theta[1:], out=change[1:], where=(local == -now)[1:])
        length = float((np.abs(local) / np.maximum(np.abs(now), self.floor)).max())
        return Step(change, length, abs(float(local @ self.matrix @ local)))

    def update(self, change: Floats, gradient_change: Floats) -> None:
        """Learn from a step, by BFGS."""
        step, seen = self.affine.rescale(change), self.affine.scale_gradient(gradient_change)
        expected = self.matrix @ step
        curvature, expected_curvature = float(seen @ step), float(expected @ step)
        if expected_curvature > 0 and curvature > 1e-6 * expected_curvature:
            plus_outer(expected, -1 / expected_curvature, self.matrix)
            if self.rough:
                self.matrix *= curvature / expected_curvature
            plus_outer(seen, 1 / curvature, self.matrix)

    def inverse_root(self, free: Indices) -> Floats:
        """R, for which R·Rᵀ is the inverse, with the features centred but in original units."""
        root = np.zeros((len(self.matrix), len(free)))
        root[free] = inverse_root(self.matrix.take(free, 0).take(free, 1))
        root[1:] /= self.affine.spread[:, None]
        return root

    def lift(self, scaling: Affine) -> Floats:
        """The matrix that turns coefficients under `scaling` into its own."""
        lift = np.diag(np.append(1.0, self.affine.spread / scaling.spread))
        lift[0, 1:] = (self.affine.center - scaling.center) / scaling.spread
        return lift
