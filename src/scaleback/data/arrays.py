"""Arrays as input: NumPy, SciPy sparse, Dask, and anything on a device that has the array API."""

import os
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from scaleback.core.block import Array, Block, beside, is_sparse, namespace, to_host
from scaleback.core.features import Column
from scaleback.core.source import LocalSource, Source
from scaleback.core.threads import in_order
from scaleback.data.dataset import Dataset
from scaleback.errors import ScalebackError, UsageError
from scaleback.options import MAX_FEATURES, Options

_HOST = "cpu"


def is_table(data: Any) -> bool:
    """Whether `data` is a path, some paths or a data frame, rather than an array."""
    if isinstance(data, np.ndarray):
        return False
    if isinstance(data, list | tuple):
        return bool(data) and isinstance(data[0], str | os.PathLike)
    kind = type(data)
    return isinstance(data, str | os.PathLike) or hasattr(kind, "columns")


def is_lazy(data: Any) -> bool:
    return hasattr(data, "__dask_graph__")


def as_array(data: Any, name: str) -> Array:
    """Real numbers, without a copy where they are that already."""
    if type(data) is np.ndarray and data.dtype.kind in "fiub":
        return data
    if is_sparse(data):
        return _canonical(data, name)
    if is_lazy(data):
        lazy = data if hasattr(data, "chunks") else data.to_dask_array(lengths=True)
        return lazy.copy().compute_chunk_sizes() if np.isnan(lazy.shape).any() else lazy
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(data, torch.Tensor):
        data = data.detach()
        if data.device.type == _HOST:  # NumPy shares its memory, but has no bfloat16
            data = (data.float() if data.dtype == torch.bfloat16 else data).numpy()
    if _is_on_device(data):
        if not namespace(data).isdtype(data.dtype, ("bool", "integral", "real floating")):
            raise ScalebackError(f"{name} must hold real numbers, not {data.dtype}.")
        return data
    try:
        if isinstance(data, np.ndarray) and hasattr(data, "mask"):
            data = np.ma.filled(data.astype(np.float64), np.nan)
        array = np.asarray(data)
        if array.dtype.kind in "cmMV":
            raise TypeError(f"its dtype is {array.dtype}")
        return array if array.dtype.kind in "fiub" else array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ScalebackError(
            f"{name} must be a rectangle of real numbers ({error}). For text columns or dates, "
            "pass a data frame."
        ) from None


def of_the_kind(given: Any, result: Array) -> Array:
    """Hand a result back in the form that `as_array` took its input out of."""
    if is_sparse(result):
        return type(given)(result)
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(given, torch.Tensor) and isinstance(result, np.ndarray):
        return torch.from_numpy(result)
    return result


def _is_on_device(data: Any) -> bool:
    return (
        hasattr(data, "__dlpack_device__")
        and hasattr(data, "device")
        and not isinstance(data, np.ndarray)
    )


def _canonical(data: Any, name: str) -> Array:
    """CSR with no cell stored twice."""
    from scipy.sparse import csr_array

    if data.dtype.kind not in "fiub":
        raise ScalebackError(f"{name} must hold real numbers, not {data.dtype}.")
    rows = csr_array(data if data.ndim == 2 else data.reshape(-1, 1))
    if not (data if data.format == "csr" and data.ndim == 2 else rows).has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def as_matrix(data: Any, width: int | None = None) -> Array:
    """Rows by columns. A vector is one column, or one row where `width` says so."""
    x = as_array(data, "X")
    if x.ndim == 0 and width == 1:
        x = x.reshape(1)
    if x.ndim == 1:
        x = x[:, None] if width in (None, 1) else x[None, :]
    if x.ndim != 2:
        raise ScalebackError(f"X must have rows and columns, but its shape is {tuple(x.shape)}.")
    if width is not None and x.shape[1] != width:
        raise ScalebackError(f"X has {x.shape[1]} columns, but {width} were fitted.")
    return x


