"""Each kernel in the array API, for NumPy, SciPy sparse and any device. Results are on the host."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from scaleback.rows.backends.tiles import (
    Shift,
    dot,
    matrix,
    shifted_copy,
    tiles,
    weighted,
    with_values,
)
from scaleback.rows.block import Block
from scaleback.rows.devices import (
    Array,
    Floats,
    as_float64,
    is_sparse,
    namespace,
    to_device_of,
    to_host,
)
from scaleback.rows.double_double import DoubleDouble, slices, two_product, two_sum


class Products(NamedTuple):
    """Weighted sums over the shifted columns (`y` last), and their unshifted extremes."""

    weight: float
    sums: Floats
    cross: Floats
    """All cross-products, or only the squares."""
    low: Floats
    high: Floats

    def absorb(self, more: "Products") -> "Products":
        """The sums of both, made in this one's matrix."""
        np.add(self.cross, more.cross, out=self.cross)
        return Products(
            self.weight + more.weight,
            self.sums + more.sums,
            self.cross,
            np.minimum(self.low, more.low),
            np.maximum(self.high, more.high),
        )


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
    """`level + shifted x · slopes` for each row, left on the block's device."""
    example = block.example
    xp = namespace(example)
    moved = to_device_of(example, slopes)
    pieces = [matrix(tile.x, tile.size, shift) @ moved + level for tile in tiles(block)]
    return pieces[0] if len(pieces) == 1 else xp.concat(pieces)


def log_loss(
    block: Block, shift: Shift, slopes: Floats, level: float, curvature: bool
) -> tuple[Floats, Array | None]:
    """The weighted sums [loss, misclassified rows, gradient in the level, gradient in the slopes].

    With `curvature`, also each row's weight in the Hessian.
    """
    xp = namespace(block.y)
    moved = to_device_of(block.y, slopes)
    total = np.zeros(3 + len(slopes))
    bends = []
    for tile in tiles(block):
        rows = matrix(tile.x, tile.size, shift)
        sign = 1.0 - 2.0 * as_float64(tile.y)
        wrongness = sign * (rows @ moved + level)
        small = xp.exp(-xp.abs(wrongness))  # never overflows, however large the margin
        likelier = 1.0 / (1.0 + small)
        is_wrong = wrongness >= 0.0
        wrong = as_float64(is_wrong)
        pull = weighted(sign * xp.where(is_wrong, likelier, small * likelier), tile.weights)
        loss = xp.log1p(small) + wrong * wrongness
        total[0] += float(xp.sum(weighted(loss, tile.weights)))
        total[1] += float(xp.sum(weighted(wrong, tile.weights)))
        total[2] += float(xp.sum(pull))
        total[3:] += to_host(dot(pull, rows))
        if curvature:
            bends.append(weighted(small * likelier * likelier, tile.weights))
    return total, xp.concat(bends) if curvature else None


_ROW_BITS = 26


def residuals(block: Block, shift: Shift, vector: Floats, constant: float) -> DoubleDouble:
    """With r = constant + shifted (x, y) · vector: the weighted sums [r², r, r · each column].

    They hold about 80 bits. Shifted cells must be within ±1: cut to their leading bits, they
    multiply short slices of a vector with no rounding at all, in any order of summation.
    """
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
        pull = high
        if tile.weights is not None:
            pull, more = two_product(high, as_float64(tile.weights))
            low = weighted(low, tile.weights) + more
        pulls = slices(pull, 53 - _ROW_BITS - tile.size.bit_length(), 4)
        stacked = xp.stack([*pulls[:-1], pulls[-1] + low])
        sums = np.zeros((5, 2 + len(vector)))
        sums[:4, 1], sums[:4, 2:] = to_host(xp.sum(stacked, axis=1)), to_host(dot(stacked, head))
        sums[4, 0], sums[4, 2:] = float(xp.sum(pull * high)), to_host(pull @ tail)
        for row in sums:
            total = total.plus(DoubleDouble(row, 0.0))
    return total
