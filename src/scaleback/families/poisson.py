"""Poisson regression, for counts."""

from dataclasses import dataclass
from typing import Any

from scaleback.families.log_link import LogLink
from scaleback.rows.backends.interface import RowTerms
from scaleback.rows.devices import Array


@dataclass(frozen=True)
class Poisson(LogLink):
    name = "poisson"
    robust_by_default = True
    glmnet_name = '"poisson"'

    @staticmethod
    def row_terms(xp: Any, eta: Array, y: Array, parameter: float) -> RowTerms:
        mean = xp.exp(eta)
        gradient = mean - y
        # y·log(y / mean) by way of the relative miss, so that huge counts keep their digits.
        miss = xp.where(y > 0.0, -gradient / mean, 0.0)
        is_far = eta < -600.0  # the mean may underflow, but its logarithm still counts
        excess = xp.where(is_far, y - 1.0, miss)
        log_ratio = xp.log1p(xp.where(excess < -1.0 + 2e-16, -1.0 + 2e-16, excess))
        loss = y * (log_ratio - xp.where(is_far, eta, 0.0)) + gradient
        return RowTerms(loss, gradient, mean, xp.where(y > 0.0, -gradient * miss, mean))
