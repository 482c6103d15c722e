"""Tell values that are detached from the rest from an honest long tail."""

from typing import NamedTuple

import numpy as np

from scaleback.core.block import Array, Floats, namespace, to_host

_PER_OCTAVE = 32
_BINS = 64 * _PER_OCTAVE
_FLOOR = 0.5
"""Distances below this many σ are not counted."""
_NEIGHBOURS = 20


class Rule(NamedTuple):
    beyond: float
    """The least distance, in robust σ."""
    gap: float
    """The least ratio to the next smaller distance."""
    surprise: float
    """How many times wider the gap must be than the spacing of the tail below it predicts."""


def histogram(distances: Array) -> Floats:
    """Counts in bins 2% wide: a mergeable stand-in for the sorted tail."""
    xp = namespace(distances)
    tail = distances[distances >= _FLOOR]
    bins = xp.astype(xp.clip(xp.log2(tail / _FLOOR) * _PER_OCTAVE, 0.0, _BINS - 1.0), xp.int64)
    if xp is np:
        return np.bincount(bins, minlength=_BINS).astype(np.float64)
    counts, seen = np.zeros(_BINS), xp.unique_counts(bins)
    counts[to_host(seen.values)] = to_host(seen.counts)
    return counts


def detached_from(counts: Floats, rows: int, rule: Rule) -> float | None:
    """The distance past which values are detached, or None if none is."""
    bins = np.flatnonzero(counts)[::-1]
    logs = np.log(_FLOOR) + (np.append(bins, 0) + 0.5) * np.log(2) / _PER_OCTAVE
    above, gaps = np.cumsum(counts[bins]), -np.diff(logs)
    cut = None
    for at in np.flatnonzero((logs[:-1] > np.log(rule.beyond)) & (gaps > np.log(rule.gap))):
        if above[at] > rows / 4:
            break
        # In a power-law tail, rank times log spacing is exponential with one mean throughout.
        last = min(np.searchsorted(above, above[at] + _NEIGHBOURS), len(bins) - 1)
        below = slice(at + 1, last + 1)
        spacing = (above[below] - above[at]) @ gaps[below] / max(above[last] - above[at], 1)
        if np.sqrt(above[at]) * gaps[at] > rule.surprise * spacing:
            cut = float(np.exp(logs[at] - gaps[at] / 2))
    return cut


def middle_and_scale(values: Floats) -> tuple[Floats, Floats]:
    """Each column's median and robust σ. Cells at the median don't count, so σ is rarely 0."""
    ordered, each = np.sort(values.T), np.arange(values.shape[1])
    known = np.count_nonzero(ordered == ordered, axis=1)  # NaN sorts last
    middle = ordered[each, known // 2]
    distances = np.sort(np.abs(ordered - middle[:, None]))
    tied = np.count_nonzero(distances == 0, axis=1)
    scale = 1.4826 * distances[each, np.minimum((known + tied) // 2, known - 1)]
    return middle, np.where(known - tied >= 6, scale, np.inf)
