"""Which levels of absorbed columns are linked, by rows that share them."""

from typing import Any

import numpy as np

from scaleback.rows.devices import Indices


def components(size: int, first: Indices, second: Indices) -> Indices:
    """For each node, the least node that these edges lead to."""
    roots = np.arange(size, dtype=first.dtype)
    while len(first):
        np.minimum.at(roots, first, second)
        np.minimum.at(roots, second, first)
        while not np.array_equal(higher := roots.take(roots), roots):
            roots = higher
        first, second = roots.take(first), roots.take(second)
        apart = np.flatnonzero(first != second)
        first, second = first.take(apart), second.take(apart)
    return roots


def linked(pairs: Any) -> tuple[Indices, Indices]:
    """The component of each row and each column of a table of pairs, named by its least column.

    A row that has no pair gets any.
    """
    if isinstance(pairs, np.ndarray):
        counts, columns = np.count_nonzero(pairs, axis=1), pairs.nonzero()[1]
    else:
        counts, columns = np.diff(pairs.indptr), pairs.indices
    leading = columns.take(np.cumsum(counts) - counts, mode="clip")
    roots = components(pairs.shape[1], np.repeat(leading, counts), columns)
    return roots.take(leading), roots


def count_of(roots: Indices) -> int:
    return int(np.count_nonzero(roots == np.arange(len(roots))))
