"""A Hessian for many classes and features together, which is never written out."""

from dataclasses import dataclass, field

import numpy as np

from scaleback.rows.devices import Floats, Indices
from scaleback.solvers.affine import Affine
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
    """How curved the latest step found the loss, against where this starts from."""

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
        """Near the end, its length is a generous guess at the distance left, by the steps so far.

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
        pairs = [(change, seen + ridge * change) for change, seen in self.history]
        history = [(change, seen, np.vdot(change, seen)) for change, seen in pairs]
        step, amounts = -gradient, []
        for change, seen, curvature in reversed(history):
            amounts.append(np.vdot(change, step) / curvature)
            step -= amounts[-1] * seen
        turned, scaled = self.class_axes.T @ step, self.scale * self.classes[:, None]
        times = ridge.max() / self.ridge.max()
        along = turned[:, 1:] @ self.feature_axes / (scaled * self.features + times)
        turned[:, 1:] = along @ self.feature_axes.T
        turned[1:, :1] /= scaled[1:]
        turned[0] = 0.0  # the optimum is symmetric, as the start is
        turned[:, 0] *= bool((free % len(self.ridge) == 0).any())
        step = self.class_axes @ turned
        for (change, seen, curvature), amount in zip(history, reversed(amounts), strict=True):
            step += (amount - np.vdot(seen, step) / curvature) * change
        return step, abs(float(np.vdot(step, gradient)))

    def learn(self, step: Floats, seen: Floats) -> None:
        turned = self.class_axes.T @ step
        along = (turned[:, 1:] * self.ridge[1:].clip(1e-14)) @ self.feature_axes
        expected = float(self.classes @ ((along * along) @ self.features + turned[:, 0] ** 2))
        if (curvature := float(np.vdot(step, seen))) > 0 < expected:
            self.scale = curvature / expected
            self.history = [*self.history[1 - _MEMORY :], (step, seen)]
