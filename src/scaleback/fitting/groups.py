"""Leave out the rows that lack a cluster or an absorbed level."""

from dataclasses import replace

import numpy as np

from scaleback.errors import ScalebackError
from scaleback.options import Options
from scaleback.rows.block import Block
from scaleback.rows.gaps import without
from scaleback.tables.dataset import NO_GROUP, Dataset


def with_groups(dataset: Dataset, options: Options) -> Dataset:
    """The dataset less the rows that lack a group, which no fill could stand in for."""
    gaps = dataset.source.try_fold(_count_gaps, _merge_gaps) if dataset.groups else None
    if gaps is None:
        return dataset
    (row, column), (lost, *counts) = gaps[0], gaps[1].tolist()
    if options.missing == "error":
        name = dataset.groups[column]
        raise ScalebackError(
            f"Column {name!r} is missing in {dataset.place_of(row, name)}. Fill "
            "it in, or use --missing drop."
        )
    by_column = dict(zip(dataset.groups, counts, strict=True))
    if 2 * lost > dataset.source.count:
        name = max(by_column, key=by_column.__getitem__)
        what, option = ("clusters", "--se") if name in dataset.clusters else ("levels", "--absorb")
        raise ScalebackError(
            f"Missing {what} would cost {lost:,} of {dataset.source.count:,} rows. Fill in "
            f"{name!r}, or choose another {option}."
        )
    source = dataset.source.map(_without_gaps)
    lost, by_column = lost + dataset.ungrouped_rows, dataset.group_gaps | by_column
    return replace(dataset, source=source, ungrouped_rows=lost, group_gaps=by_column)


_Gaps = tuple[tuple[int, int], np.ndarray]
"""The first gap's row and column; how many rows lack any group, then each."""


def _count_gaps(block: Block) -> _Gaps | None:
    if all(keys.min() > NO_GROUP for keys in block.groups):
        return None
    gaps = np.equal(block.groups, NO_GROUP)
    lacking = gaps.any(axis=0)
    at = int(lacking.argmax())
    first = int(block.rows[at]), int(gaps[:, at].argmax())
    return first, np.append(lacking.sum(), gaps.sum(axis=1))


def _merge_gaps(a: _Gaps, b: _Gaps) -> _Gaps:
    return a[0], a[1] + b[1]


def _without_gaps(block: Block) -> Block:
    return without(block, np.flatnonzero(np.equal(block.groups, NO_GROUP).any(axis=0)))
