"""Judge rows by their distance from a robust fit."""

from functools import partial
from typing import NamedTuple

import numpy as np

from scaleback.fitting.screening.cells import FEWEST_ROWS, Cells
from scaleback.fitting.screening.tails import histogram, middle_and_scale
from scaleback.fitting.screening.trimmed import trimmed_fit
from scaleback.rows.backends.tiles import matrix
from scaleback.rows.block import Block, column_of
from scaleback.rows.devices import Array, Floats, as_float64, namespace, to_device_of
from scaleback.rows.gaps import without_numbered
from scaleback.rows.source import Source
from scaleback.rows.summary import Summary, summarize
from scaleback.solvers.equation import Equation
from scaleback.solvers.factor import factorize
from scaleback.solvers.standardized import Standardized
from scaleback.terms.features import Features

ROWS_PER_COEFFICIENT = 5
_FEWEST_PER_LEVEL = 5


class Line(NamedTuple):
    """A robust fit of a sample, and which rows it has seen enough of to judge."""

    features: Features
    equation: Equation
    sigma: float
    known_levels: dict[int, Array]
    cells: Cells

    @classmethod
    def of(
        cls, sample: Block, features: Features, cells: Cells, precision: Floats
    ) -> "Line | None":
        """None where no line can be trusted."""
        usable = ~cells.is_placeholder(cells.values_of(sample)).any(axis=1)
        sample = sample if usable.all() else sample.take(np.flatnonzero(usable))
        columns, y = sample.x[0], sample.y
        assert y is not None
        # Copies of a row add no evidence.
        keys = np.sort(y + columns @ np.sqrt(np.arange(2, columns.shape[1] + 2)))
        distinct = 1 + np.count_nonzero(np.diff(keys))
        if distinct < max(FEWEST_ROWS, ROWS_PER_COEFFICIENT * (features.width + 1)):
            return None
        if np.count_nonzero(y == np.sort(y)[len(y) // 2]) > len(y) / 2:
            return None  # mostly one value: the trimmed fit would call every other value wrong
        x = matrix(features.expand(sample).x, sample.size)
        levels = {j: columns[:, j].astype(np.intp) for j in features.categories}
        groups = [*levels.values(), *_rare_flags(columns[:, cells.columns[:-1]])]
        equation, sigma = trimmed_fit(x, y, groups)
        # Where the line is exact, what is left is rounding, and no error.
        terms = np.append(middle_and_scale(x[:99])[0] * equation.coefficients, cells.middle[-1])
        rounding = float(4 * np.abs(terms) @ precision + 1e-6 * cells.scale[-1])
        known = {
            j: 1.0
            * (np.bincount(codes, minlength=len(features.columns[j].levels)) >= _FEWEST_PER_LEVEL)
            for j, codes in levels.items()
        }
        return cls(features, equation, max(sigma, rounding), known, cells)

    def expected(self, block: Block) -> Array:
        return self.equation.evaluate(self.features.expand(block))

    def misses(self, block: Block) -> Array:
        """Each row's residual in σ, on its device; 0 where it can't be judged."""
        xp, cells = namespace(block.y), self.cells
        misses = xp.abs(as_float64(block.y) - self.expected(block)) / self.sigma
        for column, known in self.known_levels.items():
            codes = xp.astype(column_of(block.x, column), xp.int64)
            misses = misses * xp.take(to_device_of(block.y, known), codes)
        for j in np.flatnonzero(np.isinf(cells.scale[:-1])).tolist():  # hardly varied in the sample
            misses = xp.where(cells.column(block, j) == float(cells.middle[j]), misses, 0.0)
        for side, j in np.argwhere(~np.isnan(cells.placeholders)).tolist():
            misses = xp.where(
                cells.column(block, j) == float(cells.placeholders[side, j]), 0.0, misses
            )
        return misses

    def tail(self, block: Block) -> Floats:
        pieces = block.split(self.features.rows_at_a_time)
        total: Floats = np.sum([histogram(self.misses(piece)) for piece in pieces], axis=0)
        return total

    def misses_of_refit(self, source: Source, found: Block, precision: Floats) -> Floats:
        """By how many σ each row misses a plain fit of all the others, given that fit's own error.

        An honest row far out in its features, or in a thin category, misses a sample's line widely.
        """
        features = self.features
        others = source.map(partial(_unweighted_without, found.row_numbers))
        others = others.map(features.expand, rows=features.rows_at_a_time)
        summary = others.try_fold(summarize, Summary.merge)
        if summary is None:
            return np.zeros(found.size)
        data = Standardized.of(others, summary, precision, intercept=True)
        x, y, root = data.x, data.y, factorize(data, data.varying).root
        rows = (matrix(features.expand(found).x, found.size) - x.anchor - x.offset) / x.size
        whitened = rows @ root
        residuals = (found.y - y.anchor - y.offset) - whitened @ (data.with_target @ root) * y.size
        # A level that only these rows hold is new to the refit.
        unexplained = (rows - whitened @ (root.T @ data.gram))[:, x.inert | features.is_indicator]
        familiar = (np.abs(unexplained) < 1e-6).all(axis=1)
        leverage = (whitened * whitened).sum(axis=1) / summary.weight
        misses = np.abs(residuals) / np.sqrt(1 + leverage) / self.sigma
        judged: Floats = misses * (familiar & (self.misses(found) > 0))
        return judged


def _rare_flags(values: Floats) -> list[np.ndarray]:
    """Two-valued columns are categories in all but name. Group each row by its rarest flag."""
    lowest, highest = values == values.min(axis=0), values == values.max(axis=0)
    flags = highest[:, (lowest | highest).all(axis=0)]
    flags ^= flags.mean(axis=0) > 0.5
    flags = flags[:, flags.mean(axis=0) < 0.35]
    if not flags.any():
        return []
    flags = flags[:, np.argsort(flags.sum(axis=0))]
    return [np.where(flags.any(axis=1), flags.argmax(axis=1) + 1, 0)]


def _unweighted_without(rows: np.ndarray, block: Block) -> Block:
    return without_numbered(rows, block._replace(weights=None))
