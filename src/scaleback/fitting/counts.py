"""Spread each row's count over the folds, as that many separate rows would be spread."""

from dataclasses import replace
from functools import partial

import numpy as np

from scaleback.fitting.design import Design
from scaleback.fitting.splits import fold_summaries
from scaleback.fitting.tally import keeps_folds
from scaleback.options import Options
from scaleback.rows.block import Block
from scaleback.rows.devices import host_floats, to_device_of
from scaleback.rows.source import Source


def dealt_out(design: Design, options: Options) -> Design:
    """Split each count among the folds, so that no fold holds a whole cell of a table of counts."""
    data, folds = design.data, options.fold_count
    if options.counts is None or folds == 1 or data.weight == data.summary.rows:
        return design
    source, rows, unfilled = (
        _dealt(each, folds, data.width) for each in (data.source, design.rows, design.unfilled)
    )
    diagonal = data.is_wide or not keeps_folds(folds, data.width)
    tally = design.tally._replace(by_fold=fold_summaries(source, folds, diagonal))
    summary = data.summary._replace(rows=sum(each.rows for each in tally.by_fold if each))
    data = replace(data, source=source, summary=summary)
    return replace(design, data=data, rows=rows, unfilled=unfilled, tally=tally)


def _dealt(source: Source, folds: int, width: int) -> Source:
    dealt = source.map(partial(_deal, folds), rows=max(1024, (1 << 21) // (folds * width)))
    dealt.count = source.count * folds
    return dealt


def _deal(folds: int, block: Block) -> Block:
    """Each run of `folds` row numbers has one in every fold, in a shuffled order."""
    each, spare = np.divmod(host_floats(block.weights), folds)
    shares = each[:, None] + (np.arange(folds) < spare[:, None])
    rows, turns = np.nonzero(shares)
    copies = block.take(rows)
    weights = to_device_of(block.y, shares[rows, turns])
    return copies._replace(rows=copies.row_numbers * folds + turns, weights=weights)
