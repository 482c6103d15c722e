"""Read files and Dask data frames on Dask workers, with the code that reads them locally."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial, reduce
from operator import itemgetter
from typing import Any

import numpy as np

from scaleback.core.block import Block
from scaleback.core.cluster import DaskSource, merged_in_tree
from scaleback.core.source import Source
from scaleback.data.cluster.clients import connect, memory_of
from scaleback.data.dataset import Schema
from scaleback.data.formats.chunks import Chunk, Request, Table
from scaleback.data.formats.frames import PandasFrame, is_a, is_dask
from scaleback.data.formats.opening import open_table
from scaleback.data.intake.applying import Applier, computed
from scaleback.data.intake.blocks import LARGE_FILE_CELLS, BadCells, Plan
from scaleback.data.intake.scanning import Asked, Scan
from scaleback.data.output.replacing import Compute, with_columns
from scaleback.data.values import survey as sv
from scaleback.errors import ScalebackError, UsageError
from scaleback.options import Options

_SHARE_OF_MEMORY_TO_KEEP = 0.25

Task = tuple[int, Any]
"""A part's number, and a bookmark in it or a delayed partition."""


@contextmanager
def open_remote(
    data: Any, options: Options, y: Any
) -> Iterator[tuple[Table, "RemotePasses", Options, Any]]:
    """The table and its passes, and the options and `y` that remain once Dask's have joined it."""
    with ExitStack() as stack:
        if is_dask(data):
            meta, partitions, options, y = _joined(data, options, y)
            table = Table([PandasFrame(meta)], options)
        else:
            table = stack.enter_context(open_table(data, options))
            if not all(part.can_travel for part in table.parts):
                raise UsageError(
                    "--cluster reads Parquet and CSV files. Leave it out for a workbook."
                )
        client = stack.enter_context(connect(options.cluster)) if options.cluster else None
        if is_dask(data):
            passes = RemotePasses(table, [(0, partition) for partition in partitions], 0)
        else:
            passes = RemotePasses(table, _bookmarks(table), memory_of(client))
        yield table, passes, options, y


def _bookmarks(table: Table) -> list[Task]:
    import dask

    found = dask.compute(*(dask.delayed(part.bookmarks)() for part in table.parts))
    return [(number, _opaque(mark)) for number, marks in enumerate(found) for mark in marks]


def _opaque(value: Any) -> Any:
    """`value` as a task of its own, so that Dask sends it once and does not look inside."""
    import dask

    return dask.delayed(partial(itemgetter(0), [value]))()


def _joined(data: Any, options: Options, y: Any) -> tuple[Any, list[Any], Options, Any]:
    """A Dask frame's partitions, with the weights and target beside them if those are Dask's."""
    import dask

    meta, partitions = data._meta, data.to_delayed()
    for option, name, values in (("weights", "weights", options.weights), ("target", "y", y)):
        if not dask.is_dask_collection(values):
            continue
        if is_a(values, "dask.dataframe", "Series") and isinstance(values.name, str):
            name = values.name
        label = name if PandasFrame(meta).header else meta.shape[1]
        pieces = zip(partitions, _pieces_like(data, values, name), strict=True)
        partitions = [dask.delayed(_beside)(frame, piece, label) for frame, piece in pieces]
        meta = _beside(meta, np.empty(0), label)
        options = replace(options, **{option: meta.shape[1]})
        y = None if option == "target" else y
    return meta, partitions, options, y


def _pieces_like(data: Any, values: Any, name: str) -> Sequence[Any]:
    is_array = is_a(values, "dask.array", "Array")
    if values.ndim != 1:
        raise ScalebackError(f"{name} must be one column of values.")
    if not is_array and values.npartitions == data.npartitions:
        return list(values.to_delayed())
    array = values[:].compute_chunk_sizes() if is_array else values.to_dask_array(lengths=True)
    lengths = tuple(map(int, data.map_partitions(len).compute()))
    if sum(lengths) != len(array):
        raise ScalebackError(
            f"The table has {sum(lengths):,} rows, but {name} has {len(array):,} values."
        )
    return list(array.rechunk((lengths,)).to_delayed())


