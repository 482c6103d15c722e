"""A block's loss, with the summary of its features under the loss's Hessian weights."""

import math
from collections.abc import Iterable
from functools import reduce

import numpy as np

from scaleback.rows.backends import backend_for, fused_backend_for
from scaleback.rows.backends.interface import LEAST_WEIGHT, RowLoss
from scaleback.rows.backends.tiles import DEVICE_TILE_ROWS, Shift
from scaleback.rows.block import Block
from scaleback.rows.devices import Floats, namespace, to_host
from scaleback.rows.summary import Summary, plus_outer, summarize, typical_row
from scaleback.solvers.equation import Equation
from scaleback.solvers.standardized import Scales

Curved = tuple[Floats, Summary]


def sums_and_summary(row_loss: RowLoss, line: Equation, x: Scales, block: Block) -> Curved:
    """`x` is of the features in all blocks."""
    if (found := in_one_reading(row_loss, line, x, block)) is not None:
        return found
    return reduce(merge_curved, (_in_two_readings(row_loss, line, own) for own in pieces_of(block)))


def pieces_of(block: Block) -> Iterable[Block]:
    """Pieces small enough to hold values for each row. On a device a block may be the table."""
    return (block,) if namespace(block.example) is np else block.split(2 * DEVICE_TILE_ROWS)


def _in_two_readings(row_loss: RowLoss, line: Equation, block: Block) -> Curved:
    sums, _, weights = backend_for(block).loss(
        block, Shift(line.anchor), line.coefficients, line.at_anchor, row_loss, False, True
    )
    assert weights is not None
    weighted = block._replace(y=None, weights=weights + LEAST_WEIGHT)
    summary = summarize(weighted)
    if (summary.unit > 1).any():  # a cell so large that even that weight would count
        (positions,) = namespace(weights).nonzero(weights)
        summary = summarize(weighted.take(to_host(positions))) if len(positions) else summary
    return sums, summary


def merge_curved(a: Curved, b: Curved) -> Curved:
    return a[0] + b[0], a[1].merge(b[1])


def in_one_reading(
    row_loss: RowLoss, line: Equation, x: Scales, block: Block, unit: float = 0.0
) -> Curved | None:
    """None where the back end can't, or the columns need `summarize`'s care to keep digits.

    With a `unit`, the summary's weights are the squares of the rows' gradients in that unit.
    """
    fused, low, high = fused_backend_for(block), x.low, x.high
    if fused is None or abs(np.frexp(high - low)[1]).max() > 200:
        return None
    origin = x.center  # reading a device's rows would mean waiting for it
    if namespace(block.example) is np:
        origin = typical_row(block._replace(y=None))
    found = fused.loss_and_moments(
        block, Shift(line.anchor), line.coefficients, line.at_anchor, row_loss, origin, unit
    )
    if found is None:
        return None
    sums, (weight, moments, cross) = found
    offset = moments / weight
    if not (offset * moments <= 0.99 * cross.diagonal()).all():
        return None
    cross = plus_outer(offset * math.sqrt(weight), -1.0, cross)
    return sums, Summary(block.size, weight, origin, offset, cross, np.ones(len(low)), low, high)
