"""Read files and Dask data frames on Dask workers, with the code that reads them locally."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial, reduce
from operator import itemgetter
from typing import Any

from scaleback.errors import ScalebackError, UsageError
from scaleback.options import Options
from scaleback.rows.block import Block
from scaleback.rows.dask_source import DaskSource, check_in_step, merged_in_tree
from scaleback.rows.source import Source
from scaleback.tables.arrays import as_array, is_lazy
from scaleback.tables.cluster.clients import connect, memory_of
from scaleback.tables.dataset import Schema
from scaleback.tables.formats.chunks import Chunk, Request, Table
from scaleback.tables.formats.frames import PandasFrame, is_dask
from scaleback.tables.formats.opening import open_table
from scaleback.tables.intake.applying import Applier
from scaleback.tables.intake.blocks import LARGE_FILE_CELLS, BadCells, Plan
from scaleback.tables.intake.scanning import Asked, Scan
from scaleback.tables.output.replacing import Compute, with_columns
from scaleback.tables.values import survey as sv
from scaleback.tables.vectors import Given, check_order, name_of

_SHARE_OF_MEMORY_TO_KEEP = 0.25

Task = tuple[int, Any]
"""A part's number, and a bookmark in it or a delayed partition."""


@contextmanager
def open_remote(
    data: Any, options: Options, given: Given
) -> Iterator[tuple[Table, "RemotePasses", Options, Given]]:
    """The table and its passes, and the options and columns left once Dask's have joined it."""
    with ExitStack() as stack:
        if is_dask(data):
            for field in [field for field, own in given.items() if is_lazy(own)]:
                data = _joined(data, given[field], field)
                position: Any = {"target" if field == "y" else field: len(data.columns)}
                options = replace(options, **position)
            given = {field: own for field, own in given.items() if not is_lazy(own)}
            table = Table([PandasFrame(data._meta)], options)
        else:
            table = stack.enter_context(open_table(data, options))
            if not all(part.can_travel for part in table.parts):
                raise UsageError("--cluster reads Parquet and CSV files. Leave it out here.")
        client = stack.enter_context(connect(options.cluster)) if options.cluster else None
        if is_dask(data):
            passes = RemotePasses(table, [(0, partition) for partition in data.to_delayed()], 0)
        else:
            passes = RemotePasses(table, _bookmarks(table), memory_of(client))
        yield table, passes, options, given


def _bookmarks(table: Table) -> list[Task]:
    import dask

    found = dask.compute(*(dask.delayed(part.bookmarks)() for part in table.parts))
    return [(number, _opaque(mark)) for number, marks in enumerate(found) for mark in marks]


def _opaque(value: Any) -> Any:
    """`value` as a task of its own, so that Dask sends it once and does not look inside."""
    import dask

    return dask.delayed(partial(itemgetter(0), [value]))()


def _joined(frame: Any, values: Any, field: str) -> Any:
    """`values` as a last column. It is one expression, so a shuffle above both runs once."""
    import dask.dataframe as dd

    label = name_of(field, values) if PandasFrame(frame._meta).header else len(frame.columns)
    if values.ndim != 1:
        raise ScalebackError(f"{field} must be one column of values.")
    check_in_step(frame, values, field)
    by_label = hasattr(values, "index") and values.npartitions == frame.npartitions
    if not by_label:
        check_in_step(frame, None, field)
        if hasattr(values, "index") and not (frame.known_divisions and values.known_divisions):
            pair = {"X": frame.index, field: values.index}
            check_order({name: index.compute().to_series() for name, index in pair.items()})
        array, lengths = as_array(values, field), frame.map_partitions(len).compute().tolist()
        if sum(lengths) != len(array):
            raise ScalebackError(f"X has {sum(lengths):,} rows, but {field} has {len(array):,}.")
        values = dd.from_dask_array(array.rechunk((tuple(lengths),)))
    join = partial(_beside, field, label, by_label)
    meta = join(frame._meta, values._meta)
    return frame.map_partitions(join, values, meta=meta, enforce_metadata=False)


def _beside(field: str, label: str | int, by_label: bool, frame: Any, values: Any) -> Any:
    both_sorted = values.index.is_monotonic_increasing and frame.index.is_monotonic_increasing
    in_step = not by_label or both_sorted or values.index.equals(frame.index)
    if len(values) != len(frame) or not in_step:
        raise ScalebackError(
            f"The partitions of X and {field} hold other rows, or in another order. Pair them by "
            f"label with X.assign(), or by position with {field}.to_dask_array(lengths=True)."
        )
    frame = frame.copy(deep=False)
    frame.insert(frame.shape[1], label, values.array, allow_duplicates=True)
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
    """Results under the frame's own index. An array would be computed apart, in another order."""
    return _map_partitions(data, partial(_apply, schema, options, compute))


def replace_lazily(data: Any, schema: Schema, options: Options, compute: Compute) -> Any:
    return _map_partitions(data, partial(_replace, schema, options, compute))


def _map_partitions(data: Any, function: Callable[[Any], Any]) -> Any:
    # Trying it on the empty frame also reports a missing column now rather than later.
    return data.map_partitions(function, meta=function(data._meta), enforce_metadata=False)


def _apply(schema: Schema, options: Options, compute: Callable[[Block], Any], frame: Any) -> Any:
    import pandas as pd

    (applied,) = Applier(Table([PandasFrame(frame)], options), schema, options).chunks()
    values = applied.computed(compute)
    if values.ndim == 1:
        return pd.Series(values, frame.index)
    return pd.DataFrame(values, frame.index, ["lower", "upper"])


def _replace(schema: Schema, options: Options, compute: Compute, frame: Any) -> Any:
    applier = Applier(Table([PandasFrame(frame)], options), schema, options)
    return with_columns(frame, applier, compute)
