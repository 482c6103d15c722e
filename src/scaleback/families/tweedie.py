"""Tweedie regression, for amounts that are often 0. Its power lies between 1 and 2."""

from dataclasses import dataclass
from typing import Any

from scaleback.families.log_link import LogLink
from scaleback.rows.backends.interface import RowLoss, RowTerms
from scaleback.rows.devices import Array


@dataclass(frozen=True)
class Tweedie(LogLink):
    power: float = 1.5

    name = "tweedie"
    has_dispersion = True

    @staticmethod
    def row_terms(xp: Any, eta: Array, y: Array, parameter: float) -> RowTerms:
        below, above = parameter - 1.0, 2.0 - parameter
        expected, is_positive = xp.exp(above * eta), y > 0.0
        observed = xp.where(is_positive, y * xp.exp(-below * eta), 0.0)
        saturated = xp.where(
            is_positive, xp.exp(above * xp.log(xp.where(is_positive, y, 1.0))), 0.0
        )
        loss = (observed - saturated) * (1.0 / below) + (expected - saturated) * (1.0 / above)
        gradient = expected - observed
        error = xp.where(is_positive, gradient * gradient / expected, expected)
        return RowTerms(loss, gradient, above * expected + below * observed, error)

    @property
    def title(self) -> str:
        return f"Tweedie (power {self.power:g})"

    @property
    def glmnet_family(self) -> str:
        return f"statmod::tweedie(var.power={self.power:g}, link.power=0)"

    @property
    def row_loss(self) -> RowLoss:
        return RowLoss(Tweedie.row_terms, self.power)

    @property
    def information(self) -> RowLoss:
        return RowLoss(_expected_terms, self.power)


def _expected_terms(xp: Any, eta: Array, y: Array, parameter: float) -> RowTerms:
    terms = Tweedie.row_terms(xp, eta, y, parameter)
    return terms._replace(hessian_weight=xp.exp((2.0 - parameter) * eta))
