"""One sheet of an xlsx or xls workbook."""

import datetime
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from types import NoneType
from typing import Any

import polars as pl
import python_calamine as calamine

from scaleback.data.formats.chunks import Chunk, Part
from scaleback.data.formats.layout import HEAD_ROWS, find_layout
from scaleback.data.formats.margins import Margins, notes_on_top
from scaleback.data.formats.names import Finder, listing
from scaleback.data.values.cells import Cells, Gaps
from scaleback.data.values.columns import as_strings, as_text, polars_cells
from scaleback.data.values.notation import SHEET
from scaleback.errors import ScalebackError, UsageError
from scaleback.options import Options

MAX_UNPACKED = 2 << 30
_MAX_AREA = 200_000_000


def open_sheet(path: str, name: str, options: Options) -> "Sheet":
    """The sheet that the user named, else the first visible one with a table of numbers."""
    with _reading(name):
        _check_size(path, name)
        with open(path, "rb") as file:  # as bytes, so that a misleading suffix doesn't matter
            book = calamine.CalamineWorkbook.from_filelike(file)
    titles = book.sheet_names
    if options.sheet is not None:
        index = Finder(titles).named(str(options.sheet))
        if index is None and str(options.sheet) in map(str, range(1, len(titles) + 1)):
            index = int(options.sheet) - 1
        if index is None:
            raise UsageError(
                f"--sheet: {name} has no sheet {options.sheet!r}, only {listing(titles)}."
            )
        return Sheet(book, index, name, options)
    sheets, errors = [], []
    for index in range(len(titles)):
        try:
            sheets.append(Sheet(book, index, name, options))
        except _EmptySheet as error:
            errors.append(error)
        if sheets and sheets[-1].merit == (True, True, True):
            break
    if not sheets:
        raise ScalebackError(f"{name} is empty.")
    sheet = max(sheets, key=lambda sheet: sheet.merit)
    if len(titles) > len(errors) + 1:
        note = f"Read the sheet {titles[sheet.index]!r} of {len(titles)}; --sheet chooses another."
        sheet.remarks.insert(0, note)
    return sheet


class _EmptySheet(ScalebackError):
    pass


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (ScalebackError, KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:  # a panic in the Rust reader is no `Exception`
        cause = str(error).partition("\n")[0][:200]
        raise ScalebackError(
            f"{name} is not a workbook that can be read: it is truncated, damaged, locked by a "
            f"password or another kind of binary file ({cause})."
        ) from error


def _check_size(path: str, name: str) -> None:
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        if sum(member.file_size for member in members) > MAX_UNPACKED:
            raise ScalebackError(
                f"{name} unpacks to more than the limit of {MAX_UNPACKED >> 30} GiB. Save the "
                "table as CSV or Parquet."
            )
        for member in members:
            if member.filename.startswith("xl/worksheets/") and member.filename.endswith(".xml"):
                with archive.open(member) as sheet:
                    corner = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', sheet.read(4096))
                # The reader holds every cell up to the farthest, however few are filled.
                if corner and _column_number(corner[1]) * int(corner[2]) > _MAX_AREA:
                    raise ScalebackError(
                        f"A sheet of {name} reaches to cell {(corner[1] + corner[2]).decode()}, "
                        "which is too far to read. Copy the table to a new workbook."
                    )


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters)))


