"""Make blocks of numbers from surveyed cells, and keep them for the passes of a fit."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from scaleback.rows.block import Block
from scaleback.rows.source import LARGE_CELLS, LocalSource, Source
from scaleback.rows.threads import in_order
from scaleback.tables.dataset import Progress
from scaleback.tables.formats.chunks import Request, Table
from scaleback.tables.formats.store import Store
from scaleback.tables.intake.scanning import Asked, Scan, scan_table
from scaleback.tables.values.cells import Cells
from scaleback.terms.column import Column

LARGE_FILE_CELLS = 300_000_000
"""Below this, a file is fitted sooner than the compiled kernels would load."""

Values = NDArray[Any]


class BadCells(NamedTuple):
    """Cells that hold text where their column holds numbers or dates."""

    rows: int = 0
    counts: Mapping[int, int] = {}
    examples: Mapping[int, list[tuple[int, str]]] = {}
    """By column, the first few rows and texts."""

    def merge(self, later: "BadCells") -> "BadCells":
        columns = {*self.counts, *later.counts}
        return BadCells(
            self.rows + later.rows,
            {at: self.counts.get(at, 0) + later.counts.get(at, 0) for at in columns},
            {at: (self.examples.get(at, []) + later.examples.get(at, []))[:3] for at in columns},
        )


class Plan(NamedTuple):
    """Which columns go where in a block."""

    columns: dict[int, Column]
    features: Sequence[int]
    beside: dict[str, int | Values]
    """By the field of `Block` that it fills: a column of the table, or values given apart."""

    def for_rows(self, rows: range) -> "Plan":
        cut, items = slice(rows.start, rows.stop), self.beside.items()
        return self._replace(beside={k: v if isinstance(v, int) else v[cut] for k, v in items})

    def read(self, cells: Mapping[int, Cells], rows: range) -> tuple[dict[int, Values], BadCells]:
        values, bad = {}, {}
        for index, column in self.columns.items():
            if index in cells:
                values[index], mask = cells[index].read(column)
                if mask is not None and mask.any():
                    bad[index] = np.flatnonzero(mask)
        if not bad:
            return values, BadCells()
        examples = {
            index: [(rows[row], cells[index].text_at(row)[:40]) for row in found[:3]]
            for index, found in bad.items()
        }
        bad_rows = len(np.unique(np.concatenate(list(bad.values()))))
        return values, BadCells(bad_rows, {at: len(found) for at, found in bad.items()}, examples)

    def block(self, x: Sequence[Values], values: Mapping[int, Values], rows: range) -> Block:
        beside: Any = {k: values[v] if isinstance(v, int) else v for k, v in self.beside.items()}
        return Block(tuple(x), rows, **beside)

    def block_of(self, values: Mapping[int, Values], rows: range) -> Block:
        return self.block([values[index] for index in self.features], values, rows)


class Passes(Protocol):
    """Where a table is read: in this process, or on Dask workers."""

    def scan(self, request: Request, asked: Asked) -> Scan: ...

    def source(self, plan: Plan, request: Request, scan: Scan) -> tuple[Source, BadCells]:
        """The rows of the latest scan."""


class FramePasses:
    """A frame in memory, whose blocks are views of it."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.chunks: list[dict[int, Cells]] = []

    def scan(self, request: Request, asked: Asked) -> Scan:
        self.chunks = []
        return scan_table(self.table, request, asked, keep=self.chunks.append)

    def source(self, plan: Plan, request: Request, scan: Scan) -> tuple[Source, BadCells]:
        blocks, bad = [], BadCells()
        for cells, rows in zip(self.chunks, scan.ranges, strict=True):
            values, more = plan.read(cells, rows)
            blocks.append(plan.for_rows(rows).block_of(values, rows))
            bad = bad.merge(more) if more.rows else bad
        self.chunks = []
        if len(blocks) == 1:
            return LocalSource.of(blocks[0]), bad
        count = blocks[-1].rows[-1] + 1 if blocks[-1].size else sum(b.size for b in blocks)
        large = count * len(plan.columns) >= LARGE_CELLS
        views = [view for block in blocks for view in _views(block._replace(large=large))]
        return LocalSource(views, int(count)), bad


