"""A block's loss, with the summary of its features under the loss's Hessian weights."""

import math

import numpy as np

from scaleback.rows.backends import backend_for
from scaleback.rows.backends.interface import LEAST_WEIGHT, RowLoss
from scaleback.rows.backends.tiles import Shift
from scaleback.rows.block import Block, gather
from scaleback.rows.devices import Floats, namespace, to_host
from scaleback.rows.summary import Summary, plus_outer, summarize
from scaleback.solvers.equation import Equation

Curved = tuple[Floats, Summary]
_WIDEST_FUSED = 100
"""Beyond it the products dwarf a second reading of the rows."""


def sums_and_summary(
    row_loss: RowLoss, line: Equation, low: Floats, high: Floats, block: Block
) -> Curved:
    """`low` and `high` bound the features in all blocks."""
    if (found := in_one_reading(row_loss, line, low, high, block)) is not None:
        return found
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
    row_loss: RowLoss, line: Equation, low: Floats, high: Floats, block: Block, unit: float = 0.0
) -> Curved | None:
    """None where the back end can't, or the columns need `summarize`'s care to keep digits.

    With a `unit`, the summary's weights are the squares of the rows' gradients in that unit.
    """
    fused = getattr(backend_for(block), "loss_and_products", None)
    if fused is None or block.width > _WIDEST_FUSED or abs(np.frexp(high - low)[1]).max() > 200:
        return None
    few = gather([block.take(np.arange(0, block.size, max(1, block.size // 9)))])
    origin = np.sort(few.x[0], axis=0)[few.size // 2]
    sums, moments, cross = fused(
        block,
        Shift(line.anchor),
        line.coefficients,
        line.at_anchor,
        row_loss,
        origin - line.anchor,
        unit,
    )
    weight = float(moments[-1])
    offset = moments[:-1] / weight
    if not (offset * moments[:-1] <= 0.99 * cross.diagonal()).all():
        return None
    cross = plus_outer(offset * math.sqrt(weight), -1.0, cross)
    return sums, Summary(block.size, weight, origin, offset, cross, np.ones(len(low)), low, high)
