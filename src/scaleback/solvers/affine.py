"""Scaling is the map `(x − center) / spread`. This is what it does to coefficients."""

from typing import NamedTuple

import numpy as np

from scaleback.rows.devices import Floats
from scaleback.solvers.equation import Equation


class Affine(NamedTuple):
    """A vector of coefficients has the intercept first; θ′ is one on the scaled columns."""

    center: Floats
    spread: Floats
    target_center: float = 0.0
    target_spread: float = 1.0

    def unscale(self, scaled: Floats) -> Floats:
        """Scale θ′ back: θⱼ = θ′ⱼ·s_y/sⱼ, and θ₀ = θ′₀·s_y + c_y − Σ θⱼ·cⱼ."""
        theta = np.empty(scaled.shape)
        theta[1:] = slopes = scaled[1:] / self.spread * self.target_spread
        theta[0] = (scaled[0] * self.target_spread + self.target_center) - self.center @ slopes
        return theta

    def rescale(self, theta: Floats) -> Floats:
        """The inverse of `unscale`."""
        scaled = np.empty(theta.shape)
        scaled[0] = (theta[0] - self.target_center) + self.center @ theta[1:]
        scaled[1:] = theta[1:] * self.spread
        scaled /= self.target_spread
        return scaled

    def scale_gradient(self, gradient: Floats) -> Floats:
        """A gradient in θ as one in θ′, where the target is not scaled."""
        scaled = gradient.copy()
        scaled[1:] = (gradient[1:] - self.center * gradient[0]) / self.spread
        return scaled

    def about(self, anchor: Floats) -> "Affine":
        """The same scaling, of columns that are measured from `anchor`."""
        return Affine(self.center - anchor, *self[1:])

    def equation(self, scaled: Floats, anchor: Floats) -> Equation:
        return Equation.of(self.about(anchor).unscale(scaled), anchor)

    def coefficients_of(self, equation: Equation) -> Floats:
        """The inverse of `equation`."""
        return self.about(equation.anchor).rescale(equation.theta)
