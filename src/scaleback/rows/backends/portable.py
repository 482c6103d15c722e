"""Each kernel in the array API, for NumPy, SciPy sparse and any device. Results are on the host."""

from functools import reduce

import numpy as np

from scaleback.rows.backends.interface import LossSums, Products, RowLoss
from scaleback.rows.backends.tiles import (
    Shift,
    dot,
    matrix,
    shifted_copy,
    tiles,
    weighted,
    with_values,
)
from scaleback.rows.block import Block, column_of
from scaleback.rows.devices import (
    Array,
    Floats,
    Indices,
    as_float64,
    is_sparse,
    namespace,
    to_device_of,
    to_host,
)
from scaleback.rows.double_double import DoubleDouble, slices, two_product, two_sum


def products(block: Block, shift: Shift, diagonal: bool) -> Products:
    one = _sparse_products if any(map(is_sparse, block.x)) else _dense_products
    # Wide tiles need many rows to outweigh the width² numbers that each one returns.
    least = 64 if diagonal else min(8 * block.width, 4096)
    return reduce(Products.absorb, (one(tile, shift, diagonal) for tile in tiles(block, least)))


def _dense_products(tile: Block, shift: Shift, diagonal: bool) -> Products:
    rows = shifted_copy(tile.with_target(), tile.size)
    xp = namespace(rows)
    low, high = xp.min(rows, axis=0), xp.max(rows, axis=0)
    rows -= to_device_of(rows, shift.origin)
    if shift.factor is not None:
        rows *= to_device_of(rows, shift.factor)
    if tile.weights is None:
        weight, sums = float(tile.size), xp.sum(rows, axis=0)
    else:
        weights = as_float64(tile.weights)
        weight, sums = float(xp.sum(weights)), dot(weights, rows)
        rows *= xp.sqrt(weights)[:, None]  # a symmetric product costs BLAS half as much
    cross = xp.sum(rows * rows, axis=0) if diagonal else dot(rows.T, rows)
    return Products(weight, to_host(sums), to_host(cross), to_host(low), to_host(high))


def _sparse_products(tile: Block, shift: Shift, diagonal: bool) -> Products:
    raw = matrix(tile.with_target(), tile.size)
    rows = matrix([raw], tile.size, shift)
    heavy = weighted(rows, tile.weights)
    cross = rows.multiply(heavy).sum(axis=0) if diagonal else (rows.T @ heavy).toarray()
    return Products(
        float(tile.size if tile.weights is None else tile.weights.sum(dtype=float)),
        np.ravel(heavy.sum(axis=0)),
        np.ravel(cross) if diagonal else cross,
        np.ravel(raw.min(axis=0).toarray()),
        np.ravel(raw.max(axis=0).toarray()),
    )


def margins(block: Block, shift: Shift, slopes: Floats, level: float) -> Array:
    example = block.example
    xp = namespace(example)
    moved = to_device_of(example, slopes)
    pieces = [matrix(tile.x, tile.size, shift) @ moved + level for tile in tiles(block)]
    return pieces[0] if len(pieces) == 1 else xp.concat(pieces)


def loss(
    block: Block,
    shift: Shift,
    slopes: Floats,
    level: float,
    row_loss: RowLoss,
    gradients: bool = False,
    hessian_weights: bool = False,
) -> LossSums:
    xp = namespace(block.y)
    moved, total = to_device_of(block.y, slopes), np.zeros(3 + len(slopes))
    firsts, seconds = [], []
    for tile in tiles(block):
        rows = matrix(tile.x, tile.size, shift)
        eta = rows @ moved + (level if tile.offset is None else level + tile.offset)
        terms = row_loss.terms(xp, eta, as_float64(tile.y), row_loss.parameter)
        losses, gradient, second, error = (weighted(each, tile.weights) for each in terms)
        total[:3] += [float(xp.sum(each)) for each in (losses, error, gradient)]
        total[3:] += to_host(dot(gradient, rows))
        firsts += [gradient] * gradients
        seconds += [second] * hessian_weights
    return LossSums(total, *(xp.concat(each) if each else None for each in (firsts, seconds)))


def group_sums(block: Block, shift: Shift, groupings: list[tuple[Indices, int]]) -> list[Floats]:
    weights = None if block.weights is None else to_host(as_float64(block.weights))
    tables = [np.empty((len(shift.origin) + 1, count)) for _, count in groupings]
    for j, origin in enumerate((*shift.origin, None)):
        values = weights
        if origin is not None:
            values = to_host(as_float64(column_of(block.with_target(), j))) - origin
            values = weighted(values if shift.factor is None else values * shift.factor[j], weights)
        for table, (codes, count) in zip(tables, groupings, strict=True):
            table[j] = np.bincount(codes, values, count)
    return [table.T for table in tables]


_ROW_BITS = 26


def residuals(block: Block, shift: Shift, vector: Floats, constant: float) -> DoubleDouble:
    """Cut to their leading bits, the cells multiply short slices of a vector with no rounding."""
    xp = namespace(block.y)
    bits = 53 - _ROW_BITS - len(vector).bit_length()
    cuts = to_device_of(block.y, np.stack(slices(vector, bits, 3), axis=1))
    total = DoubleDouble.zeros(2 + len(vector))
    for tile in tiles(block, most=(1 << 13 if xp is np else 1 << 18) - 1):
        rows = matrix(tile.with_target(), tile.size, shift)
        values = rows.data if is_sparse(rows) else rows
        head, tail = slices(values, _ROW_BITS, 2, largest=1.0)
        if is_sparse(rows):
            head, tail = with_values(rows, head), with_values(rows, tail)
        exact = head @ cuts
        high, low = two_sum(exact[:, 0], constant)
        high, more = two_sum(high, exact[:, 1])
        high, low = two_sum(high, low + more + exact[:, 2] + tail @ to_device_of(block.y, vector))
        heavy = high
        if tile.weights is not None:
            heavy, more = two_product(high, as_float64(tile.weights))
            low = weighted(low, tile.weights) + more
        pieces = slices(heavy, 53 - _ROW_BITS - tile.size.bit_length(), 4)
        stacked = xp.stack([*pieces[:-1], pieces[-1] + low])
        sums = np.zeros((5, 2 + len(vector)))
        sums[:4, 1], sums[:4, 2:] = to_host(xp.sum(stacked, axis=1)), to_host(dot(stacked, head))
        sums[4, 0], sums[4, 2:] = float(xp.sum(heavy * high)), to_host(heavy @ tail)
        for row in sums:
            total = total.plus(DoubleDouble(row, 0.0))
    return total
