"""Which cross-validation fold each row belongs to."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from scaleback.rows.block import Block
from scaleback.rows.devices import as_float64, to_device_of

_GROUPS = 4099


def fold_of(rows: range | NDArray[np.int64], folds: int) -> NDArray[np.int8]:
    """Each run of `folds` rows is dealt out in a shuffled order.

    So folds are level in size, a sorted file is spread evenly over them, and a row's fold
    depends on nothing but its number.
    """
    deal = _deal(folds)
    if not isinstance(rows, range):
        return deal[rows % len(deal)]
    first = rows.start % len(deal)
    return np.tile(deal, -(-(first + len(rows)) // len(deal)))[first : first + len(rows)]


@cache
def _deal(folds: int) -> NDArray[np.int8]:
    # RandomState's stream is frozen, so the folds stay the same under any NumPy.
    keys = np.random.RandomState(0).random_sample((_GROUPS, folds))
    return keys.argsort(axis=1).astype(np.int8).ravel()


def rows_in(fold: int, folds: int, block: Block) -> Block:
    return block.take(np.flatnonzero(fold_of(block.rows, folds) == fold))


def rows_outside(fold: int, folds: int, block: Block) -> Block:
    return block.take(np.flatnonzero(fold_of(block.rows, folds) != fold))


def weightless_in(fold: int, folds: int, block: Block) -> Block:
    """The fold's rows with weight 0: for a loss as good as `rows_outside`, with no copy."""
    trains = to_device_of(block.y, fold_of(block.rows, folds) != fold)
    if block.weights is None:
        return block._replace(weights=trains)
    return block._replace(weights=as_float64(block.weights) * as_float64(trains))
