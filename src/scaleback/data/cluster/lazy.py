"""Dask arrays as sources of blocks, and lazy results from them."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

import dask
import dask.array as da
import numpy as np

from scaleback.core.block import Array, Block
from scaleback.core.cluster import DaskSource
from scaleback.core.source import LARGE_CELLS
from scaleback.data.arrays import as_array, code_labels, labels_in


def lazy_source(x: Array, y: Array | None, weights: Array | None) -> DaskSource:
    x = _whole_rows(x)
    sizes = x.chunks[0]
    beside_x = [
        [None] * len(sizes) if each is None else _cut(da.asarray(each), sizes)
        for each in (y, weights)
    ]
    make = dask.delayed(partial(_block, x.size >= 64 * LARGE_CELLS), pure=True)
    rows = zip(accumulate(sizes, initial=0), x.to_delayed().ravel(), *beside_x, strict=False)
    blocks = [make(*parts) for parts, size in zip(rows, sizes, strict=True) if size]
    return DaskSource(blocks, x.shape[0])


def _whole_rows(x: Array) -> Array:
    return x if len(x.chunks[1]) == 1 else x.rechunk({1: -1})


def _cut(vector: Array, sizes: tuple[int, ...]) -> list[Any]:
    """Delayed pieces of these sizes. Dask's `rechunk` is not asked to make empty ones."""
    if vector.chunks[0] == sizes:
        return list(vector.to_delayed())
    pieces = iter(vector.rechunk((tuple(size for size in sizes if size),)).to_delayed())
    return [next(pieces) if size else None for size in sizes]


def _block(large: bool, start: int, x: Array, y: Array | None, weights: Array | None) -> Block:
    y, weights = (None if each is None else as_array(each, "y") for each in (y, weights))
    return Block((as_array(x, "X"),), range(start, start + x.shape[0]), y, weights, large)


def lazy_codes(y: Any) -> tuple[Array, tuple[Any, ...]]:
    """A lazy text target as codes. Only each chunk's distinct labels reach the client."""
    y = as_array(y, "y")
    found = dask.compute(*(dask.delayed(_labels)(chunk) for chunk in y.to_delayed().ravel()))
    labels = labels_in(np.array([label for some in found for label in some], dtype=object))
    return y.map_blocks(partial(_codes, labels), meta=np.empty((0,) * y.ndim, "f4")), labels


def _labels(chunk: Array) -> tuple[Any, ...]:
    return labels_in(np.asarray(chunk))


def _codes(labels: tuple[Any, ...], chunk: Array) -> Array:
    return code_labels(np.asarray(chunk), labels)


def lazy_map(x: Array, compute: Callable[[Block], Array], meta: Array) -> Array:
    x = _whole_rows(x)
    chunks = (x.chunks[0], *((size,) for size in meta.shape[1:]))
    dropped = [1] if meta.ndim == 1 else []
    return x.map_blocks(
        partial(_compute, compute, meta), chunks=chunks, drop_axis=dropped, meta=meta
    )


def _compute(
    compute: Callable[[Block], Array], meta: Array, x: Array, block_info: Any = None
) -> Array:
    if not x.shape[0]:
        return meta
    start = block_info[0]["array-location"][0][0] if block_info else 0
    return compute(_block(False, start, x, None, None))


def lazy_transform(x: Array, transform: Callable[[Array], Array]) -> Array:
    x = _whole_rows(x)
    return x.map_blocks(transform, meta=transform(np.empty((0, x.shape[1]), x.dtype)))
