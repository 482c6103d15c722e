"""A linear fit of the target's logarithm, scaled back by the plain inverse."""

import math
import sys
from dataclasses import dataclass

import numpy as np

from scaleback.expression import Call, Expression
from scaleback.families.linear import Linear
from scaleback.rows.devices import Array, namespace


@dataclass(frozen=True)
class LogLinear(Linear):
    """In its blocks `y` is the logarithm. It predicts the typical value, not the mean."""

    transform = "log"
    largest_eta = math.log(sys.float_info.max)
    link_name = "log({})"
    cost_name = "half the mean squared error of the logarithm"
    cost_unit = "log({})²"
    inverse_link_text = ("exp(", ")")
    ratio_name = "factor"

    def mean(self, eta: Array) -> Array:
        with np.errstate(over="ignore"):
            return namespace(eta).exp(eta)

    def expressions(self, *etas: Expression) -> dict[str | None, Expression]:
        return {None: Call("exp", *etas)}


@dataclass(frozen=True)
class Log1pLinear(LogLinear):
    transform = "log1p"
    log_argument = "1 + {}"
    link_name = "log1p({})"
    cost_unit = "log1p({})²"
    inverse_link_text = ("exp(", ") - 1")

    def mean(self, eta: Array) -> Array:
        with np.errstate(over="ignore"):
            return namespace(eta).expm1(eta)

    def expressions(self, *etas: Expression) -> dict[str | None, Expression]:
        return {None: Call("expm1", *etas)}


BY_TRANSFORM: dict[str, type[Linear]] = {"log": LogLinear, "log1p": Log1pLinear}
