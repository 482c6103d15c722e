"""Sums over the rows of each cluster, in memory that follows the number of clusters."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scaleback.rows.backends import backend_for
from scaleback.rows.backends.tiles import Shift
from scaleback.rows.block import Block
from scaleback.rows.devices import Floats, Indices


class Grouping(NamedTuple):
    keys: tuple[Indices, ...]
    """What tells the groups apart: for each column, a key per group."""
    codes: Indices
    """Each row's group, from 0."""

    @classmethod
    def of(cls, keys: Indices) -> "Grouping":
        """Keys that lie close together are looked up in a table, and only the others sorted."""
        least, most = int(keys.min()), int(keys.max())
        if most - least > 4 * len(keys):
            distinct, codes = np.unique(keys, return_inverse=True)
            return cls((distinct,), codes)
        places, present = keys - least if least else keys, np.zeros(most - least + 1, dtype=bool)
        present[places] = True
        codes = places if present.all() else (np.cumsum(present) - 1).take(places)
        return cls((np.flatnonzero(present) + least,), codes)

    @property
    def size(self) -> int:
        return len(self.keys[0])

    def crossed(self, other: "Grouping") -> "Grouping":
        """The pairs of groups that occur."""
        (pairs,), codes = Grouping.of(self.codes * other.size + other.codes)
        ours, theirs = np.divmod(pairs, other.size)
        return Grouping((*(k[ours] for k in self.keys), *(k[theirs] for k in other.keys)), codes)


class GroupSums(NamedTuple):
    keys: tuple[Indices, ...]
    sums: Floats
    """As `Backend.group_sums` gives them."""


PendingSums = tuple[GroupSums, ...]
"""Sums that are yet to be added up, group by group."""


def sums_by_cluster(shift: Shift, block: Block) -> list[PendingSums]:
    """For each way in which rows are clustered; with two, last for their pairs."""
    groupings = list(map(Grouping.of, block.groups))
    if len(groupings) == 2:
        groupings.append(groupings[0].crossed(groupings[1]))
    tables = backend_for(block).group_sums(block, shift, [(g.codes, g.size) for g in groupings])
    return [(GroupSums(g.keys, table),) for g, table in zip(groupings, tables, strict=True)]


def merge_sums(a: list[PendingSums], b: list[PendingSums]) -> list[PendingSums]:
    """Pieces wait until they outweigh the first, so that many small blocks take linear time."""
    merged = []
    for ours, theirs in zip(a, b, strict=True):
        first, *later = pieces = ours + theirs
        is_due = sum(len(piece.sums) for piece in later) >= len(first.sums)
        merged.append((added_up(pieces),) if is_due else pieces)
    return merged


def added_up(pieces: Sequence[GroupSums]) -> GroupSums:
    if len(pieces) == 1:
        return pieces[0]
    columns = zip(*(piece.keys for piece in pieces), strict=True)
    first, *second = (Grouping.of(np.concatenate(column)) for column in columns)
    grouping = first.crossed(*second) if second else first
    sums, start = np.zeros((grouping.size, pieces[0].sums.shape[1])), 0
    for piece in pieces:
        sums[grouping.codes[start : (start := start + len(piece.sums))]] += piece.sums
    return GroupSums(grouping.keys, sums)
