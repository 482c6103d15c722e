"""Tell values that are detached from the rest from an honest long tail."""

from typing import NamedTuple

import numpy as np

from scaleback.rows.devices import Array, Floats, namespace, to_host

_PER_OCTAVE = 32
_BINS = 64 * _PER_OCTAVE
_FLOOR = 0.5
"""Distances below this many σ are not counted."""
_NEIGHBOURS = 20
_GROUP_BONUS = 2.5
"""A gap is rarer below a group than below one value, by the root of its size, up to this."""


class Rule(NamedTuple):
    beyond: float
    """The least distance, in robust σ."""
    gap: float
    """The least ratio to the next smaller distance."""
    surprise: float
    """How many times wider the gap must be than the spacing of the tail below it predicts."""


OFF_THE_LINE = Rule(beyond=4.0, gap=1.6, surprise=4.5)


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
    # Few rows can't show their tail's shape, and their nearest values overstate its spacing.
    cut, surprise = None, rule.surprise * float(np.clip(np.sqrt(rows / 250), 0.4, 1))
    for at in np.flatnonzero((logs[:-1] > np.log(rule.beyond)) & (gaps > np.log(rule.gap))):
        if above[at] > rows / 4:
            break
        spacing = _usual_spacing(logs[at + 1 :], above[at + 1 :] - above[at])
        if min(np.sqrt(above[at]), _GROUP_BONUS) * gaps[at] > surprise * spacing:
            cut = float(np.exp(logs[at] - gaps[at] / 2))
    return cut


def _usual_spacing(logs: Floats, ranks: Floats) -> float:
    """The mean log gap above the largest of these values, were their tail a power law.

    It is Hill's estimate from the nearest few, or the slope of the whole tail if that is larger:
    honest data comes in clumps, whose own spacing says nothing.
    """
    if not len(ranks):
        return 0.0
    last = min(int(np.searchsorted(ranks, _NEIGHBOURS)), len(ranks) - 1)
    nearest = ranks[: last + 1] @ -np.diff(logs[: last + 2]) / ranks[last]
    tail = ranks[logs[:-1] > 0].max(initial=0)
    return max(float(nearest), 0.8 * logs[0] / np.log(2 + tail / ranks[0]))


def normal_reach(rows: int) -> float:
    """How many σ the largest of so many normal values rarely passes."""
    return float(np.sqrt(2 * np.log(rows))) + 0.5


def middle_and_scale(values: Floats) -> tuple[Floats, Floats]:
    """Each column's median and robust σ. Values at the median don't count, so σ is rarely 0."""
    ordered, each = np.sort(values.T), np.arange(values.shape[1])
    known = np.count_nonzero(ordered == ordered, axis=1)  # NaN sorts last
    middle = ordered[each, known // 2]
    distances = np.sort(np.abs(ordered - middle[:, None]))
    tied = np.count_nonzero(distances == 0, axis=1)
    scale = 1.4826 * distances[each, np.minimum((known + tied) // 2, known - 1)]
    return middle, np.where(known - tied >= 6, scale, np.inf)
