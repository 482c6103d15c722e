"""Put the evidence of cells and of residuals together, and say why each row is suspect."""

from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from scaleback.core.block import (
    Block,
    Floats,
    as_float64,
    beside,
    column_of,
    gather,
    namespace,
    to_host,
)
from scaleback.core.factor import factorize
from scaleback.core.features import Features
from scaleback.core.gaps import without_numbered
from scaleback.core.kernels.tiles import matrix
from scaleback.core.screening.cells import Cells, screen_cells
from scaleback.core.screening.tails import Rule, detached_from, histogram
from scaleback.core.screening.trimmed import Robust, trimmed_fit
from scaleback.core.source import Source
from scaleback.core.standard import Standard
from scaleback.core.summary import Summary, summarize
from scaleback.core.twofold import EPSILON

OFF_THE_LINE = Rule(beyond=4.0, gap=1.6, surprise=2.0)
ROWS_PER_COEFFICIENT = 5
_FEWEST_ROWS = 15
_FEWEST_PER_LEVEL = 5
_UNUSUAL = 4.0
"""In a row already found suspect, a cell this many σ out takes the blame."""


class Finding(NamedTuple):
    row: int
    column: int | None
    """Among the block's columns, `y` last."""
    value: float | None
    reason: str


class _Line(NamedTuple):
    """A robust fit, and the rows that it can judge."""

    features: Features
    fit: Robust
    known_levels: dict[int, np.ndarray]
    placeholders: Cells

    def distances(self, block: Block) -> Floats:
        """Each row's residual in σ, on its device; 0 where it can't be judged."""
        xp = namespace(block.y)
        residuals = as_float64(block.y) - self.fit.line.evaluate(self.features.expand(block))
        distances = xp.abs(residuals) / self.fit.sigma
        for column, known in self.known_levels.items():
            codes = xp.astype(column_of(block.x, column), xp.int64)
            distances = distances * xp.take(beside(block.y, known), codes)
        cells = self.placeholders
        for side, j in np.argwhere(~np.isnan(cells.placeholders)).tolist():
            values = as_float64(column_of(block.with_target(), cells.columns[j]))
            distances = xp.where(values == float(cells.placeholders[side, j]), 0.0, distances)
        result: Floats = distances
        return result


