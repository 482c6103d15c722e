"""Scaling is the map `(x − center) / spread`. This is what it does to coefficients."""

from typing import NamedTuple

from scaleback.rows.devices import Floats
from scaleback.solvers.equation import Equation, with_intercept


class Affine(NamedTuple):
    """A vector of coefficients has the intercept first; θ′ is one on the scaled columns."""

    center: Floats
    spread: Floats
    target_center: float = 0.0
    target_spread: float = 1.0

    def unscale(self, scaled: Floats) -> Floats:
        """Scale θ′ back: θⱼ = θ′ⱼ·s_y/sⱼ, and θ₀ = θ′₀·s_y + c_y − Σ θⱼ·cⱼ."""
        slopes = scaled[..., 1:] / self.spread * self.target_spread
        at_center = scaled[..., 0] * self.target_spread + self.target_center
        return with_intercept(at_center - slopes @ self.center, slopes)

    def rescale(self, theta: Floats) -> Floats:
        """The inverse of `unscale`."""
        at_center = (theta[..., 0] - self.target_center) + theta[..., 1:].dot(self.center)
        return with_intercept(at_center, theta[..., 1:] * self.spread) / self.target_spread

    def scale_gradient(self, gradient: Floats) -> Floats:
        """A gradient in θ as one in θ′, where the target is not scaled."""
        centred = gradient[..., 1:] - self.center * gradient[..., :1]
        return with_intercept(gradient[..., 0], centred / self.spread)

    def about(self, anchor: Floats) -> "Affine":
        """The same scaling, of columns that are measured from `anchor`."""
        return Affine(self.center - anchor, *self[1:])

    def equation(self, scaled: Floats, anchor: Floats) -> Equation:
        return Equation.of(self.about(anchor).unscale(scaled), anchor)

    def coefficients_of(self, equation: Equation) -> Floats:
        """The inverse of `equation`."""
        return self.about(equation.anchor).rescale(equation.theta)
