"""Put the evidence of cells and of residuals together."""

from functools import partial
from operator import add

import numpy as np

from scaleback.fitting.screening.cells import FAR, FAR_ALONE, Cells, screen_cells
from scaleback.fitting.screening.line import ROWS_PER_COEFFICIENT, Line
from scaleback.fitting.screening.reasons import Finding, explain
from scaleback.fitting.screening.tails import Rule, detached_from
from scaleback.rows.block import Block, gather
from scaleback.rows.devices import Floats, namespace, to_host
from scaleback.rows.source import Source
from scaleback.rows.summary import Summary
from scaleback.terms.features import Features

OFF_THE_LINE = Rule(beyond=4.0, gap=1.6, surprise=4.5)
_WIDEST_LINE = 1000
"""The robust fit's sample grows with the square of the features, and its time with the cube."""
_CONFIRMED = 3.0
"""A row with one sign against it must also miss the fit of the other rows by this many σ."""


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
    width = features.width
    by_line = by_line and width <= _WIDEST_LINE
    places = features.plain | ({len(features.columns): width} if by_line else {})
    size = min(10_000, (1 << 17) // width) if by_line else 2000
    sample = source.sample(max(size, 2 * ROWS_PER_COEFFICIENT * width * by_line))
    if sample is None or not places:
        return [], None
    at = list(places.values())
    extremes = summary.low[at], summary.high[at]
    cells = screen_cells(
        source, summary.rows, sample, list(places), *extremes, FAR if by_line else FAR_ALONE
    )
    line, cut = Line.of(sample, features, cells, precision) if by_line else None, np.inf
    if line is not None:
        cut = detached_from(source.total(line.tail), summary.rows, OFF_THE_LINE) or np.inf
    elif by_line:
        cells = cells._replace(far=cells.absurd)  # nothing could confirm the less absurd

    watched = np.flatnonzero((cells.far < np.inf) | ~np.isnan(cells.placeholders).all(axis=0))
    if cut == np.inf and not len(watched):
        return [], None
    visit = partial(_candidates, cells, watched.tolist(), line, cut, features.rows_at_a_time)
    if not (blocks := source.fold(visit, add)):
        return [], None
    found = gather(blocks)
    values = cells.values_of(found)
    sizes = cells.distances(values)
    wrong, far = cells.is_placeholder(values).any(axis=1), (sizes > cells.far).any(axis=1)
    if line is None:
        wrong |= far
    else:
        # A target that is far out too may simply follow its features: the line decides.
        wrong |= (sizes > cells.absurd).any(axis=1) & (sizes[:, -1] <= FAR.beyond)
        wrong |= far & (line.misses(found) > cut)
        if not wrong.all():
            wrong |= line.misses_of_refit(source, found, precision) > _CONFIRMED
    if not wrong.any():
        return [], None
    found = found.take(np.flatnonzero(wrong))
    return list(explain(found, cells, line, names)), found


def _candidates(
    cells: Cells, watched: list[int], line: Line | None, cut: float, rows: int, block: Block
) -> list[Block]:
    xp, found = namespace(block.example), []
    for piece in block.split(rows):
        marks = [line.misses(piece) > cut] if line is not None and cut < np.inf else []
        for j in watched:
            values, reach = cells.column(piece, j), float(cells.far[j] * cells.scale[j])
            marks.append(xp.abs(values - float(cells.middle[j])) > reach)
            marks += [values == float(placeholder) for placeholder in cells.placeholders[:, j]]
        positions = to_host(xp.nonzero(xp.any(xp.stack(marks), axis=0))[0])
        if len(positions):
            found.append(gather([piece.take(positions)]))
    return found
