"""Settle what the standard errors assume, and which rows those assumptions cost."""

from dataclasses import replace

import numpy as np

from scaleback.errors import ScalebackError
from scaleback.fitting.design import Design
from scaleback.inference.standard_errors import Sampling
from scaleback.options import Options
from scaleback.rows.block import Block
from scaleback.rows.devices import as_float64, to_host
from scaleback.rows.gaps import without
from scaleback.tables.dataset import NO_GROUP, Dataset


def sampling_of(dataset: Dataset, design: Design, options: Options) -> Sampling:
    family, counted = design.family, options.counts is not None
    if counted and not design.tally.whole_weights:
        row, count = design.rows.fold(_first_fraction, min)
        raise ScalebackError(
            f"The count in row {row + 1:,} ({dataset.locate(row, dataset.weights)}) is {count!r}. "
            "Counts must be whole numbers; to say how much each row matters, use --weights."
        )
    kind = "cluster" if dataset.clusters else options.se
    if kind == "auto":
        weighted = options.weights is not None and not counted
        is_robust = family.robust_by_default or (weighted and not family.least_squares)
        kind = "robust" if is_robust else "classical"
    return Sampling(kind, dataset.clusters, counted)


def _first_fraction(block: Block) -> tuple[int, float] | None:
    counts = to_host(as_float64(block.weights))
    found = np.flatnonzero(counts % 1)
    return (int(block.rows[found[0]]), float(counts[found[0]])) if len(found) else None


def with_groups(dataset: Dataset, options: Options) -> Dataset:
    """The dataset less the rows that lack a group, which no fill could stand in for."""
    gaps = dataset.source.try_fold(_count_gaps, _merge_gaps) if dataset.groups else None
    if gaps is None:
        return dataset
    (row, way), (lost, *counts) = gaps[0], gaps[1].tolist()
    if options.missing == "error":
        name = dataset.groups[way]
        raise ScalebackError(
            f"Column {name!r} is missing in row {row + 1:,} ({dataset.locate(row, name)}). Fill "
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
