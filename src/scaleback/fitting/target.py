"""Decide between a linear and a logistic fit, and which class is the positive one."""

from functools import partial
from operator import and_
from typing import Any, NamedTuple

from scaleback.core.block import Block, as_float64, namespace
from scaleback.core.source import Source
from scaleback.core.summary import Summary
from scaleback.data.dataset import Dataset
from scaleback.errors import ScalebackError, UsageError, listed
from scaleback.options import Options


class Classes(NamedTuple):
    """The negative class, then the positive one."""

    labels: tuple[Any, Any]
    codes: tuple[float, float]
    """The values that they have in `y`."""

    def relabel(self, block: Block) -> Block:
        negative, positive = self.codes
        return block._replace(y=(as_float64(block.y) - negative) / (positive - negative))


def classes_of(
    dataset: Dataset, options: Options, rows: Source, summary: Summary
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
    if not must and (low, high) != (0, 1):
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
