"""Which of several classes the rows that gaps cost are in."""

from dataclasses import replace
from functools import partial

import numpy as np

from scaleback.fitting.design import Design
from scaleback.inference.findings import LostClasses
from scaleback.rows.block import Block
from scaleback.rows.devices import Floats, host_floats
from scaleback.rows.gaps import find_gaps
from scaleback.terms.column import fills_of


def with_lost_classes(design: Design, shares: Floats) -> Design:
    """The tally's sums are of the classes' codes, which mean nothing."""
    if not (lost := design.tally.lost).rows:
        return design
    fills = fills_of(design.features.columns)
    is_fatal = np.ones(len(design.features.columns), bool) if fills is None else np.isnan(fills)
    sums = design.unfilled.total(partial(_lost_sums, len(shares), is_fatal))
    lost = lost._replace(target_sums=LostClasses(sums[0], sums[1].sum(axis=0), shares))
    return replace(design, tally=design.tally._replace(lost=lost))


def _lost_sums(count: int, is_fatal: np.ndarray, block: Block) -> Floats:
    y = host_floats(block.y)
    weights = block.host_weights()
    weighed = np.flatnonzero((weights > 0) & np.isfinite(y))
    rows, columns = find_gaps(block._replace(y=None).take(weighed))
    rows, columns = weighed[rows[is_fatal[columns]]], columns[is_fatal[columns]]
    each = np.unique(rows)
    rows, columns = np.append(rows, each), np.append(columns, np.full(len(each), block.width + 1))
    sums = np.zeros((2, count, block.width + 2))
    for power, own in enumerate(sums, 1):
        np.add.at(own, (y[rows].astype(np.intp), columns), weights[rows] ** power)
    return sums
