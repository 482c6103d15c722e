"""Ridge and lasso penalties."""

from typing import NamedTuple

import numpy as np

from scaleback.rows.devices import Floats
from scaleback.rows.double_double import EPSILON

COST_ROUNDING = 256 * EPSILON
"""A step that raises the cost by less than this share has not been shown to raise it."""


class Penalty(NamedTuple):
    """`ridge/2 · ‖β‖₂² + lasso · ‖β‖₁`, added to the mean loss, where β is `slopes · scale`."""

    ridge: float
    lasso: float
    scale: Floats

    def value(self, slopes: Floats) -> float:
        beta = slopes * self.scale
        ridge = self.ridge and 0.5 * float(np.vdot(self.ridge * beta, beta))
        return ridge + (self.lasso and self.lasso * float(np.abs(beta).sum()))

    def is_no_worse(self, theta: Floats, loss: float, than: Floats, its_loss: float) -> bool:
        """Whether the loss and penalty at θ are, but for rounding, at most those at `than`."""
        before = its_loss + self.value(than[..., 1:])
        return loss + self.value(theta[..., 1:]) <= before * (1 + COST_ROUNDING)

    def weights(self, spread: Floats, target: float = 1.0) -> tuple[Floats, Floats]:
        """Each slope's own ridge and lasso, with the features and target divided by these."""
        ratio = np.minimum(self.scale / spread, 1e308)
        ridge, lasso = self.ridge * ratio * ratio, self.lasso / target * ratio
        return np.minimum(ridge, 1e300), np.minimum(lasso, 1e300)  # enough to hold a slope at 0