def _views(block: Block) -> list[Block]:
    return list(block.split(max(1, (1 << 22) // (block.width + 1))))


class _Matrix(NamedTuple):
    columns: list[int]
    load: Callable[[], Values]


class FilePasses:
    """Files, parsed once. Numbers are stored at once, and text when its role is known."""

    def __init__(self, table: Table, progress: Progress | None) -> None:
        self.table, self.progress = table, progress
        self.store = Store()
        self.chunks: list[tuple[list[_Matrix], Callable[[], dict[int, Cells]]]] = []

    def close(self) -> None:
        self.store.close()

    def scan(self, request: Request, asked: Asked) -> Scan:
        self.store.close()
        self.store, self.chunks = Store(), []
        return scan_table(self.table, request, asked, self.progress, partial(self._keep, asked))

    def _keep(self, asked: Asked, cells: dict[int, Cells]) -> None:
        ready = {
            index: own.numbers
            for index, own in cells.items()
            if own.is_numbers and own.numbers is not None and not asked[index].numbers_as_levels
        }
        waiting = {index: own for index, own in cells.items() if index not in ready}
        self.chunks.append((self._put(ready), self.store.put(waiting) if waiting else dict))

    def _put(self, values: dict[int, Values]) -> list[_Matrix]:
        """float32 columns stay so, since their rounding decides what counts as redundant."""
        by_type: dict[Any, list[int]] = {}
        for index, column in values.items():
            by_type.setdefault(np.float32 if column.dtype == np.float32 else np.float64, []).append(
                index
            )
        return [
            _Matrix(columns, self.store.put_matrix([values[at] for at in columns], dtype))
            for dtype, columns in by_type.items()
        ]

    def source(self, plan: Plan, request: Request, scan: Scan) -> tuple[Source, BadCells]:
        ranges, bad = scan.ranges, BadCells()
        count = ranges[-1].stop

        def read(at: int) -> tuple[dict[int, Values], BadCells]:
            matrices, waiting = self.chunks[at]
            cells = waiting()
            for columns, load in matrices:  # numbers in one file, and labels in another
                for position, index in enumerate(columns):
                    if index in plan.columns and plan.columns[index].kind == "category":
                        cells[index] = Cells(len(ranges[at]), load()[:, position])
            return plan.read(cells, ranges[at])

        has_text = len(ranges) > 1 and any(waiting is not dict for _, waiting in self.chunks)
        large = count * len(plan.columns) > LARGE_FILE_CELLS
        loaders = []
        for at, (values, more) in enumerate(
            (in_order if has_text else map)(read, range(len(ranges)))
        ):
            matrices = self.chunks[at][0] + self._put(values)
            loaders.append(partial(_load, plan.for_rows(ranges[at]), matrices, ranges[at], large))
            bad = bad.merge(more)
        self.chunks = []
        return LocalSource([loaders[0]()] if len(loaders) == 1 else loaders, count), bad


def _load(plan: Plan, matrices: list[_Matrix], rows: range, large: bool) -> Block:
    """A block whose neighbouring columns stay together as one 2-D view."""
    loaded = [matrix.load() for matrix in matrices]
    places = {
        index: (number, position)
        for number, matrix in enumerate(matrices)
        for position, index in enumerate(matrix.columns)
    }
    runs: list[list[int]] = []
    for number, position in map(places.__getitem__, plan.features):
        if runs and runs[-1][::2] == [number, position]:
            runs[-1][2] += 1
        else:
            runs.append([number, position, position + 1])
    x = [loaded[number][:, start:stop] for number, start, stop in runs]
    beside = [own for own in plan.beside.values() if isinstance(own, int)]
    others = {own: loaded[places[own][0]][:, places[own][1]] for own in beside}
    return plan.block(x, others, rows)._replace(large=large)
