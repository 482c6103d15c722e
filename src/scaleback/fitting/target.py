"""Decide between a linear and a logistic fit, and which class is the positive one."""

from functools import partial
from operator import and_
from typing import Any, NamedTuple

import numpy as np

from scaleback.errors import ScalebackError, UsageError
from scaleback.options import Options
from scaleback.phrases import listed
from scaleback.rows.block import Block
from scaleback.rows.devices import Indices, as_float64, namespace, to_host
from scaleback.rows.source import Source
from scaleback.rows.summary import Summary
from scaleback.tables.dataset import Dataset

_FEWEST_ROWS = 10
"""In fewer, two whole values other than 0 and 1 may be amounts that happen to repeat."""


class Lost(NamedTuple):
    """The targets of the rows that gaps cost. They have their say in the kind of model."""

    values: frozenset[float] = frozenset()
    """Up to three, which is enough to tell whether there are more than two."""
    rows: float = 0.0

    @classmethod
    def of(cls, block: Block, positions: Indices) -> "Lost":
        if not len(positions):
            return cls()
        lost = block._replace(x=()).take(np.unique(positions))
        y = to_host(as_float64(lost.y))
        known = ~np.isnan(y)
        weights = np.ones(len(y)) if lost.weights is None else to_host(as_float64(lost.weights))
        rows = float(np.maximum(weights[known], 1).sum())
        return cls(frozenset(np.unique(y[known])[:3].tolist()), rows)

    def merge(self, other: "Lost") -> "Lost":
        return Lost(frozenset(sorted(self.values | other.values)[:3]), self.rows + other.rows)


class Classes(NamedTuple):
    """The negative class, then the positive one."""

    labels: tuple[Any, Any]
    codes: tuple[float, float]
    """The values that they have in `y`."""

    def relabel(self, block: Block) -> Block:
        negative, positive = self.codes
        return block._replace(y=(as_float64(block.y) - negative) / (positive - negative))


def classes_of(
    dataset: Dataset, options: Options, rows: Source, summary: Summary, lost: Lost
) -> Classes | None:
    """None for a linear fit."""
    assert dataset.target is not None
    name, labels = dataset.target.name, dataset.labels
    low, high = float(summary.low[-1]), float(summary.high[-1])
    if options.model == "linear":
        if options.positive is not None:
            raise UsageError("--positive names a class, so it needs a logistic model.")
        if labels and tuple(labels) not in ((False, True), (False,), (True,)):
            raise ScalebackError(f"The target {name!r} is text, and a linear fit needs numbers.")
        return None
    must = bool(labels) or options.model == "logistic" or options.positive is not None
    if not must and not _may_be_codes(summary, lost):
        return None
    codes = (low, high)
    pair = tuple(labels[int(code)] if labels else _plain(code) for code in codes)
    if low == high:
        raise ScalebackError(
            f"The target {name!r} is {pair[0]!r} in every row used, and a logistic fit needs two "
            "classes. Check --target."
        )
    if len(labels) != 2 and not rows.fold(partial(_only, low, high), and_):
        if not must:
            return None
        some = f" ({listed([repr(label) for label in labels])})" if labels else ""
        raise ScalebackError(
            f"The target {name!r} has more than two {'labels' if labels else 'values'}{some}, and "
            "a logistic fit takes exactly two. Merge them into two, or choose another --target."
        )
    if options.positive is None:
        keys = [(str(label).casefold(), str(label)) for label in pair]
        flip = bool(labels) and isinstance(pair[0], str) and keys[0] > keys[1]
    else:
        flip = _position(options.positive, pair, name) == 0
    order = -1 if flip else 1
    (negative, positive), (first, second) = pair[::order], codes[::order]
    return Classes((negative, positive), (first, second))


def _may_be_codes(summary: Summary, lost: Lost) -> bool:
    """Whether the target may hold just two whole values. This spares most linear fits a pass."""
    low, high = float(summary.low[-1]), float(summary.high[-1])
    if not (low < high and low.is_integer() and high.is_integer() and lost.values <= {low, high}):
        return False
    if (low, high) == (0, 1):
        return True
    # Only two values reach the largest variance that a mean and a range allow.
    share = float(summary.origin[-1] - low + summary.offset[-1]) / (high - low)
    variance = (float(summary.deviation()[-1]) / (high - low)) ** 2
    enough = max(summary.rows, summary.weight) + lost.rows >= _FEWEST_ROWS
    return bool(enough and high - low < 2**53 and variance > share * (1 - share) - 1e-9)


def only_value(dataset: Dataset, summary: Summary, lost: Lost) -> Any:
    """The one value that the target has left, if it had others in the rows that gaps cost."""
    low = float(summary.low[-1])
    if not lost.values or low < summary.high[-1] or lost.values == {low}:
        return None
    return dataset.labels[int(low)] if dataset.labels else _plain(low)


def _plain(value: float) -> float | int:
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def _only(low: float, high: float, block: Block) -> bool:
    y = as_float64(block.y)
    return bool(namespace(y).all((y == low) | (y == high)))


def _position(positive: Any, pair: tuple[Any, ...], name: str) -> int:
    """A label as it is, else as it might be typed."""
    for spell in (lambda label: label, _typed):
        matches = [at for at, label in enumerate(pair) if spell(label) == spell(positive)]
        if len(matches) == 1:
            return matches[0]
    raise UsageError(f"--positive is {positive!r}, but {name!r} holds {pair[0]!r} and {pair[1]!r}.")


def _typed(label: Any) -> str | float:
    text = str(label).strip().casefold()
    try:
        return float(text)
    except ValueError:
        return text
