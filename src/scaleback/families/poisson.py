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
        loss = y * xp.log1p(xp.where(miss < -1.0 + 2e-16, -1.0 + 2e-16, miss)) + gradient
        return RowTerms(loss, gradient, mean, xp.where(y > 0.0, -gradient * miss, mean))