def screen(
    source: Source,
    features: Features,
    summary: Summary,
    precision: Floats,
    names: list[str],
    by_line: bool,
) -> tuple[list[Finding], Block | None]:
    """The suspects among these rows, and a block of them.

    `summary` is of the features, `names` of the columns. With `by_line`, `y` is a number, and
    rows are judged against a robust fit; otherwise only the cells of `x` are, gaps allowed.
    """
    width = len(features.terms)
    sample = source.sample(max(min(10_000, (1 << 19) // width), ROWS_PER_COEFFICIENT * 2 * width))
    if sample is None:
        return [], None
    places = {
        term.columns[0]: index
        for index, term in enumerate(features.terms)
        if term.level is None and len(term.columns) == 1
    } | ({len(features.columns): width} if by_line else {})
    columns, at = list(places), list(places.values())
    if not columns:
        return [], None
    cells = screen_cells(
        source, summary.rows, _cells_of(sample, columns), columns, summary.low[at], summary.high[at]
    )
    enough = summary.rows >= max(_FEWEST_ROWS, ROWS_PER_COEFFICIENT * (width + 1))
    if by_line and not enough:
        cells = cells._replace(far=cells.absurd)
    line = _robust_line(sample, features, cells, precision) if by_line and enough else None
    cut = np.inf
    if line is not None:
        counts = source.fold(partial(_residual_tail, line), np.add)
        cut = detached_from(counts, summary.rows, OFF_THE_LINE) or np.inf
    watched = np.flatnonzero((cells.far < np.inf) | ~np.isnan(cells.placeholders).all(axis=0))
    if cut == np.inf and not len(watched):
        return [], None
    blocks = source.fold(partial(_candidates, cells, watched.tolist(), line, cut), add)
    if not blocks:
        return [], None

    found = gather(blocks)
    values = _cells_of(found, columns)
    sizes = cells.distances(values)
    certain = (cells.is_placeholder(values) | (sizes > cells.absurd)).any(axis=1)
    far = (sizes > cells.far).any(axis=1)
    misses = np.zeros(found.size)
    if line is None:
        wrong = certain | far
    else:
        misses = line.distances(found)
        detached = misses > cut
        if (detached & ~certain & ~far).any():
            detached &= _unexplained_by_leverage(source, line, found, precision, cut)
        wrong = certain | detached | (far & (misses > OFF_THE_LINE.beyond))
    explain = _Explainer(cells, names, line)
    at = np.flatnonzero(wrong).tolist()
    findings = [explain(int(found.rows[i]), values[i], misses[i], found, i) for i in at]
    return findings, found.take(np.flatnonzero(wrong))


def _cells_of(block: Block, columns: list[int]) -> Floats:
    return np.column_stack(block.with_target())[:, columns]


def _robust_line(
    sample: Block, features: Features, cells: Cells, precision: Floats
) -> _Line | None:
    usable = ~cells.is_placeholder(_cells_of(sample, cells.columns)).any(axis=1)
    known = {}
    for column in features.categories:
        codes = sample.x[0][:, column].astype(np.intp)
        counts = np.bincount(codes[usable], minlength=len(features.columns[column].levels))
        known[column] = (counts >= _FEWEST_PER_LEVEL).astype(np.float64)
    sample = sample.take(np.flatnonzero(usable))
    if sample.size < max(_FEWEST_ROWS, ROWS_PER_COEFFICIENT * (len(features.terms) + 1)):
        return None
    assert sample.y is not None
    if np.unique_counts(sample.y).counts.max() > sample.size / 2:
        return None  # mostly one value: the trimmed fit would call every other value wrong
    x = matrix(features.expand(sample).x, sample.size)
    fit = trimmed_fit(x, sample.y, [sample.x[0][:, j].astype(np.intp) for j in known])
    # Where the line is exact, what is left is rounding, and no error.
    terms = np.append(fit.line.anchor * fit.line.coefficients, fit.line.level)
    rounding = 4 * float(np.abs(terms) @ precision) + 1e-6 * float(cells.scale[-1])
    if not np.isfinite(rounding):
        return None
    return _Line(features, fit._replace(sigma=max(fit.sigma, rounding, EPSILON**9)), known, cells)


def _residual_tail(line: _Line, block: Block) -> Floats:
    pieces = block.split(line.features.rows_at_a_time)
    return np.sum([histogram(line.distances(piece)) for piece in pieces], axis=0)


def _candidates(
    cells: Cells, watched: list[int], line: _Line | None, cut: float, block: Block
) -> list[Block]:
    xp, found = namespace(block.example), []
    for piece in block.split(line.features.rows_at_a_time if line else 1 << 20):
        marks = [line.distances(piece) > cut] if line is not None and cut < np.inf else []
        for j in watched:
            values = as_float64(column_of(piece.with_target(), cells.columns[j]))
            marks.append(
                xp.abs(values - float(cells.middle[j])) > float(cells.far[j] * cells.scale[j])
            )
            marks += [values == float(placeholder) for placeholder in cells.placeholders[:, j]]
        positions = to_host(xp.nonzero(xp.any(xp.stack(marks), axis=0))[0])
        if len(positions):
            found.append(gather([piece.take(positions)]))
    return found


def _unexplained_by_leverage(
    source: Source, line: _Line, found: Block, precision: Floats, cut: float
) -> np.ndarray:
    """Whether each row still misses a plain fit of all the others, given that fit's own error.

    An honest row far out in its features, or in a thin category, misses a sample's line widely.
    """
    features = line.features
    others = source.map(partial(_unweighted_without, found.row_numbers))
    others = others.map(features.expand, rows=features.rows_at_a_time)
    summary = others.try_fold(summarize, Summary.merge)
    if summary is None:
        return np.zeros(found.size, dtype=bool)
    standard = Standard.of(others, summary, precision, intercept=True)
    factor = factorize(standard, np.flatnonzero(~standard.idle[:-1]))
    rows = matrix(features.expand(found).with_target(), found.size)
    rows = (rows - standard.anchor - standard.offset) / standard.size
    residuals = rows[:, -1] - rows[:, :-1] @ factor.solve(standard.gram[:-1, -1])
    leverage = ((rows[:, :-1] @ factor.root) ** 2).sum(axis=1) / summary.weight
    distances = np.abs(residuals) * standard.size[-1] / np.sqrt(1 + leverage) / line.fit.sigma
    result: np.ndarray = distances > max(OFF_THE_LINE.beyond, 0.8 * cut)
    return result


def _unweighted_without(rows: np.ndarray, block: Block) -> Block:
    return without_numbered(rows, block._replace(weights=None))


class _Explainer(NamedTuple):
    cells: Cells
    names: list[str]
    line: _Line | None

    def __call__(self, row: int, values: Floats, miss: float, found: Block, at: int) -> Finding:
        cells = self.cells

        def blame(j: int, reason: str) -> Finding:
            return Finding(row, cells.columns[j], float(values[j]), reason)

        if (coded := np.flatnonzero(cells.is_placeholder(values))).size:
            code = f"{values[coded[0]]:.10g}"
            return blame(coded[0], f"{code} looks like a placeholder: try --missing-value={code}")
        sizes = np.nan_to_num(cells.distances(values))
        odd = np.flatnonzero(sizes > max(_UNUSUAL, sizes.max() / 10))
        if len(odd) == 2:
            swapped = values.copy()
            swapped[odd] = values[odd[::-1]]
            if (cells.distances(swapped)[odd] < _UNUSUAL).all():
                first, second = (self.names[cells.columns[j]] for j in odd)
                return Finding(row, None, None, f"{first} and {second} look swapped")
        if sizes.max() > _UNUSUAL and np.count_nonzero(sizes > sizes.max() / 3) == 1:
            j = int(sizes.argmax())
            hint = self._slipped(values[j], cells.middle[j], cells.scale[j])
            usual = f"{sizes[j]:,.0f} σ from the usual {cells.middle[j]:.4g}"
            return blame(j, usual + hint)
        if self.line is None or miss <= OFF_THE_LINE.beyond:
            far = ", ".join(self.names[cells.columns[j]] for j in odd[:3])
            return Finding(row, None, None, f"far from the usual in {far}")
        fit = self.line.fit
        expected = float(
            fit.line.evaluate(self.line.features.expand(found.take(np.array([at]))))[0]
        )
        reason = f"{miss:,.0f} σ off the line: {self.names[-1]} is {values[-1]:.6g}, not near {expected:.4g}"
        hint = "" if len(odd) else self._slipped(values[-1], expected, fit.sigma)
        return blame(-1, reason + hint) if hint else Finding(row, None, None, reason)

    @staticmethod
    def _slipped(value: float, usual: float, scale: float) -> str:
        power = round(np.log10(value / usual)) if value * usual > 0 else 0
        repaired = value / 10.0**power
        if power and abs(repaired - usual) < 3 * scale:
            return f"; a slipped decimal point for {repaired:.6g}?"
        return ""
