"""A Hessian for many classes and features together, which is never written out."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from scaleback.rows.devices import Floats, Indices
from scaleback.solvers.affine import Affine
from scaleback.solvers.bfgs import bfgs_direction
from scaleback.solvers.hessian import Hessian, Step
from scaleback.solvers.penalty import Penalty
from scaleback.solvers.standardized import Standardized

_MEMORY = 40
_END = 1e-7


@dataclass(eq=False)
class KroneckerHessian(Hessian):
    """Limited-memory BFGS for a ridge, starting from the classes' covariance ⊗ the Gram matrix."""

    classes: Floats
    class_axes: Floats
    features: Floats
    feature_axes: Floats
    """Eigenvalues and vectors. The features' also make the ridge the identity."""
    ridge: Floats
    """The one that those were worked out for. A path's others are multiples of it."""
    history: list[tuple[Floats, Floats]] = field(default_factory=list)
    scale: float = 1.0
    """The curvature along the latest step, as a multiple of the initial Hessian's."""

    @classmethod
    def of(cls, data: Standardized, shares: Floats, penalty: Penalty) -> "KroneckerHessian":
        ridge = np.maximum(penalty.weights(data.x.size)[0], 1e-300)
        root = np.sqrt(np.maximum(ridge, 1e-14))
        features, axes = np.linalg.eigh(data.gram / root / root[:, None])
        classes, class_axes = np.linalg.eigh(np.diag(shares) - np.outer(shares, shares))
        classes[0] = 0.0  # the same change to every class
        spectra = classes, class_axes, np.maximum(features, 0), axes / root[:, None]
        affine, floor = Affine(data.x.offset, data.x.size), np.ones(data.width + 1)
        return cls(affine, floor, *spectra, np.append(0.0, ridge))

    def step(self, theta: Floats, gradient: Floats, free: Indices, penalty: Penalty | None) -> Step:
        """Near the optimum, its length is a high estimate of the distance left, from earlier steps.

        No true Hessian follows to check this one, whose steps can fall far short of the optimum.
        """
        step = super().step(theta, gradient, free, penalty)
        if step.length >= _END or len(self.history) < 4:
            return step
        sizes = [float(np.linalg.norm(change)) for change, _ in self.history]
        half = len(sizes) // 2
        rate = min((sum(sizes[-half:]) / sum(sizes[-2 * half : -half])) ** (1 / half), 0.98)
        return step._replace(length=min(10 * step.length / (1 - rate) ** 2, _END))

    def minimize(
        self, now: Floats, gradient: Floats, free: Indices, penalty: Penalty | None
    ) -> tuple[Floats, float]:
        """Everything is free but the intercepts, where the fit has none."""
        assert penalty is not None
        ridge = np.append(0.0, penalty.weights(self.affine.spread)[0])
        gradient = gradient + ridge * now
        pairs = [
            (change, gradient_change + ridge * change) for change, gradient_change in self.history
        ]
        step = bfgs_direction(gradient, pairs, partial(self._solve_initial, ridge, free))
        return step, abs(float(np.vdot(step, gradient)))

    def _solve_initial(self, ridge: Floats, free: Indices, step: Floats) -> Floats:
        rotated, scaled = self.class_axes.T @ step, self.scale * self.classes[:, None]
        times = ridge.max() / self.ridge.max()
        along = rotated[:, 1:] @ self.feature_axes / (scaled * self.features + times)
        rotated[:, 1:] = along @ self.feature_axes.T
        rotated[1:, :1] /= scaled[1:]
        rotated[0] = 0.0  # the optimum is symmetric, as the start is
        rotated[:, 0] *= bool((free % len(self.ridge) == 0).any())
        return self.class_axes @ rotated

    def learn(self, step: Floats, gradient_change: Floats) -> None:
        rotated = self.class_axes.T @ step
        along = (rotated[:, 1:] * self.ridge[1:].clip(1e-14)) @ self.feature_axes
        expected = float(self.classes @ ((along * along) @ self.features + rotated[:, 0] ** 2))
        if (curvature := float(np.vdot(step, gradient_change))) > 0 < expected:
            self.scale = curvature / expected
            self.history = [*self.history[1 - _MEMORY :], (step, gradient_change)]
