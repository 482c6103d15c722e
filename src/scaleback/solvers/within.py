"""What absorbed effects leave of the features and the target, as a least-squares problem.

Its slopes are those of the fit with an indicator for every level (Frisch, Waugh and Lovell).
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from scaleback.rows.devices import Floats
from scaleback.rows.double_double import EPSILON
from scaleback.rows.level_sums import less_effects, sum_by_level
from scaleback.rows.source import Source
from scaleback.rows.summary import Summary, summarize
from scaleback.solvers.effects import Effects
from scaleback.solvers.equation import Equation
from scaleback.solvers.standardized import Standardized

_TOLERANCE, _REFINED = 1e-11, 1e-14
_UNSOLVED = 1e-9
"""The share of a column that may be left in it by effects that were found in steps."""
_LEFT_OF_FEATURES, _LEFT_OF_TARGET = 2e-3, 1e-4
"""With less left of their variance, a difference of cross-products holds under about 12 digits."""


class Within(NamedTuple):
    data: Standardized
    """The rows less their effects, which are taken off on each pass."""
    whole: Standardized
    effects: list[Floats]
    """For each absorbed column, a row for each feature and for `y`. Their weighted mean is 0."""
    levels: Effects

    @classmethod
    def of(cls, whole: Standardized, sizes: Sequence[int]) -> "Within":
        """The blocks' last groups number the levels of columns of these sizes, largest first."""
        summary = whole.summary
        found = sum_by_level(whole.source, sizes, summary.origin, pairs=True)
        weights = [table[-1].copy() for table in found.sums]
        levels = Effects(weights, found.all_pairs(), whole.source.compiles)
        effects, explained = _regress(levels, found.sums, summary, _TOLERANCE)
        del found
        rows, cross = _remainders(whole, effects), summary.cross - explained
        constant = np.append(whole.x.inert, whole.y.inert)
        if _keeps_its_digits(cross, summary.squares, constant):
            # No later step reads the rows' extremes from so sound a summary, so they are rough.
            reach, zeros = (summary.high - summary.low) * ~constant, np.zeros(len(cross))
            left = Summary(*summary[:2], zeros, zeros, cross, summary.unit, -reach, reach)
            return cls(Standardized.of(rows, left, whole.precision, True), whole, effects, levels)
        # Subtracted row by row, what is left keeps its digits. So do its own effects.
        left = rows.fold(summarize, Summary.merge)
        sums = sum_by_level(rows, sizes, left.origin, pairs=False).sums
        more, _ = _regress(levels, sums, left, _REFINED)
        more[0] += left.mean[:, None]
        effects = [first + second for first, second in zip(effects, more, strict=True)]
        rows = _remainders(whole, effects)
        left = rows.fold(summarize, Summary.merge)
        precision = _precision(whole, left) + (0.0 if levels.is_direct else _UNSOLVED)
        return cls(Standardized.of(rows, left, precision, True), whole, effects, levels)

    def line(self, slopes: Floats) -> tuple[Equation, list[Floats]]:
        """The equation that goes with these slopes, and what each level adds to it."""
        x, y = self.whole.x, self.whole.y
        equation = Equation.through(y.anchor + (y.offset - x.offset @ slopes), slopes, x.anchor)
        return equation, [np.append(-slopes, 1.0) @ table for table in self.effects]


def _regress(
    levels: Effects, tables: list[Floats], summary: Summary, tolerance: float
) -> tuple[list[Floats], Floats]:
    """The effects of the centred columns. It uses the tables up."""
    for table in tables:
        for sums, offset in zip(table, summary.offset, strict=False):
            sums -= offset * table[-1]
    if (summary.unit == 1).all():
        return levels.solve([table[:-1] for table in tables], summary.squares, tolerance)
    unit = summary.unit[:, None]
    effects, explained = levels.solve(
        [table[:-1] / unit for table in tables], summary.squares, tolerance
    )
    return [table * unit for table in effects], explained


def _remainders(whole: Standardized, effects: list[Floats]) -> Source:
    change = partial(less_effects, whole.summary.origin, whole.summary.offset, effects)
    return whole.source.map(change, rows=max(4096, (1 << 20) // (whole.width + 1)))


def _keeps_its_digits(cross: Floats, squares: Floats, constant: np.ndarray) -> bool:
    """Whether enough is left of every combination of the columns that vary."""
    if constant[-1] or not squares[~constant].all():
        return False
    shares = np.append(np.full(len(cross) - 1, _LEFT_OF_FEATURES), _LEFT_OF_TARGET)[~constant]
    lengths = np.sqrt(squares[~constant])
    left = cross[np.ix_(~constant, ~constant)] / lengths / lengths[:, None]
    return bool(np.linalg.eigvalsh(left - np.diag(shares))[0] > 0)


def _precision(whole: Standardized, left: Summary) -> Floats:
    """The rounding of the cells and of their effects, as a share of what is left of each column."""
    deviation = whole.summary.deviation()
    rounding = whole.precision * np.hypot(whole.summary.mean, deviation) + 16 * EPSILON * deviation
    is_left = ~np.append(whole.x.inert, whole.y.inert) & (left.deviation() > 4 * rounding)
    return np.divide(rounding, left.deviation(), out=np.ones(len(rounding)), where=is_left)
