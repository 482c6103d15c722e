"""Tables in and out. `data` is a path, paths, `-`, or a pandas, polars, Arrow or Dask frame."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scaleback.files import PathLike
from scaleback.options import Options
from scaleback.rows.block import Block
from scaleback.solvers.affine import Affine
from scaleback.tables.dataset import Dataset, Progress, Schema
from scaleback.tables.formats.chunks import Table
from scaleback.tables.formats.frames import frame_part, is_dask
from scaleback.tables.formats.opening import is_paths, open_table
from scaleback.tables.formats.opening import rereadable as rereadable
from scaleback.tables.intake.applying import Applier, expecting
from scaleback.tables.intake.reading import read

NewColumns = Callable[[Block], dict[str, NDArray[Any]]]


def read_dataset(
    data: Any, options: Options, *, y: Any = None, progress: Progress | None = None
) -> AbstractContextManager[Dataset]:
    """Every data row, with its features, target and weights, for as long as the context lasts."""
    return read(data, options, y, True, progress)


def read_numeric(
    data: Any, options: Options, *, progress: Progress | None = None
) -> AbstractContextManager[Dataset]:
    """Like `read_dataset`, with no target, and only number columns that are not identifiers."""
    return read(data, options, None, False, progress)


def apply_blocks(
    data: Any, schema: Schema, options: Options, compute: Callable[[Block], NDArray[Any]]
) -> Any:
    """What `compute` makes of the schema's columns, one result for each record."""
    if is_dask(data):
        from scaleback.tables.cluster.remote import apply_lazily

        return apply_lazily(data, schema, options, compute)

    def results(table: Table) -> NDArray[Any]:
        found = [applied.computed(compute) for applied in Applier(table, schema, options).chunks()]
        return found[0] if len(found) == 1 else np.concatenate(found)

    if not is_paths(data):
        return results(Table([frame_part(data)], options))
    with open_table(data, expecting(schema, options)) as table:
        return results(table)


def rewrite(
    data: Any,
    schema: Schema,
    options: Options,
    compute: NewColumns,
    output: PathLike | None,
    *,
    replace: bool,
    undoing: Affine | None = None,
    progress: Progress | None = None,
) -> None:
    """Write the table to `output` (None: CSV on standard output) with the computed columns.

    They are appended, or with `replace` they take the place of the schema's columns.
    """
    from scaleback.tables.output.rewriting import rewritten
    from scaleback.tables.output.writers import writer_for

    write = writer_for(output)
    with open_table(data, expecting(schema, options)) as table:
        write(rewritten(Applier(table, schema, options, undoing), compute, replace, progress))


def replace_columns(
    data: Any, schema: Schema, options: Options, compute: NewColumns, undoing: Affine | None = None
) -> Any:
    """The same kind of frame, or a polars frame for a path, with the computed columns in place."""
    if is_dask(data):
        from scaleback.tables.cluster.remote import replace_lazily

        return replace_lazily(data, schema, options, compute)
    from scaleback.tables.output.replacing import with_columns

    with open_table(data, expecting(schema, options)) as table:
        return with_columns(data, Applier(table, schema, options, undoing), compute)
