"""Count the rows at each level of the categories, and keep the levels that are in use."""

from functools import partial

import numpy as np

from scaleback.fitting.fills import complete_rows
from scaleback.rows.block import Block, column_of, select_columns
from scaleback.rows.devices import Floats, Indices, to_host
from scaleback.rows.source import Source
from scaleback.terms.column import Column


def levels_in_use(rows: Source, columns: tuple[Column, ...]) -> tuple[Source, tuple[Column, ...]]:
    """The rows and columns, less any level that no complete row has."""
    sizes = {j: len(column.levels) for j, column in enumerate(columns) if column.kind == "category"}
    if not sizes:
        return rows, columns
    found = complete_rows(rows, columns).try_fold(partial(_count, sizes), _add_each)
    kept, codes = list(columns), {}
    for j, counts in (found or {}).items():
        if not counts.all():
            used = np.flatnonzero(counts).tolist()
            kept[j] = columns[j]._replace(levels=tuple(columns[j].levels[k] for k in used))
            codes[j] = np.append(np.maximum(np.cumsum(counts > 0) - 1, 0), np.nan)
    return rows.map(partial(_recode, codes)) if codes else rows, tuple(kept)


def _count(sizes: dict[int, int], block: Block) -> dict[int, Indices]:
    return {
        j: np.bincount(to_host(column_of(block.x, j)).astype(np.intp), minlength=size)
        for j, size in sizes.items()
    }


def _add_each(a: dict[int, Indices], b: dict[int, Indices]) -> dict[int, Indices]:
    return {j: a[j] + b[j] for j in a}


def _recode(codes: dict[int, Floats], block: Block) -> Block:
    parts, first = [], 0
    for j, new in codes.items():
        old = column_of(block.x, j)
        parts += [*select_columns(block.x, range(first, j))]
        parts.append(new[np.where(np.isnan(old), -1, old).astype(np.intp)])
        first = j + 1
    return block._replace(x=(*parts, *select_columns(block.x, range(first, block.width))))
