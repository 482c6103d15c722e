"""The coordinates that exact solvers share, whichever scaling the user chose."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from scaleback.rows.backends.tiles import Shift
from scaleback.rows.devices import Floats
from scaleback.rows.source import Source
from scaleback.rows.summary import Summary
from scaleback.solvers.affine import Affine, is_constant
from scaleback.solvers.equation import Equation


class Penalty(NamedTuple):
    """`Σ ridge/2 · u² + lasso · |u|`, per slope u, added to the mean loss."""

    ridge: Floats
    lasso: Floats

    @classmethod
    def of(cls, ridge: float, lasso: float, weight: float, per: Floats, target: float) -> "Penalty":
        """The user's penalty for slopes u, of which the penalised ones are `u · per · target`.

        The loss is taken to be in units of `target` squared.
        """
        per = np.minimum(per, 1e308)
        strengths = ridge / weight * per * per, lasso / target * per
        return cls(*(np.minimum(each, 1e300) for each in strengths))  # enough to hold a slope at 0

    def value(self, slopes: Floats) -> float:
        return float(0.5 * (self.ridge * slopes) @ slopes + self.lasso @ np.abs(slopes))


@dataclass(eq=False, slots=True)
class Standardized:
    """Rows, and their summary with every column (`y` last) brought to a mean square of 1.

    With an intercept the columns are centred too, so `gram` holds their correlations.
    """

    source: Source
    summary: Summary
    intercept: bool
    precision: Floats
    constant: np.ndarray
    """Columns that do not vary."""
    idle: np.ndarray
    """Columns that can have no slope: constant beside an intercept, or all zeros."""
    anchor: Floats
    """A value that the column holds where it has a huge offset, else 0. Subtracting it is exact."""
    offset: Floats
    """The centre, less the anchor."""
    size: Floats
    gram: Floats
    products: dict[int, tuple[int, ...]] = field(default_factory=dict)
    """For each feature that is a product, the features that it multiplies."""

    @classmethod
    def of(
        cls, source: Source, summary: Summary, precision: Floats, intercept: bool
    ) -> "Standardized":
        constant = is_constant(summary, precision)
        cross, unit = summary.cross, summary.unit
        if intercept:
            idle = constant
            huge = np.abs(summary.origin) / 256 > summary.high - summary.low
            anchor = summary.origin * huge
            offset = (summary.origin - anchor) + summary.offset
        else:
            anchor = offset = np.zeros(len(unit))
            magnitude = summary.magnitude
            idle = magnitude == 0
            unit = power_of_two(magnitude)
            ratio = np.where(summary.high > summary.low, summary.unit, 0) / unit
            mean = summary.mean / unit
            cross = cross * ratio * ratio[:, None] + summary.weight * mean * mean[:, None]
        norm = np.sqrt(cross.diagonal())
        norm[idle] = np.inf
        gram = cross / norm
        gram /= norm[:, None]
        size = norm * (unit / np.sqrt(summary.weight))
        size[idle] = 1.0
        return cls(
            source, summary, intercept, precision, constant, idle, anchor, offset, size, gram
        )

    @property
    def width(self) -> int:
        return len(self.size) - 1

    @property
    def weight(self) -> float:
        return float(self.summary.weight)

    @property
    def shift(self) -> Shift:
        """Brings every cell, `y` too, within ±1 and rounds none."""
        reach = np.maximum(self.summary.high - self.anchor, self.anchor - self.summary.low)
        return Shift(self.anchor, 1 / power_of_two(reach))

    @property
    def affine(self) -> Affine:
        """These coordinates as a scaling of the features."""
        return Affine((self.anchor + self.offset)[:-1], self.size[:-1])

    def equation(self, slopes: Floats) -> Equation:
        """The line through the means that has these standard slopes."""
        around = Affine(self.offset[:-1], self.size[:-1], self.offset[-1], self.size[-1])
        line = around.unscale(0.0, slopes)
        level = float(line.intercept + self.anchor[-1])
        return Equation.through(level, line.coefficients, self.anchor[:-1])


def power_of_two(values: Floats) -> Floats:
    """The least one above each value; 1 for 0."""
    powers: Floats = np.ldexp(1.0, np.minimum(np.maximum(np.frexp(values)[1], -1000), 1023))
    return powers
