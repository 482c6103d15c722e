"""What Poisson, Gamma and Tweedie share: the log link, and a variance of the mean to a power.

Their loss is half the unit deviance.
"""

import math
import sys
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from scaleback.expression import Call, Expression
from scaleback.families.family import Family
from scaleback.rows.devices import Array, as_float64, namespace


@dataclass(frozen=True)
class LogLink(Family):
    power: float = 1.0

    takes_zero: ClassVar[bool] = True
    cost_name = cost_unit = "half the mean deviance"
    link_name = "log({})"
    inverse_link_text = ("exp(", ")")
    ratio_name = "factor"
    largest_eta = math.log(sys.float_info.max)

    def link(self, mean: float) -> float:
        return math.log(mean)

    def mean(self, eta: Array) -> Array:
        with np.errstate(over="ignore"):
            return namespace(eta).exp(eta)

    def expressions(self, *etas: Expression) -> dict[str | None, Expression]:
        return {None: Call("exp", *etas)}

    def measures(self, loss: float, error: float) -> dict[str, float]:
        return {"deviance": 2 * max(loss, 0.0)}

    def sklearn_call(self, ridge: float, lasso: float, weight: float) -> str:
        return f'TweedieRegressor(power={self.power:g}, link="log", alpha={ridge / weight:.9g}'

    def recession(self, y: Array) -> Array | None:
        return -as_float64(y == 0) if self.takes_zero else None
