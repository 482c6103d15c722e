"""Fill gaps with their column's mean, and pass over the rows that stay incomplete."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from scaleback.rows.block import Block
from scaleback.rows.devices import Floats
from scaleback.rows.gaps import check_weights, filled, find_gaps, without
from scaleback.rows.source import Source
from scaleback.rows.summary import Summary, summarize_around_gaps
from scaleback.terms.column import Column, fills_of


def with_fills(rows: Source, columns: Sequence[Column]) -> Sequence[Column]:
    """Each numeric column's mean, over the rows that filling makes usable."""
    unfillable = [j for j, column in enumerate(columns) if column.kind == "category"]
    usable = rows.map(partial(_fillable, [*unfillable, len(columns)]))
    summary = usable.try_fold(summarize_around_gaps, Summary.merge)
    if summary is None:
        return columns
    known = np.broadcast_to(summary.weight > 0, len(summary.mean))
    return tuple(
        column._replace(fill=mean) if has and column.kind != "category" else column
        for column, mean, has in zip(columns, summary.mean.tolist(), known, strict=False)
    )


def _fillable(unfillable: list[int], block: Block) -> Block:
    gaps = find_gaps(block)
    lost = gaps.rows[np.isin(gaps.columns, unfillable)]
    return without(block, np.append(lost, check_weights(block)[0]))


def complete_rows(rows: Source, columns: Sequence[Column]) -> Source:
    return rows.map(partial(_complete, fills_of(columns)))


def _complete(fills: Floats | None, block: Block) -> Block:
    if fills is not None:
        block = filled(block, fills)
    return without(block, np.append(find_gaps(block).rows, check_weights(block)[0]))
