"""A frame like the user's own, with computed columns in place of the originals."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scaleback.core.block import Block
from scaleback.data.formats.frames import is_a
from scaleback.data.formats.opening import is_paths
from scaleback.data.intake.applying import Applier

Compute = Callable[[Block], dict[str, NDArray[Any]]]


def with_columns(data: Any, applier: Applier, compute: Compute) -> Any:
    if is_paths(data) or is_a(data, "polars", "LazyFrame"):
        frame = _collected(applier, compute)
        return frame if is_paths(data) else frame.lazy()
    results = [applied.computed(compute) for applied in applier.chunks()]
    new = {
        index: results[0][name] if len(results) == 1 else np.concatenate([r[name] for r in results])
        for index, (name, *_) in applier.columns.items()
        if name in results[0]
    }
    new = {index: applier.request.gaps.avoiding(values) for index, values in new.items()}
    if is_a(data, "pandas", "DataFrame"):
        return pandas_with(data, new)
    import narwhals as nw

    if is_a(data, "pyarrow", "RecordBatch"):
        import pyarrow as pa

        data = pa.Table.from_batches([data])
    frame = nw.from_native(data, eager_only=True)
    names = frame.columns
    series = [nw.new_series(names[at], new[at], backend=frame.implementation) for at in new]
    return frame.with_columns(
        [
            s.fill_nan(None) if np.isnan(new[at]).any() else s
            for at, s in zip(new, series, strict=True)
        ]
    ).to_native()


def pandas_with(frame: Any, new: dict[int, NDArray[Any]]) -> Any:
    import pandas as pd

    columns = {
        at: new[at] if at in new else frame.iloc[:, at].array.copy() for at in range(frame.shape[1])
    }
    return pd.DataFrame(columns, index=frame.index, copy=False).set_axis(frame.columns, axis=1)


def _collected(applier: Applier, compute: Compute) -> Any:
    import polars as pl

    from scaleback.data.output.rewriting import rewritten
    from scaleback.data.output.writers import Types

    types, outputs = Types(), list(rewritten(applier, compute, True, None))
    for output in outputs:
        types.see(output)
    return pl.concat([types.cast(output.frame) for output in outputs])
