"""Send each kind of input to its reader. Only tables need polars, so it is imported late."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from scaleback.core.block import Array, Block
from scaleback.data.arrays import array_dataset, as_matrix, is_lazy, is_table, map_rows
from scaleback.data.dataset import Dataset, Progress, Schema
from scaleback.errors import ScalebackError, UsageError
from scaleback.options import Options


def open_dataset(
    data: Any, y: Any, options: Options, progress: Progress | None = None, target: bool = True
) -> AbstractContextManager[Dataset]:
    """The rows to fit, or with `target` off, the numeric columns to scale."""
    picks_columns = options.target is not None or options.features is not None
    if picks_columns or options.ignore or options.categorical or options.missing_value:
        data = data if is_table(data) else _as_frame(data, options.names)
    if isinstance(data, Mapping):
        data = _as_frame(data, None)
    if is_table(data):
        from scaleback.data import tables

        if target:
            return tables.read_dataset(data, options, y=y, progress=progress)
        return tables.read_numeric(data, options, progress=progress)
    if target and y is None:
        raise UsageError("Give the target: fit(X, y), or a file or data frame that holds it.")
    if options.cluster is not None:
        raise UsageError("cluster is for files. A Dask array runs on your own scheduler.")
    return nullcontext(array_dataset(data, y, options))


def apply_to_rows(
    data: Any, schema: Schema, options: Options, compute: Callable[[Block], Array], meta: Array
) -> Array:
    """`compute` of the schema's columns, for every row of an array or a table."""
    if isinstance(data, Mapping):
        data = _as_frame(data, None)
    if not is_table(data):
        names = _names_to_read_by(data, schema)
        if names is None:
            return map_rows(as_matrix(data, len(schema.columns)), compute, meta)
        data = _as_frame(data, names)
    from scaleback.data import tables

    return tables.apply_blocks(data, schema, options, compute)


def _names_to_read_by(array: Any, schema: Schema) -> list[str] | None:
    """Names for an array that holds more than the plain numbers of the schema's columns."""
    own = [column.name for column in schema.columns]
    if schema.layout and np.ndim(array) == 2 and np.shape(array)[1] != len(own):
        for names in (schema.layout, [name for name in schema.layout if name != schema.target]):
            if len(names) == np.shape(array)[1]:
                return list(names)
    coded = schema.missing_value or any(column.levels for column in schema.columns)
    return own if coded else None


def _as_frame(data: Any, names: Any) -> Any:
    """Rows or a mapping as a data frame, whose reader knows about column roles."""
    import polars as pl

    if isinstance(data, Mapping):
        cells = {str(k): [v] if np.ndim(v) == 0 else v for k, v in data.items()}
        if len(set(map(len, cells.values()))) > 1:
            raise ScalebackError("The columns differ in length.")
        return pl.DataFrame(cells, strict=False)
    if not is_lazy(data):
        if not isinstance(data, list | tuple | np.ndarray):
            raise UsageError(
                "Choosing columns, categories or missing values needs a NumPy array or a table. "
                "Select and encode this array's columns before the call."
            )
        data = np.asarray(data, dtype=None if isinstance(data, np.ndarray) else object)
    if data.ndim == 1:
        data = data[None, :] if names is not None and len(names) > 1 else data[:, None]
    names = [f"x{j + 1}" for j in range(data.shape[1])] if names is None else list(names)
    if data.ndim != 2 or data.shape[1] != len(names):
        raise ScalebackError(f"X should have {len(names)} columns, but its shape is {data.shape}.")
    if is_lazy(data):
        return data.to_dask_dataframe(columns=names)
    columns = [cells.tolist() if cells.dtype == object else cells for cells in data.T]
    return pl.DataFrame(dict(zip(names, columns, strict=True)), strict=False)
