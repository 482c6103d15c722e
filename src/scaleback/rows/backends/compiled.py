"""SIMD twins of the kernels in `portable`, which says what each one computes.

Each copies `TILE` rows at a time into a column-major tile and works on `LANES` rows at once.
Sums stay spread over the lanes until the block ends.
"""

import math
from functools import reduce
from typing import Any

import numpy as np

from scaleback.rows.backends.machine import (
    COLUMN,
    LANES,
    PITCH,
    STEP,
    TILE,
    Lanes,
    Layout,
    aligned_zeros,
    as_exponent,
    check_lengths,
    fill,
    fma,
    if_less,
    kernel,
    layout_of,
    load,
    look_ahead,
    scratch,
    splat,
    store,
)
from scaleback.rows.backends.portable import Products
from scaleback.rows.backends.tiles import Shift
from scaleback.rows.block import Block, width_of
from scaleback.rows.devices import Array, Floats
from scaleback.rows.double_double import DoubleDouble

_WIDEST = 500
"""Past this many columns BLAS is the faster way to multiply."""
_BLAS_ROWS = 4200


def _inputs(block: Block, parts: tuple[Array, ...], shift: Shift) -> tuple[Any, list[Array]]:
    """The arguments that every kernel starts with. In the tile, weights follow the parts."""
    columns = parts if block.weights is None else (*parts, block.weights)
    check_lengths(block.size, *columns)
    layout, alive = layout_of(columns)
    tile = scratch(width_of(parts) + 4)
    tile[width_of(parts)] = 1.0
    shifts = np.ones((2, len(shift.origin)))
    shifts[0] = shift.origin
    if shift.factor is not None:
        shifts[1] = shift.factor
    return (layout, block.size, shifts, tile), alive


@kernel
def _next_tile(layout: Layout, start: int, size: int, tile: Floats) -> np.int64:
    """Fill the tile, giving rows past the end no weight. Returns its address."""
    count = min(TILE, size - start)
    fill(layout, start, count, tile)
    for i in range(count, TILE):
        tile[len(tile) - 4, i] = 0.0
    return np.int64(tile.ctypes.data)


@kernel
def _add_to(address: int, value: Lanes) -> None:
    store(address, load(address) + value)


