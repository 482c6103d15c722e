"""A linear equation in original units."""

import math
from typing import NamedTuple

import numpy as np

from scaleback.rows.backends import backend_for
from scaleback.rows.backends.tiles import Shift
from scaleback.rows.block import Block
from scaleback.rows.devices import Array, Floats
from scaleback.rows.summary import all_finite


class Equation(NamedTuple):
    """`at_anchor + Σ coefficient · (x − anchor)`.

    The anchor is 0 unless a column has a huge offset. There `intercept + Σ coefficient · x`
    would cancel, and this form keeps every digit.
    """

    at_anchor: float
    coefficients: Floats
    anchor: Floats
    intercept: float

    @classmethod
    def through(cls, value: float, coefficients: Floats, anchor: Floats) -> "Equation":
        """The equation that has this value at the point `anchor`."""
        return cls(value, coefficients, anchor, value - float(anchor @ coefficients))

    @classmethod
    def of(cls, theta: Floats, anchor: Floats) -> "Equation":
        return cls.through(float(theta[0]), theta[1:], anchor)

    @property
    def theta(self) -> Floats:
        """What the solvers move: the value at the anchor, then the slopes."""
        return np.concatenate([[self.at_anchor], self.coefficients])

    @property
    def estimates(self) -> Floats:
        """What users read: the intercept, then the slopes."""
        return np.concatenate([[self.intercept], self.coefficients])

    def at(self, point: Floats) -> float:
        return self.at_anchor + float((point - self.anchor) @ self.coefficients)

    def anchored(self, anchor: Floats) -> "Equation":
        return self._replace(at_anchor=self.at(anchor), anchor=anchor)

    def evaluate(self, features: Block) -> Array:
        margins = backend_for(features).margins
        return margins(features, Shift(self.anchor), self.coefficients, self.at_anchor)

    def is_finite(self) -> bool:
        finite = math.isfinite(self.at_anchor) and math.isfinite(self.intercept)
        return finite and all_finite(self.coefficients)


def anchor_for(typical: Floats, reach: Floats) -> Floats:
    """A column's typical value where that is a huge offset beside its reach, else 0."""
    anchor: Floats = typical * (np.abs(typical) / 256 > reach)
    return anchor
