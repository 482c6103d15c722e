"""The curvature of a loss, and the step to the minimum of the quadratic model that it gives."""

from abc import ABC, abstractmethod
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


@dataclass(eq=False)
class Hessian(ABC):
    """Held in coordinates, `affine`, that give it an even diagonal. The intercept is first.

    Places such as `free` count along θ as if it were flat.
    """

    affine: Affine
    floor: Floats
    """Changes of a coefficient are measured against this, if it is smaller."""

    @abstractmethod
    def minimize(
        self, now: Floats, gradient: Floats, free: Indices, penalty: Penalty | None
    ) -> tuple[Floats, float]:
        """`step`'s change and decrement, in its own coordinates."""

    @abstractmethod
    def learn(self, step: Floats, gradient_change: Floats) -> None:
        """`update`, in its own coordinates."""

    def step(self, theta: Floats, gradient: Floats, free: Indices, penalty: Penalty | None) -> Step:
        """The step to the minimum of the penalised quadratic model, in the `free` coefficients."""
        now = self.affine.rescale(theta)
        local, decrement = self.minimize(now, self.affine.scale_gradient(gradient), free, penalty)
        if not all_finite(local):
            raise np.linalg.LinAlgError
        change = self.affine.unscale(local)
        if penalty is not None and penalty.lasso:  # a zero must be exact in original units too
            np.negative(theta[..., 1:], out=change[..., 1:], where=(local == -now)[..., 1:])
        length = float((np.abs(local) / np.maximum(np.abs(now), self.floor)).max())
        return Step(change, length, decrement)

    def update(self, change: Floats, gradient_change: Floats) -> None:
        """Learn from a step that was taken."""
        self.learn(self.affine.rescale(change), self.affine.scale_gradient(gradient_change))


@dataclass(eq=False)
class DenseHessian(Hessian):
    matrix: Floats
    rough: bool = False
    """Whether it has only the right shape, and its scale is still to be learnt."""

    @classmethod
    def of(cls, data: Standardized, weight: float, affine: Affine, gram: Floats) -> "DenseHessian":
        matrix, floor = np.zeros((data.width + 1, data.width + 1)), np.ones(data.width + 1)
        matrix[0, 0] = weight
        np.multiply(gram, weight, out=matrix[1:, 1:])
        np.minimum(affine.spread / data.x.size, 1, out=floor[1:])
        return cls(affine, floor, matrix)

    @classmethod
    def uniform(cls, data: Standardized, curvature: float | Floats) -> "DenseHessian":
        """Were the loss's second derivative, a number or a matrix, the same in every row."""
        affine = Affine(data.x.offset, data.x.size)
        if isinstance(curvature, float):
            return cls.of(data, curvature, affine, data.gram)
        one = cls.of(data, 1.0, affine, data.gram)
        return cls(affine, one.floor, np.kron(curvature, one.matrix).astype(np.float64))

    def minimize(
        self, now: Floats, gradient: Floats, free: Indices, penalty: Penalty | None
    ) -> tuple[Floats, float]:
        local, start, gradient = np.zeros(now.size), now.take(free), gradient.take(free)
        matrix = self.matrix.take(free, 0).take(free, 1)
        if penalty is not None:
            own, weights = free % len(self.floor), penalty.weights(self.affine.spread)
            ridge, lasso = (np.append(0.0, each)[own] for each in weights)
            matrix.flat[:: len(free) + 1] += ridge
            gradient += ridge * start
            if now.ndim > 1:  # the same change to every class is flat: damp that direction
                matrix += 1e-8 * ((own == own[:, None]) & (own > 0))
        if penalty is not None and penalty.lasso:
            local[free] = (
                minimize_quadratic(matrix, matrix @ start - gradient, lasso, start)[0] - start
            )
        else:
            local[free] = -np.linalg.solve(matrix, gradient)
        return local.reshape(now.shape), abs(float(local @ self.matrix @ local))

    def learn(self, step: Floats, gradient_change: Floats) -> None:
        """The BFGS update."""
        step, gradient_change = step.ravel(), gradient_change.ravel()
        expected = self.matrix @ step
        curvature, expected_curvature = float(gradient_change @ step), float(expected @ step)
        if expected_curvature > 0 and curvature > 1e-6 * expected_curvature:
            plus_outer(expected, -1 / expected_curvature, self.matrix)
            if self.rough:
                self.matrix *= curvature / expected_curvature
            plus_outer(gradient_change, 1 / curvature, self.matrix)

    def inverse_root(self, free: Indices, shape: tuple[int, ...]) -> Floats:
        """R, for which R·Rᵀ is the inverse, with the features centred but in original units."""
        root = np.zeros((len(self.matrix), len(free)))
        root[free] = inverse_root(self.matrix.take(free, 0).take(free, 1))
        root = root.reshape(*shape, len(free))
        root[..., 1:, :] /= self.affine.spread[:, None]
        return root

    def lift(self, scaling: Affine) -> Floats:
        """The matrix that turns coefficients under `scaling` into its own."""
        lift = np.diag(np.append(1.0, self.affine.spread / scaling.spread))
        lift[0, 1:] = (self.affine.center - scaling.center) / scaling.spread
        return (
            lift
            if len(lift) == len(self.matrix)
            else np.kron(np.eye(len(self.matrix) // len(lift)), lift).astype(np.float64)
        )
