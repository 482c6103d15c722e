"""Recognise a row of totals by its arithmetic."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import polars as pl

from scaleback.core.block import Floats, Indices
from scaleback.data.formats.headers import spread
from scaleback.data.formats.layout import Layout
from scaleback.data.values import spelling as sp
from scaleback.data.values.cells import NO_GAPS, Mask
from scaleback.data.values.columns import polars_cells

_ENOUGH_ROWS = 5
"""Fewer small numbers, such as 1, 2, 3, add up by chance."""


def numbers_of(frame: pl.DataFrame, layout: Layout) -> Floats:
    """The number columns whatever their units, which is good enough to recognise a total."""
    numbers = np.full((frame.height, len(layout.numeric)), np.nan, order="F")
    for column, position in zip(numbers.T, layout.numeric, strict=True):
        cells, trust = polars_cells(frame.to_series(position), NO_GAPS), layout.trust[position]
        if cells.has_text:
            by_text = cells.parsed.values[(trust and trust.mark) or sp.POINT]
            column[:] = np.append(by_text, np.nan).take(cells.codes)
        elif cells.numbers is not None:
            column[:] = cells.numbers
    return numbers


class Totals:
    def __init__(self, frame: pl.DataFrame, layout: Layout, keep: Mask) -> None:
        """`keep` marks the rows still taken for data, and changes as the caller drops others."""
        self.frame, self.layout, self.keep = frame, layout, keep

    @cached_property
    def numbers(self) -> Floats:
        return numbers_of(self.frame, self.layout)

    def _kept(self, start: int, stop: int) -> Floats:
        return self.numbers[start:stop][self.keep[start:stop]]

    def _apart_from(self, rows: Indices) -> Floats:
        return np.delete(self.numbers, rows, axis=0)[np.delete(self.keep, rows)]

    def dwarfs_the_rest(self, row: int) -> bool:
        largest = _largest(self._apart_from(np.array([row])))
        return _share(np.abs(self.numbers[row]) > 1.5 * largest, self.numbers[row]) > 0.5

    def add_up_groups(self, rows: Indices) -> bool:
        """Whether these rows add up the rows on one side of each, or the whole table."""
        edges, whole = [-1, *rows, len(self.keep)], np.nansum(self._apart_from(rows), axis=0)

        def adds_up(at: int) -> bool:
            before, row, after = edges[at : at + 3]
            sides = self._kept(before + 1, row), self._kept(row + 1, after)
            sums = [whole, *(np.nansum(side, axis=0) for side in sides if len(side) > 1)]
            return any(_mostly_match(self.numbers[row], total) for total in sums)

        # Not quite all need do so, since a group may have begun in the chunk before.
        tried = spread(range(len(rows)), 40)
        return sum(map(adds_up, tried)) >= 0.75 * len(tried)

    def ends_with_total(
        self, rows: range, has_label: bool, has_gap: bool, sums_above: Callable[[], Floats] | None
    ) -> bool:
        """Whether the last of `rows` adds up or averages the others, and any earlier chunks."""
        numbers, above = self.numbers[rows[-1]], self._kept(rows.start, rows[-1])
        if len(above) < (2 if has_label else 3 if has_gap else _ENOUGH_ROWS):
            return False
        sums, largest = np.nansum(above, axis=0), _largest(above)
        towers = np.abs(numbers) > 3 * largest
        if has_label and _share(towers, numbers) > 0.5:
            return True
        if sums_above and towers.any():  # only then is it worth reading the rest again
            sums = sums + sums_above()
        matches = _matches(numbers, sums)
        share = _share(matches, numbers)
        if share >= 0.5 and (np.abs(numbers) > largest).any():
            return int(matches.sum()) > 1 or ((has_label or has_gap) and share == 1)
        # A designed experiment may well end on its means, so those need more of a sign.
        is_after_sums = len(above) > _ENOUGH_ROWS and _mostly_match(above[-1], sums - above[-1])
        data = above[:-1] if is_after_sums else above
        if not (has_label or is_after_sums):
            return False
        return _mostly_match(numbers, np.nansum(data, 0) / (~np.isnan(data)).sum(0), 1e-2)


def _matches(row: Floats, totals: Floats, rounding: float = 1e-4) -> Mask:
    close = np.abs(row - totals) <= rounding * np.abs(row)
    return np.asarray(close & (row != 0) & np.isfinite(row))


def _mostly_match(row: Floats, totals: Floats, rounding: float = 1e-4) -> bool:
    return _share(_matches(row, totals, rounding), row) > 0.5


def _share(holds: Mask, row: Floats) -> float:
    """The share of a row's numbers for which something holds."""
    return int(holds.sum()) / max(1, int((~np.isnan(row)).sum()))


def _largest(rows: Floats) -> Floats:
    return np.asarray(np.fmax.reduce(np.abs(rows), axis=0, initial=np.nan))
