"""Choose the family from the target and the options, and code the target as it needs."""

from collections.abc import Callable
from functools import partial
from operator import and_
from typing import Any

from scaleback.errors import ScalebackError, UsageError
from scaleback.families import family_named
from scaleback.families.family import Family
from scaleback.families.linear import Linear
from scaleback.families.logistic import Logistic
from scaleback.fitting.tally import Lost
from scaleback.options import Options
from scaleback.phrases import listed
from scaleback.rows.block import Block
from scaleback.rows.devices import as_float64, namespace
from scaleback.rows.source import Source
from scaleback.rows.summary import Summary
from scaleback.tables.dataset import Dataset

_FEWEST_ROWS = 10
"""In fewer, two whole values other than 0 and 1 may be amounts that happen to repeat."""


def choose_family(
    dataset: Dataset, options: Options, rows: Source, summary: Summary, lost: Lost
) -> tuple[Family, Callable[[Block], Block] | None]:
    """The family, and what recodes `y` for it if anything must."""
    assert dataset.target is not None
    name, labels = dataset.target.name, dataset.labels
    low, high = float(summary.low[-1]), float(summary.high[-1])
    if options.model != "auto" and not (named := family_named(options.model)).classes:
        if options.positive is not None:
            raise UsageError("--positive names a class, so it needs a logistic model.")
        if labels and tuple(labels) not in ((False, True), (False,), (True,)):
            raise ScalebackError(
                f"The target {name!r} is text, and a {named.name} fit needs numbers."
            )
        return named(), None
    must = bool(labels) or options.model == "logistic" or options.positive is not None
    if not must and not _may_be_codes(summary, lost):
        return Linear(), None
    codes = (low, high)
    pair = tuple(labels[int(code)] if labels else _plain(code) for code in codes)
    if low == high:
        raise ScalebackError(
            f"The target {name!r} is {pair[0]!r} in every row used, and a logistic fit needs two "
            "classes. Check --target."
        )
    if len(labels) != 2 and not rows.fold(partial(_only, low, high), and_):
        if not must:
            return Linear(), None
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
    first, second = codes[::order]
    recode = None if (first, second) == (0, 1) else partial(_as_zero_and_one, first, second)
    return Logistic(pair[::order]), recode


def _as_zero_and_one(negative: float, positive: float, block: Block) -> Block:
    return block._replace(y=(as_float64(block.y) - negative) / (positive - negative))


def _may_be_codes(summary: Summary, lost: Lost) -> bool:
    """Whether the target may hold just two whole values. This spares most linear fits a pass."""
    low, high = float(summary.low[-1]), float(summary.high[-1])
    if not (low < high and low.is_integer() and high.is_integer() and lost.targets <= {low, high}):
        return False
    if (low, high) == (0, 1):
        return True
    # Only two values reach the largest variance that a mean and a range allow.
    share = float(summary.origin[-1] - low + summary.offset[-1]) / (high - low)
    variance = (float(summary.deviation()[-1]) / (high - low)) ** 2
    enough = max(summary.rows, summary.weight) + lost.weight >= _FEWEST_ROWS
    return bool(enough and high - low < 2**53 and variance > share * (1 - share) - 1e-9)


def only_value(dataset: Dataset, summary: Summary, lost: Lost) -> Any:
    """The one value that the target has left, if it had others in the rows that gaps cost."""
    low = float(summary.low[-1])
    if not lost.targets or low < summary.high[-1] or lost.targets == {low}:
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