def array_dataset(data: Any, y: Any, options: Options) -> Dataset:
    x = as_matrix(data)
    size, width = x.shape
    if not size or not width:
        raise ScalebackError(f"X is empty: it has {size} rows and {width} columns.")
    if width > MAX_FEATURES and y is not None:
        raise ScalebackError(f"X has {width:,} features, and the limit is {MAX_FEATURES:,}.")
    columns = _numbered(width) if options.names is None else _named(options.names, width)
    target, labels = None, ()
    if y is not None:
        name = getattr(y, "name", None)
        name = name if isinstance(name, str) and name and not hasattr(y, "chunks") else "y"
        y, labels = _coded(y)
        y = _vector(y, "y", x)
        target = Column(name, "category", tuple(map(str, labels))) if labels else Column(name)
    weights = None
    if isinstance(options.weights, str | int):
        raise UsageError("An array has no column names: give weights as an array.")
    if options.weights is not None:
        weights = _vector(as_array(options.weights, "weights"), "weights", x)
    source: Source
    if is_lazy(x):
        from scaleback.data.cluster.lazy import lazy_source

        source = lazy_source(x, y, weights)
    else:
        source = LocalSource.of(Block((x,), range(size), y, weights))
    return Dataset(source, columns, target, labels, named=options.names is not None)


@lru_cache(maxsize=16)
def _numbered(width: int) -> tuple[Column, ...]:
    return tuple(Column(f"x{j + 1}") for j in range(width))


def _named(names: Sequence[str], width: int) -> tuple[Column, ...]:
    if len(names) != width or len(set(names)) != width:
        raise UsageError(f"names must be {width} different names, one for each column of X.")
    return tuple(Column(str(name)) for name in names)


def _coded(y: Any) -> tuple[Array, tuple[Any, ...]]:
    """The target as numbers, and its labels if it had any."""
    if is_lazy(y) and np.dtype(getattr(y.dtype, "type", object)).kind not in "fiub":
        from scaleback.data.cluster.lazy import lazy_codes

        return lazy_codes(y)
    if not (is_lazy(y) or hasattr(y, "device") or is_sparse(y)):
        y = np.asanyarray(y)
    if isinstance(y, np.ndarray) and y.dtype.kind in "OUST":
        labels = labels_in(y)
        if all(isinstance(label, bool | np.bool_) for label in labels):
            labels = (False, True)
        elif not any(isinstance(label, str | bytes) for label in labels):
            return as_array([v if _is_present(v) else None for v in y.ravel()], "y").reshape(
                y.shape
            ), ()
        return code_labels(y, labels), labels
    y = as_array(y, "y")
    boolean = (
        y.dtype == bool if isinstance(y.dtype, np.dtype) else namespace(y).isdtype(y.dtype, "bool")
    )
    return y, (False, True) if boolean else ()


def _is_present(value: Any) -> bool:
    """NaN differs from itself, and pandas' NA gives no plain answer."""
    same = value == value
    return value is not None and (same is True or same is np.True_) and value != ""


def labels_in(y: Array) -> tuple[Any, ...]:
    return tuple(sorted(filter(_is_present, set(y.ravel().tolist())), key=str))


def code_labels(y: Array, labels: tuple[Any, ...]) -> Array:
    codes = {label: float(code) for code, label in enumerate(labels)}
    cells = y.ravel().tolist()
    return np.array([codes.get(cell, np.nan) for cell in cells], np.float32).reshape(y.shape)


def _vector(values: Array, name: str, x: Array) -> Array:
    """One value per row of `x`, where `x` lives."""
    if values.ndim == 2 and values.shape[1] == 1:
        values = to_host(values)[:, 0] if is_sparse(values) else values[:, 0]
    if values.ndim != 1 or values.shape[0] != x.shape[0]:
        raise ScalebackError(
            f"{name} must hold one value for each of X's {x.shape[0]:,} rows, but its shape is "
            f"{tuple(values.shape)}."
        )
    if is_lazy(x) or (type(values) is type(x) and values.device == x.device):
        return values
    return beside(x, values.compute() if is_lazy(values) else to_host(values))


def map_rows(x: Array, compute: Callable[[Block], Array], meta: Array) -> Array:
    """`compute`'s results for all rows, where `x` lives. `meta` is an empty result."""
    if is_lazy(x):
        from scaleback.data.cluster.lazy import lazy_map

        return lazy_map(x, compute, meta)
    if not x.shape[0]:
        return meta
    source = LocalSource.of(Block((x,), range(x.shape[0])))
    blocks: Any = source.blocks
    if len(blocks) == 1:
        return compute(blocks[0])
    if namespace(x) is not np:
        return namespace(x).concat([compute(block) for block in blocks])
    out = np.empty((x.shape[0], *meta.shape[1:]), meta.dtype)

    def fill(block: Block) -> None:
        for piece in block.split(
            block.size if is_sparse(x) else max(1024, (1 << 21) // x.shape[1])
        ):
            out[piece.rows[0] : piece.rows[-1] + 1] = compute(piece)

    list(in_order(fill, blocks))
    return out
