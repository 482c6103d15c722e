"""Ridge and lasso penalties."""

from typing import NamedTuple

import numpy as np

from scaleback.rows.devices import Floats


class Penalty(NamedTuple):
    """`ridge/2 · ‖β‖₂² + lasso · ‖β‖₁`, added to the mean loss, where β is `slopes · scale`."""

    ridge: float
    lasso: float
    scale: Floats

    def value(self, slopes: Floats) -> float:
        beta = slopes * self.scale
        ridge = self.ridge and 0.5 * float(np.vdot(self.ridge * beta, beta))
        return ridge + (self.lasso and self.lasso * float(np.abs(beta).sum()))

    def weights(self, spread: Floats, target: float = 1.0) -> tuple[Floats, Floats]:
        """Each slope's own ridge and lasso, with the features and target divided by these."""
        ratio = np.minimum(self.scale / spread, 1e308)
        ridge, lasso = self.ridge * ratio * ratio, self.lasso / target * ratio
        return np.minimum(ridge, 1e300), np.minimum(lasso, 1e300)  # enough to hold a slope at 0
