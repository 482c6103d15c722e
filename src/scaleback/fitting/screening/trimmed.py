"""A least-trimmed-squares fit of a sample: the line that a quarter of wrong rows can't move."""

import numpy as np

from scaleback.fitting.screening.tails import middle_and_scale
from scaleback.rows.devices import Floats, Indices
from scaleback.solvers.equation import Equation, anchor_for

_SHARE = 0.75
_SEARCH_ROWS = 1500
_WORK = 2e7
"""Multiplications to spend on each step of the search, over all its starts."""


def trimmed_fit(x: Floats, y: Floats, groups: list[Indices]) -> tuple[Equation, float]:
    """The line and its σ. `groups` holds each row's level in each category among the features."""
    table = np.column_stack([x, y])
    middle, scale = middle_and_scale(table)
    scale[np.isinf(scale)] = 1.0
    table = np.clip((table - middle) / scale, -1e60, 1e60)
    width = x.shape[1]
    step = -(-len(y) // max(_SEARCH_ROWS, 5 * width))
    few = table[::step]
    groups_of_few = [levels[::step] for levels in groups]
    # With many indicators only few starts are affordable, so one is the fit without them.
    varied = np.count_nonzero(few, axis=0) > len(few) / 2
    varied[-1] = True
    narrow = 1 < varied.sum() < width / 2
    hints = [_TrimmedSearch(few[:, varied], groups_of_few).best_rows([])] if narrow else []
    fit = plain_fit(few[_TrimmedSearch(few, groups_of_few).best_rows(hints)])

    # The trimmed fit understates σ, so refit on all the rows that are near it.
    whole, sixtieth = _TrimmedSearch(table, groups), len(y) * 3 // 5
    for _ in range(3):
        distances = whole.distances(fit)
        df_correction = np.sqrt(len(y) / max(len(y) - 2 * (width + 1), 1))
        sigma = float(np.partition(distances, sixtieth)[sixtieth]) / 0.8416 * df_correction
        near = distances <= 3 * sigma
        fit = plain_fit(table[near])
    slopes = fit[1:] / scale[:-1] * scale[-1]
    line = Equation.through(float(fit[0] * scale[-1] + middle[-1]), slopes, middle[:-1])
    return line.anchored(anchor_for(middle[:-1], 4 * scale[:-1])), float(sigma * scale[-1])


class _TrimmedSearch:
    def __init__(self, table: Floats, groups: list[Indices]) -> None:
        self.table, self.groups = table, groups
        self.keep = int(np.ceil(_SHARE * len(table)))

    def best_rows(self, hints: list[Indices]) -> Indices:
        size, width = self.table.shape
        count = int(np.clip(_WORK // (size * (width - 1) ** 2), 2, 30))
        tries = [self.improve(rows, 2) for rows in [*hints, *self.starts(count)]]
        tries.sort(key=lambda t: t[0])
        finished = (self.improve(rows, 10) for _, rows in tries[: 1 + count // 8])
        return min(finished, key=lambda t: t[0])[1]

    def starts(self, count: int) -> list[Indices]:
        """Rows near the middle in all columns, every row, and others central or at random."""
        table, rng = self.table, np.random.default_rng(0)
        squares = table * table
        central = [squares.sum(axis=1), squares[:, :-1].sum(axis=1), squares[:, -1]]
        starts = [np.argsort(distance)[: self.keep] for distance in central]
        starts.insert(1, np.arange(len(table)))
        few = min(table.shape[1] + 2, len(table))
        starts += [rng.choice(len(table), few, replace=False) for _ in range(count - len(starts))]
        return starts[:count]

    def distances(self, fit: Floats) -> Floats:
        """Each level is centred on its median, so that a whole level is never trimmed away."""
        residuals: Floats = self.table[:, -1] - self.table[:, :-1] @ fit[1:] - fit[0]
        for levels in self.groups:
            order, counts = np.lexsort((residuals, levels)), np.bincount(levels)
            middles = np.maximum(np.cumsum(counts) - 1 - counts // 2, 0)
            residuals -= residuals[order[middles]][levels]
        return np.abs(residuals)

    def improve(self, rows: Indices, steps: int) -> tuple[float, Indices]:
        """Fit, keep the closest rows, and again. The trimmed sum of squares, and those rows."""
        cost = np.inf
        for _ in range(steps):
            distances = self.distances(plain_fit(self.table[rows]))
            rows = np.argpartition(distances, self.keep - 1)[: self.keep]
            previous, cost = cost, float(distances[rows] @ distances[rows])
            if cost > 0.999 * previous:
                break
        return cost, rows


def plain_fit(table: Floats) -> Floats:
    """The intercept, then the slopes, of the last column on the others."""
    mean = np.ones(len(table)) @ table / len(table)
    centred = table - mean
    cross = centred.T @ centred
    size = np.sqrt(cross.diagonal()[:-1]) + 1e-9
    gram = cross[:-1, :-1] / size / size[:, None]
    gram.flat[:: len(size) + 1] += 1e-11
    slopes = np.linalg.solve(gram, cross[:-1, -1] / size) / size
    return np.append(mean[-1] - mean[:-1] @ slopes, slopes)