def products(block: Block, shift: Shift, diagonal: bool) -> Products:
    if diagonal or block.width <= _WIDEST:
        return _tiled_products(block, shift, diagonal, np.empty((0, 0)))
    # The kernel shifts the rows into a buffer, and BLAS multiplies them.
    rows = -(-block.size // -(-block.size // _BLAS_ROWS))
    buffer = aligned_zeros(len(shift.origin), -(-rows // TILE) * TILE + LANES)

    def by_blas(tile: Block) -> Products:
        found, shifted = _tiled_products(tile, shift, True, buffer), buffer[:, : tile.size]
        if tile.weights is not None:
            shifted *= np.sqrt(tile.weights, dtype=np.float64)
        return found._replace(cross=shifted @ shifted.T)

    return reduce(Products.absorb, map(by_blas, block.split(rows)))


def _tiled_products(block: Block, shift: Shift, diagonal: bool, copy: Floats) -> Products:
    check_lengths(width_of(block.with_target()), shift.origin)
    inputs, _alive = _inputs(block, block.with_target(), shift)
    width = len(shift.origin)
    groups = 0 if diagonal else -(-width // 4)
    totals = aligned_zeros(width + 1, 4, LANES)
    totals[:, 2], totals[:, 3] = np.inf, -np.inf
    pairs = aligned_zeros(groups * (groups + 1) // 2, 4, 4, LANES)
    cross = np.empty((4 * groups, 4 * groups))
    weighs = block.weights is not None
    _products(*inputs, scratch(width + 3), weighs, totals, pairs, cross, copy)
    sums = totals[:, :2].sum(axis=2)
    return Products(
        float(sums[width, 0]),
        sums[:width, 0],
        sums[:width, 1] if diagonal else cross[:width, :width],
        totals[:width, 2].min(axis=1),
        totals[:width, 3].max(axis=1),
    )


@kernel
def _products(
    layout: Layout,
    size: int,
    shifts: Floats,
    tile: Floats,
    heavy: Floats,
    weighs: bool,
    totals: Floats,
    pairs: Floats,
    cross: Floats,
    copy: Floats,
) -> None:
    width, groups = shifts.shape[1], len(cross) // 4
    for start in range(0, size, TILE):
        right = _next_tile(layout, start, size, tile)
        apart = weighs or start + TILE > size  # otherwise one tile is both factors
        left = np.int64(heavy.ctypes.data) if apart else right
        weights = right + width * PITCH
        for j in range(width):
            out = np.int64(totals.ctypes.data) + 4 * STEP * j
            total, squares = splat(0.0), splat(0.0)
            low, high = load(out + 2 * STEP), load(out + 3 * STEP)
            origin, factor = splat(shifts[0, j]), splat(shifts[1, j])
            for at in range(0, COLUMN, STEP):
                look_ahead(layout, j, start, at)
                cells = load(right + j * PITCH + at)
                low, high = if_less(cells, low, cells, low), if_less(high, cells, cells, high)
                cells = weighed = store(right + j * PITCH + at, (cells - origin) * factor)
                if len(copy):
                    store(np.int64(copy.ctypes.data) + j * copy.strides[0] + 8 * start + at, cells)
                if apart:
                    weighed = store(left + j * PITCH + at, cells * load(weights + at))
                total, squares = total + weighed, fma(weighed, cells, squares)
            _add_to(out, total)
            _add_to(out + STEP, squares)
            store(out + 2 * STEP, low)
            store(out + 3 * STEP, high)
        total = splat(0.0)
        for at in range(0, COLUMN, STEP):
            total = total + load(weights + at)
        _add_to(np.int64(totals.ctypes.data) + 4 * STEP * width, total)
        out = np.int64(pairs.ctypes.data)
        for a in range(groups):
            for b in range(a + 1):
                _four_by_four(left + 4 * a * PITCH, right + 4 * b * PITCH, out)
                out += 16 * STEP
    for i in range(4 * groups):
        for j in range(i + 1):
            entry = 0.0
            for lane in range(LANES):
                entry += pairs[i // 4 * (i // 4 + 1) // 2 + j // 4, i % 4, j % 4, lane]
            cross[i, j] = cross[j, i] = entry


@kernel
def _four_by_four(left: Any, right: Any, out: Any) -> None:
    """The products of four columns with four columns, all sixteen sums held in registers."""
    zero = splat(0.0)
    first = second = third = fourth = (zero, zero, zero, zero)
    for at in range(0, COLUMN, STEP):
        four = (
            load(right + at),
            load(right + at + PITCH),
            load(right + at + 2 * PITCH),
            load(right + at + 3 * PITCH),
        )
        first = _times_four(load(left + at), four, first)
        second = _times_four(load(left + at + PITCH), four, second)
        third = _times_four(load(left + at + 2 * PITCH), four, third)
        fourth = _times_four(load(left + at + 3 * PITCH), four, fourth)
    _add_four(out, first)
    _add_four(out + 4 * STEP, second)
    _add_four(out + 8 * STEP, third)
    _add_four(out + 12 * STEP, fourth)


@kernel
def _times_four(one: Lanes, four: Any, sums: Any) -> Any:
    return (
        fma(one, four[0], sums[0]),
        fma(one, four[1], sums[1]),
        fma(one, four[2], sums[2]),
        fma(one, four[3], sums[3]),
    )


@kernel
def _add_four(out: Any, sums: Any) -> None:
    _add_to(out, sums[0])
    _add_to(out + STEP, sums[1])
    _add_to(out + 2 * STEP, sums[2])
    _add_to(out + 3 * STEP, sums[3])


def margins(block: Block, shift: Shift, slopes: Floats, level: float) -> Array:
    check_lengths(block.width, shift.origin, slopes)
    inputs, _alive = _inputs(block._replace(weights=None), block.x, shift)
    out = np.empty(block.size + TILE)
    _margins(*inputs, np.array(slopes), float(level), out)
    return out[: block.size]


@kernel
def _margins(
    layout: Layout,
    size: int,
    shifts: Floats,
    tile: Floats,
    slopes: Floats,
    level: float,
    out: Floats,
) -> None:
    for start in range(0, size, TILE):
        cells = _next_tile(layout, start, size, tile)
        _tile_margins(
            layout, start, cells, shifts, slopes, level, np.int64(out.ctypes.data) + 8 * start
        )


@kernel
def _tile_margins(
    layout: Layout, start: int, cells: Any, shifts: Floats, slopes: Floats, level: float, out: Any
) -> None:
    """Shift the tile in place, and write its margins to `out`."""
    for at in range(0, COLUMN, STEP):
        store(out + at, splat(level))
    for j in range(len(slopes)):
        column = cells + j * PITCH
        origin, factor, slope = splat(shifts[0, j]), splat(shifts[1, j]), splat(slopes[j])
        for at in range(0, COLUMN, STEP):
            look_ahead(layout, j, start, at)
            shifted = store(column + at, (load(column + at) - origin) * factor)
            store(out + at, fma(shifted, slope, load(out + at)))


def log_loss(
    block: Block, shift: Shift, slopes: Floats, level: float, curvature: bool
) -> tuple[Floats, Array | None]:
    check_lengths(width_of(block.with_target()) - 1, shift.origin, slopes)
    inputs, _alive = _inputs(block, block.with_target(), shift)
    totals = aligned_zeros(3 + len(slopes), LANES)
    bends = np.empty(block.size + TILE if curvature else 0)
    _log_loss(*inputs, np.array(slopes), float(level), totals, bends)
    return totals.sum(axis=1), bends[: block.size] if curvature else None


@kernel
def _log_loss(
    layout: Layout,
    size: int,
    shifts: Floats,
    tile: Floats,
    slopes: Floats,
    level: float,
    totals: Floats,
    bends: Floats,
) -> None:
    width, out = len(slopes), np.int64(totals.ctypes.data)
    zero, one = splat(0.0), splat(1.0)
    for start in range(0, size, TILE):
        cells = _next_tile(layout, start, size, tile)
        targets = cells + width * PITCH
        weights, pulls, smalls = targets + PITCH, targets + 2 * PITCH, targets + 3 * PITCH
        _tile_margins(layout, start, cells, shifts, slopes, level, pulls)
        for at in range(0, COLUMN, STEP):
            margin = load(pulls + at)
            store(smalls + at, _exp(if_less(margin, zero, margin, zero - margin)))
        losses, wrong, pulled = zero, zero, zero
        for at in range(0, COLUMN, STEP):
            sign, weight = fma(splat(-2.0), load(targets + at), one), load(weights + at)
            wrongness, small = sign * load(pulls + at), load(smalls + at)
            likelier = one / (one + small)
            unlikelier = small * likelier
            loss = _log1p(small) + if_less(wrongness, zero, zero, wrongness)
            losses = fma(weight, loss, losses)
            wrong = wrong + if_less(wrongness, zero, zero, weight)
            pull = weight * sign * if_less(wrongness, zero, unlikelier, likelier)
            pulled = pulled + store(pulls + at, pull)
            if len(bends):
                store(np.int64(bends.ctypes.data) + 8 * start + at, weight * likelier * unlikelier)
        _add_to(out, losses)
        _add_to(out + STEP, wrong)
        _add_to(out + 2 * STEP, pulled)
        for j in range(width):
            total = zero
            for at in range(0, COLUMN, STEP):
                total = fma(load(cells + j * PITCH + at), load(pulls + at), total)
            _add_to(out + (3 + j) * STEP, total)


_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_ATANH_SERIES = tuple(2 / (2 * power + 1) for power in range(9, -1, -1))
_LN2 = math.log(2)
_LN2_ERROR = 2.3190468138462996e-17
_ROUNDER = 1.5 * 2.0**52 + 1023


@kernel
def _exp(x: Lanes) -> Lanes:
    """e to the x, for x ≤ 0: a power of two times a series in what is left."""
    x = if_less(x, splat(-700.0), splat(-700.0), x)
    rounded = fma(x, splat(1 / _LN2), splat(_ROUNDER))
    power = rounded - splat(_ROUNDER)
    rest = fma(power, splat(-_LN2_ERROR), fma(power, splat(-_LN2), x))
    series = splat(0.0)
    for term in _EXP_SERIES:
        series = fma(series, rest, splat(term))
    return series * as_exponent(rounded)


@kernel
def _log1p(x: Lanes) -> Lanes:
    """log(1 + x) for x from 0 to 1, as 2·atanh of a number below 0.18."""
    zero, middle = splat(0.0), splat(math.sqrt(2) - 1)
    halved = if_less(x, middle, zero, splat(1.0))
    ratio = (x - halved) / (x + splat(2.0) + halved)
    square, series = ratio * ratio, zero
    for term in _ATANH_SERIES:
        series = fma(series, square, splat(term))
    return fma(series, ratio, halved * splat(_LN2))


def residuals(block: Block, shift: Shift, vector: Floats, constant: float) -> DoubleDouble:
    check_lengths(width_of(block.with_target()), shift.origin, vector)
    inputs, _alive = _inputs(block, block.with_target(), shift)
    totals = aligned_zeros(2 + len(vector), 2, LANES)
    _residuals(*inputs, np.array(vector), float(constant), totals)
    lanes = totals.reshape(len(totals), -1).tolist()
    high = [math.fsum(row) for row in lanes]
    low = [math.fsum([*row, -total]) for row, total in zip(lanes, high, strict=True)]
    return DoubleDouble(np.array(high), np.array(low))


@kernel
def _residuals(
    layout: Layout,
    size: int,
    shifts: Floats,
    tile: Floats,
    vector: Floats,
    constant: float,
    totals: Floats,
) -> None:
    width, out, zero = len(vector), np.int64(totals.ctypes.data), splat(0.0)
    for start in range(0, size, TILE):
        cells = _next_tile(layout, start, size, tile)
        weights = cells + width * PITCH
        highs, lows, ones = weights + PITCH, weights + 2 * PITCH, weights + 3 * PITCH
        for at in range(0, COLUMN, STEP):
            store(highs + at, splat(constant))
            store(lows + at, zero)
        for j in range(width):
            column = cells + j * PITCH
            origin, factor, slope = splat(shifts[0, j]), splat(shifts[1, j]), splat(vector[j])
            for at in range(0, COLUMN, STEP):
                look_ahead(layout, j, start, at)
                shifted = store(column + at, (load(column + at) - origin) * factor)
                high, low = _add_product(load(highs + at), load(lows + at), shifted, slope)
                store(highs + at, high)
                store(lows + at, low)
        squares = zero
        for at in range(0, COLUMN, STEP):
            weight = load(weights + at)
            residual, low = _add_product(load(highs + at), zero, load(lows + at), splat(1.0))
            pull, low = _add_product(zero, low * weight, residual, weight)
            squares = fma(store(highs + at, pull), residual, squares)
            store(lows + at, low)
            store(ones + at, splat(1.0))  # its product is the sum of r
        _add_to(out, squares)
        for j in range(width + 1):
            sums = out + 2 * STEP * (1 if j == width else 2 + j)
            column = ones if j == width else cells + j * PITCH
            high, low = load(sums), load(sums + STEP)
            for at in range(0, COLUMN, STEP):
                shifted = load(column + at)
                high, low = _add_product(high, low, shifted, load(highs + at))
                low = fma(shifted, load(lows + at), low)
            store(sums, high)
            store(sums + STEP, low)


@kernel
def _add_product(high: Lanes, low: Lanes, a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """`high + low + a · b`, with both roundings kept in the low part."""
    product = a * b
    total = high + product
    added = total - high
    lost = (high - (total - added)) + (product - added)
    return total, low + (lost + fma(a, b, splat(0.0) - product))
