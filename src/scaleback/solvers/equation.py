"""A linear equation in original units."""

import math
from typing import NamedTuple

from scaleback.rows.backends import backend_for
from scaleback.rows.backends.tiles import Shift
from scaleback.rows.block import Block
from scaleback.rows.devices import Array, Floats
from scaleback.rows.summary import all_finite


class Equation(NamedTuple):
    """`level + Σ coefficient · (x − anchor)`.

    The anchor is 0 unless a column has a huge offset. There `intercept + Σ coefficient · x`
    would cancel, and this form keeps every digit.
    """

    level: float
    coefficients: Floats
    anchor: Floats
    intercept: float

    @classmethod
    def through(cls, level: float, coefficients: Floats, anchor: Floats) -> "Equation":
        """The equation that has the value `level` at the point `anchor`."""
        return cls(level, coefficients, anchor, level - float(anchor @ coefficients))

    def at(self, point: Floats) -> float:
        return self.level + float((point - self.anchor) @ self.coefficients)

    def anchored(self, anchor: Floats) -> "Equation":
        return self._replace(level=self.at(anchor), anchor=anchor)

    def evaluate(self, features: Block) -> Array:
        margins = backend_for(features).margins
        return margins(features, Shift(self.anchor), self.coefficients, self.level)

    def is_finite(self) -> bool:
        finite = math.isfinite(self.level) and math.isfinite(self.intercept)
        return finite and all_finite(self.coefficients)