def _beside(frame: Any, values: Any, label: str | int) -> Any:
    if len(values) != len(frame):
        raise ScalebackError(
            f"A partition has {len(frame):,} rows, but {label} has {len(values):,} values there. "
            "Make it a column of the frame, and name it."
        )
    frame = frame.copy(deep=False)
    frame.insert(frame.shape[1], label, getattr(values, "array", values), allow_duplicates=True)
    return frame


class RemotePasses:
    """Only surveys come back from the workers, merged in a fixed tree."""

    def __init__(self, table: Table, tasks: list[Task], memory: int) -> None:
        self.table, self.tasks, self.memory = table, tasks, memory

    def scan(self, request: Request, asked: Asked) -> Scan:
        import dask

        shared = _opaque((self.table, request, asked))
        scans = [dask.delayed(_scan)(shared, *task) for task in self.tasks]
        scan: Scan = merged_in_tree(partial(Scan.merged, asked=asked), scans)
        if self.table.in_memory:  # each partition counted its rows from 0
            pairs = zip(scan.stretches, scan.ranges, strict=True)
            scan.stretches = [stretch._replace(lines=(rows.start,)) for stretch, rows in pairs]
        return scan

    def source(self, plan: Plan, request: Request, scan: Scan) -> tuple[Source, BadCells]:
        import dask

        count = scan.ranges[-1].stop
        cells = count * len(plan.columns)
        shared = _opaque((self.table, request._replace(columns=list(plan.columns))))
        results = [
            dask.delayed(partial(_block, plan.for_rows(rows), rows, cells > LARGE_FILE_CELLS))(
                shared, *task
            )
            for task, rows in zip(self.tasks, scan.ranges, strict=True)
            if rows
        ]
        if 8 * cells < _SHARE_OF_MEMORY_TO_KEEP * self.memory:  # else each pass reads afresh
            results = list(dask.persist(*results))
        bad = BadCells()
        if any(
            column.kind != "category" and form not in sv.EMPTY
            for index, column in plan.columns.items()
            for form, _ in scan.surveys[index].examples
        ):
            bad = merged_in_tree(partial(reduce, BadCells.merge), [result[1] for result in results])
        return DaskSource([result[0] for result in results], count), bad


def _piece(table: Table, number: int, mark: Any) -> Any:
    return Chunk(mark, range(len(mark))) if table.in_memory else table.parts[number].fetch(mark)


def _scan(shared: tuple[Table, Request, Asked], number: int, mark: Any) -> Scan:
    table, request, asked = shared
    return Scan.of(number, *table.read(number, _piece(table, number, mark), request), asked)


def _block(
    plan: Plan, rows: range, large: bool, shared: tuple[Table, Request], number: int, mark: Any
) -> tuple[Block, BadCells]:
    table, request = shared
    chunk, cells = table.read(number, _piece(table, number, mark), request)
    if len(chunk.lines) != len(rows):
        raise ScalebackError("The table changed between passes. Persist it, or save it first.")
    values, bad = plan.read(cells, rows)
    return plan.block_of(values, rows)._replace(large=large), bad


def apply_lazily(
    data: Any, schema: Schema, options: Options, compute: Callable[[Block], Any]
) -> Any:
    """A Dask array with one result for each row."""
    return _map_partitions(data, partial(_apply, schema, options, compute))


def replace_lazily(data: Any, schema: Schema, options: Options, compute: Compute) -> Any:
    return _map_partitions(data, partial(_replace, schema, options, compute))


def _map_partitions(data: Any, function: Callable[[Any], Any]) -> Any:
    # Trying it on the empty frame also reports a missing column now rather than later.
    return data.map_partitions(function, meta=function(data._meta), enforce_metadata=False)


def _apply(schema: Schema, options: Options, compute: Callable[[Block], Any], frame: Any) -> Any:
    (applied,) = Applier(Table([PandasFrame(frame)], options), schema, options).chunks()
    return computed(compute, applied.block)


def _replace(schema: Schema, options: Options, compute: Compute, frame: Any) -> Any:
    applier = Applier(Table([PandasFrame(frame)], options), schema, options)
    return with_columns(frame, applier, compute)
