"""Settle what the standard errors assume of the rows."""

import numpy as np

from scaleback.errors import ScalebackError
from scaleback.fitting.design import Design
from scaleback.inference.standard_errors import Sampling
from scaleback.options import Options
from scaleback.rows.block import Block
from scaleback.rows.devices import host_floats
from scaleback.tables.dataset import Dataset


def sampling_of(dataset: Dataset, design: Design, options: Options) -> Sampling:
    family, counted = design.family, options.counts is not None
    if counted and not design.tally.whole_weights:
        row, count = design.rows.fold(_first_fraction, min)
        raise ScalebackError(
            f"The count in {dataset.place_of(row, dataset.weights)} is {count!r}. "
            "Counts must be whole numbers; to say how much each row matters, use --weights."
        )
    kind = "cluster" if dataset.clusters else options.se
    if kind == "auto":
        weighted = options.weights is not None and not counted
        is_robust = family.robust_by_default or (weighted and not family.least_squares)
        kind = "robust" if is_robust else "classical"
    return Sampling(kind, dataset.clusters, counted)


def _first_fraction(block: Block) -> tuple[int, float] | None:
    counts = host_floats(block.weights)
    found = np.flatnonzero(counts % 1)
    return (int(block.rows[found[0]]), float(counts[found[0]])) if len(found) else None
