"""The coordinates that exact solvers share, whichever scaling the user chose."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from scaleback.rows.backends.tiles import Shift
from scaleback.rows.devices import Floats, Indices, indices_of
from scaleback.rows.source import Source
from scaleback.rows.summary import Summary, summarize
from scaleback.solvers.affine import Affine
from scaleback.solvers.equation import Equation, anchor_for


class Scales(NamedTuple):
    """Where columns lie and how far they spread: arrays for features, numbers for a target."""

    anchor: Any
    """A value that the column holds where it has a huge offset, else 0. Subtracting it is exact."""
    offset: Any
    """The centre less the anchor. Without an intercept both are 0."""
    size: Any
    """The root mean square about the centre."""
    inert: Any
    """Whether it can have no slope: it is constant beside an intercept, or all zeros."""
    precision: Any
    low: Any
    high: Any

    @property
    def center(self) -> Any:
        return self.anchor + self.offset

    @property
    def power_of_two(self) -> Any:
        """Dividing by it brings every anchored cell within ±1, and rounds none."""
        return _power_of_two(np.maximum(self.high - self.anchor, self.anchor - self.low))


def standardize(summary: Summary, precision: Floats, intercept: bool) -> tuple[Scales, Floats]:
    """The scales, and the mean cross-products of the columns once each has a mean square of 1.

    With an intercept the columns are centred too, so those are their correlations.
    """
    cross, unit = summary.cross, summary.unit
    if intercept:
        inert = summary.is_constant(precision)
        anchor = anchor_for(summary.origin, summary.high - summary.low)
        offset = (summary.origin - anchor) + summary.offset
    else:
        anchor = offset = np.zeros(len(unit))
        inert, unit = summary.magnitude == 0, _power_of_two(summary.magnitude)
        ratio = np.where(summary.high > summary.low, summary.unit, 0) / unit
        mean = summary.mean / unit
        cross = cross * ratio * ratio[:, None] + summary.weight * mean * mean[:, None]
    norm = np.sqrt(cross.diagonal())
    norm[inert] = np.inf
    gram = cross / norm
    gram /= norm[:, None]
    size = norm * (unit / np.sqrt(summary.weight))
    size[inert] = 1.0
    return Scales(anchor, offset, size, inert, precision, summary.low, summary.high), gram


@dataclass(eq=False, slots=True)
class Standardized:
    """Rows of features and a target, with their summary in standardised form."""

    source: Source
    summary: Summary
    intercept: bool
    x: Scales
    y: Scales
    gram: Floats
    """Of the features."""
    with_target: Floats
    """Each feature's entry against the target."""
    precision: Floats
    """The relative rounding of each column, `y` last."""
    products: dict[int, tuple[int, ...]] = field(default_factory=dict)
    """For each feature that is a product, the features that it multiplies."""
    has_offset: bool = False
    anchored: bool = False
    """Whether the source's rows have had the anchor taken off already."""

    @classmethod
    def of(
        cls, source: Source, summary: Summary, precision: Floats, intercept: bool
    ) -> "Standardized":
        scales, gram = standardize(summary, precision, intercept)
        x, y = Scales(*[each[:-1] for each in scales]), Scales(*[each[-1] for each in scales])
        return cls(source, summary, intercept, x, y, gram[:-1, :-1], gram[:-1, -1], precision)

    def of_rows(self, source: Source) -> "Standardized | None":
        """The same for other rows of these columns, if there are any."""
        summary = source.try_fold(summarize, Summary.merge)
        if summary is None:
            return None
        other = Standardized.of(source, summary, self.precision, self.intercept)
        other.products, other.has_offset = self.products, self.has_offset
        return other

    @property
    def width(self) -> int:
        return len(self.gram)

    @property
    def weight(self) -> float:
        return float(self.summary.weight)

    @property
    def varying(self) -> Indices:
        """The features that can have a slope."""
        return indices_of(~self.x.inert)

    @property
    def shift(self) -> Shift:
        """Brings every cell, `y` too, within ±1 and rounds none."""
        origin = np.append(self.x.anchor, self.y.anchor) * (not self.anchored)
        return Shift(origin, 1 / np.append(self.x.power_of_two, self.y.power_of_two))

    def equation(self, slopes: Floats) -> Equation:
        """The line through the means that has these standardised slopes."""
        around = Affine(self.x.offset, self.x.size, self.y.offset, self.y.size)
        theta = around.unscale(np.concatenate([[0.0], slopes]))
        return Equation.through(float(theta[0] + self.y.anchor), theta[1:], self.x.anchor)


def _power_of_two(values: Floats) -> Floats:
    """The least one above each value; 1 for 0."""
    powers: Floats = np.ldexp(1.0, np.minimum(np.maximum(np.frexp(values)[1], -1000), 1023))
    return powers
