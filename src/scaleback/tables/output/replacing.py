"""A frame like the user's own, with computed columns in place of the originals."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scaleback.rows.block import Block
from scaleback.tables.formats.frames import is_a
from scaleback.tables.formats.opening import is_paths
from scaleback.tables.intake.applying import Applier

Compute = Callable[[Block], dict[str, NDArray[Any]]]


def with_columns(data: Any, applier: Applier, compute: Compute) -> Any:
    if is_paths(data) or is_a(data, "polars", "LazyFrame"):
        frame = _collected(applier, compute)
        return frame if is_paths(data) else frame.lazy()
    results = [applied.computed(compute) for applied in applier.chunks()]
    new = {
        index: applier.request.gaps.avoiding(
            np.concatenate([r[name] for r in results]) if results[1:] else results[0][name]
        )
        for index, (name, *_) in applier.columns.items()
        if name in results[0]
    }
    if is_a(data, "pandas", "DataFrame"):
        return _pandas_with(data, new)
    import narwhals as nw

    if is_a(data, "pyarrow", "RecordBatch"):
        import pyarrow as pa

        data = pa.Table.from_batches([data])
    frame = nw.from_native(data, eager_only=True)
    names, backend = frame.columns, frame.implementation
    series = [nw.new_series(names[at], new[at], backend=backend) for at in new]
    with_nulls = [own.fill_nan(None) if own.is_nan().any() else own for own in series]
    return frame.with_columns(with_nulls).to_native()


def _pandas_with(frame: Any, new: dict[int, NDArray[Any]]) -> Any:
    import pandas as pd

    columns = {
        at: new[at] if at in new else frame.iloc[:, at].array.copy() for at in range(frame.shape[1])
    }
    return pd.DataFrame(columns, index=frame.index, copy=False).set_axis(frame.columns, axis=1)


def _collected(applier: Applier, compute: Compute) -> Any:
    import polars as pl

    from scaleback.tables.output.rewriting import rewritten
    from scaleback.tables.output.writers import Types

    types, outputs = Types(), list(rewritten(applier, compute, True, None))
    for output in outputs:
        types.see(output)
    return pl.concat([types.cast(output.frame) for output in outputs])