def _column_letters(index: int) -> str:
    return (_column_letters(index // 26 - 1) if index >= 26 else "") + chr(65 + index % 26)


class Sheet(Part):
    delimiter = SHEET
    can_travel = False

    def __init__(
        self, book: calamine.CalamineWorkbook, index: int, name: str, options: Options
    ) -> None:
        self.index, self.name, about = index, name, book.sheets_metadata[index]
        with _reading(name):
            cells = self._load(book) if about.typ == calamine.SheetTypeEnum.WorkSheet else []
        rows = [[as_text(_value(cell)) or "" for cell in row] for row in cells[: HEAD_ROWS + 1]]
        if not any(map(any, rows)):
            raise _EmptySheet(f"The sheet {about.name!r} of {name} is empty.")
        place = partial(self.place, position=None)
        self.layout = layout = find_layout(rows, SHEET, options, place)
        self.header, self.width, self.blank = layout.header, layout.width, layout.blank
        self.remarks = notes_on_top(layout, rows, place)
        self._lines = range(layout.start, len(cells))
        self._columns = list(zip(*cells[layout.start :], strict=True)) or [()] * len(rows[0])
        self._typed = [_typed(column) for column in self._columns]
        is_table = len(layout.numeric) > 1 or len(self._lines) > 10
        is_visible = about.visible == calamine.SheetVisibleEnum.Visible
        self.merit = bool(layout.numeric), is_visible, is_table

    def _load(self, book: calamine.CalamineWorkbook) -> list[list[Any]]:
        sheet = book.get_sheet_by_index(self.index, load_merged_cells=False)
        rows = sheet.to_python(preserve_errors=True, empty_as_none=True)
        self._top, self._left = sheet.start or (0, 0)
        if any(None in row for row in rows):  # else none is merged, which spares a second pass
            with suppress(calamine.MergedCellsNotSupported):
                sheet = book.get_sheet_by_index(self.index, load_merged_cells=True)
                for (top, left), (bottom, _) in sheet.merged_cell_ranges:
                    if top >= self._top and 0 <= (at := left - self._left) < sheet.width:
                        for row in (merged := rows[top - self._top : bottom - self._top + 1]):
                            row[at] = merged[0][at]
        return rows

    def place(self, line: int, position: int | None) -> str:
        row = self._top + line + 1
        if position is None:
            return f"sheet row {row}"
        return f"cell {_column_letters(self._left + position)}{row}"

    def notes(self) -> list[str]:
        return self.remarks

    def pieces(self) -> Iterator[None]:
        yield None

    def read(self, piece: None, as_text: frozenset[int]) -> Chunk:
        frame = pl.DataFrame({str(at): as_strings(own) for at, own in enumerate(self._typed)})
        margins = Margins(frame, self._lines, self.layout, partial(self.place, position=None))
        chunk = margins.chunk()
        return chunk._replace(done=1.0)

    def _kept(self, chunk: Chunk, position: int) -> list[Any]:
        return [self._columns[position][line - self._lines.start] for line in chunk.lines]

    def cells(self, chunk: Chunk, position: int, gaps: Gaps, examine: bool) -> Cells:
        is_mixed = self._typed[position].dtype == pl.Object
        column = _typed(self._kept(chunk, position)) if is_mixed else chunk.frame[:, position]
        return polars_cells(column, gaps)

    def to_polars(self, chunk: Chunk) -> pl.DataFrame:
        """With the errors, which are gaps to a fit, as their text."""
        columns = (self._kept(chunk, position) for position in range(len(self._columns)))
        shown = ([getattr(cell, "value", cell) for cell in column] for column in columns)
        return pl.DataFrame({str(at): _typed(column) for at, column in enumerate(shown)})


def _value(cell: Any) -> Any:
    return None if isinstance(cell, calamine.CellError) else cell


def _typed(cells: Sequence[Any]) -> pl.Series:
    """A column of the cells' one type, or of the cells themselves where they have several."""
    types = set(map(type, cells)) - {NoneType}
    if calamine.CellError in types:
        return _typed(list(map(_value, cells)))
    if types and types <= {float, int}:
        numbers = pl.Series(cells, dtype=pl.Float64)
        is_whole = ((numbers == numbers.floor()) & (numbers.abs() < 1e15)).all()
        return numbers.cast(pl.Int64) if is_whole else numbers
    if types == {datetime.date, datetime.datetime}:
        return pl.Series(cells, dtype=pl.Datetime, strict=False)
    return pl.Series(cells, dtype=pl.Object if len(types) > 1 else None if types else pl.String)
