"""Count the outcomes at each level, to find the levels that have only one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scaleback.families.family import Family
from scaleback.rows.block import Block, column_of
from scaleback.rows.devices import Floats, Indices, as_float64, host_floats, to_host
from scaleback.terms.category import Category
from scaleback.terms.features import Features
from scaleback.terms.numeric import Numeric

_NUMBER_SHARE = 0.01
"""Beside such levels, a number that is 0 in all other rows counts as one if it is this rare."""


class PureLevels(NamedTuple):
    """The levels of one category that a round of counting found to have one outcome."""

    term: Category | Numeric
    """A number's levels are its signs: 0, positive and negative."""
    round: int
    directions: Floats
    """For each level, the sign of its infinite coefficient, or 0 if that is finite."""
    sizes: Floats
    """The rows of each such level that no earlier round took."""

    @property
    def levels(self) -> list[int]:
        found: list[int] = np.flatnonzero(self.directions).tolist()
        return found


def coded_levels(term: Category | Numeric) -> list[int]:
    """The level behind each of its features."""
    return list(term.levels) if isinstance(term, Category) else [1]


def values_of(block: Block, term: Category | Numeric) -> Floats:
    return to_host(column_of(block.x, term.column))


def level_codes(x: Floats, term: Category | Numeric) -> Indices:
    return x.astype(np.intp) if isinstance(term, Category) else np.sign(x).astype(np.intp) % 3


def outcome_counts(
    family: Family, repeats: bool, crossings: Sequence[Sequence[Category | Numeric]], block: Block
) -> list[Floats]:
    """For each cell, how many rows have a `Family.recession` of −1, 0 and 1."""
    directions = to_host(family.recession(block.y)).astype(np.intp) + 1
    weights = host_floats(block.weights) if repeats else None
    tables = []
    for terms in crossings:
        cells, size = directions, 3
        for term in reversed(terms):
            cells = cells + size * level_codes(values_of(block, term), term)
            size *= term.count if isinstance(term, Category) else 3
        tables.append(as_float64(np.bincount(cells, weights, size)).reshape(-1, 3))
    return tables


def pure_directions(table: Floats) -> Floats:
    directions: Floats = np.sign(table[:, 2] - table[:, 0]) * (np.count_nonzero(table, axis=1) == 1)
    return directions


def pure_sign_directions(table: Floats) -> Floats:
    is_rare = table[1].sum() < _NUMBER_SHARE * table.sum() and not table[2].any()
    return np.where([False, is_rare, False], pure_directions(table), 0.0)


def rows_by_purity(found: Sequence[PureLevels], wanted: bool, block: Block) -> Block:
    each = [
        (pure.directions != 0)[level_codes(values_of(block, pure.term), pure.term)]
        for pure in found
    ]
    return block.take(np.flatnonzero(np.any(each, axis=0) == wanted))


def cell_name(
    features: Features, terms: Sequence[Category | Numeric], levels: Sequence[int]
) -> str:
    columns = (features.columns[term.column] for term in terms)
    named = zip(columns, levels, strict=True)
    return "*".join(f"{c.name}={c.levels[k]}" if c.levels else c.name for c, k in named)
