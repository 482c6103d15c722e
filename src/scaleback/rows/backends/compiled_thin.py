"""A few vectors times a wide matrix. BLAS would spend most of its time on copying the matrix."""

from typing import Any

import numpy as np

from scaleback.rows.backends.machine import (
    LANES,
    STEP,
    aligned_zeros,
    check_lengths,
    fma,
    kernel,
    load,
    splat,
    store,
)
from scaleback.rows.devices import Floats, Indices

_ROWS = 8


def thin_product(vectors: Floats, rows: Floats) -> Floats:
    """`vectors @ rows`, for C-ordered float64 rows. Those that no vector uses are not read."""
    check_lengths(len(rows), vectors.T)
    assert rows.flags.c_contiguous and rows.dtype == np.float64
    used, width = np.flatnonzero(vectors.any(axis=0)), rows.shape[1]
    padded, whole = np.resize(used, -(-len(used) // _ROWS) * _ROWS), width // LANES * LANES
    factors = np.zeros((len(vectors), len(padded)))
    factors[:, : len(used)] = vectors[:, used]
    product = aligned_zeros(len(vectors), whole + LANES)
    _thin_product(factors, rows.ctypes.data + 8 * width * padded, whole, product)
    product[:, whole:width] = vectors @ rows[:, whole:]
    return product[:, :width]


@kernel
def _thin_product(factors: Floats, addresses: Indices, width: int, product: Floats) -> None:
    for i in range(0, len(addresses), _ROWS):
        for at in range(0, 8 * width, STEP):
            first, second = _four(addresses, i, at), _four(addresses, i + 4, at)
            for k in range(len(factors)):
                out = np.int64(product.ctypes.data) + k * product.strides[0] + at
                total = _plus(factors[k, i:], first, load(out))
                store(out, _plus(factors[k, i + 4 :], second, total))


@kernel
def _four(addresses: Indices, i: int, at: int) -> Any:
    a, b, c, d = addresses[i], addresses[i + 1], addresses[i + 2], addresses[i + 3]
    return load(a + at), load(b + at), load(c + at), load(d + at)


@kernel
def _plus(factors: Floats, four: Any, total: Any) -> Any:
    total = fma(splat(factors[1]), four[1], fma(splat(factors[0]), four[0], total))
    return fma(splat(factors[3]), four[3], fma(splat(factors[2]), four[2], total))
