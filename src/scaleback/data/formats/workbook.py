"""One sheet of an xlsx or xls workbook."""

import logging
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import fastexcel
import numpy as np
import polars as pl

from scaleback.data.formats.chunks import Chunk, Part
from scaleback.data.formats.layout import HEAD_ROWS, find_layout
from scaleback.data.formats.margins import Margins, notes_on_top
from scaleback.data.formats.names import Finder, listing
from scaleback.data.values.cells import Cells, Gaps
from scaleback.data.values.columns import polars_cells
from scaleback.data.values.notation import SHEET
from scaleback.errors import ScalebackError, UsageError
from scaleback.options import Options

MAX_UNPACKED = 2 << 30
_MAX_AREA = 200_000_000
_COPY = "\x1f"

# It warns of every empty column, which we account for ourselves.
logging.getLogger("fastexcel").addHandler(logging.NullHandler())


def open_sheet(path: str, name: str, options: Options) -> "Sheet":
    """The sheet that the user named, else the first visible one with a table of numbers."""
    with _reading(name):
        _check_size(path, name)
        with open(path, "rb") as file:  # as bytes, so that a misleading suffix doesn't matter
            book = fastexcel.read_excel(file.read())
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
    """Each load parses the sheet again, so one load serves a table that starts at the top."""

    delimiter = SHEET
    can_travel = False

    def __init__(
        self, book: fastexcel.ExcelReader, index: int, name: str, options: Options
    ) -> None:
        self._book, self.index, self.name = book, index, name
        sheet, frame = self._load(header_row=0)
        if not frame.width:
            raise _EmptySheet(f"The sheet {book.sheet_names[index]!r} of {name} is empty.")
        columns = sheet.selected_columns
        self._first_column, self._height = columns[0].absolute_index, frame.height + 1
        top = [c.name.partition(_COPY)[0] * (c.column_name_from != "generated") for c in columns]
        texts = frame.head(HEAD_ROWS).select(pl.all().map_batches(_as_text, pl.String))
        rows = [top, *texts.fill_null("").rows()]
        place = partial(self.place, position=None)
        try:
            self.layout = layout = find_layout(rows, SHEET, options, place)
        except ScalebackError as error:
            raise _EmptySheet(str(error)) if not any(map(any, rows)) else error from None
        self.header, self.width, self.blank = layout.header, layout.width, layout.blank
        self.remarks = notes_on_top(layout, rows, place)
        if layout.start == 0:
            frame = self._load(header_row=None)[1]
        self._frame = self._with_exact_numbers(frame.tail(self._height - layout.start))
        is_table = len(layout.numeric) > 1 or self._frame.height > 10
        self.merit = bool(layout.numeric), sheet.visible == "visible", is_table

    def _load(self, **how: Any) -> tuple[fastexcel.ExcelSheet, pl.DataFrame]:
        with _reading(self.name):
            how = {"schema_sample_rows": None, "duplicate_column_separator": _COPY} | how
            sheet = self._book.load_sheet(self.index, **how)
            if how["header_row"] == 0 and not sheet.width:
                return sheet, pl.DataFrame()
            return sheet, sheet.to_polars()

    def _with_exact_numbers(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Numbers in a column that also has text arrive as text, rounded to nine decimals."""
        columns = frame.get_columns()
        rounded = {
            at: column.cast(pl.Float64, strict=False)
            for at, column in enumerate(columns)
            if column.dtype == pl.String
        }
        rounded = {at: column for at, column in rounded.items() if column.count()}
        if rounded:
            exact = self._load(header_row=None, dtypes="float")[1].tail(frame.height)
        for at, shown in rounded.items():
            differs = (exact.to_series(at) != shown).fill_null(False)
            whole = exact.to_series(at).cast(pl.String).zip_with(differs, columns[at])
            columns[at] = whole.alias(columns[at].name)
        return pl.DataFrame(columns)

    @cached_property
    def _first_row(self) -> int:
        """Found only when a message needs it, since it takes another load."""
        sheet, _ = self._load(header_row=None, skip_rows=0, n_rows=1, dtypes="string")
        return sheet.total_height - self._height + 1

    def place(self, line: int, position: int | None) -> str:
        row = self._first_row + line
        if position is None:
            return f"sheet row {row}"
        return f"cell {_column_letters(self._first_column + position)}{row}"

    def notes(self) -> list[str]:
        return self.remarks

    def pieces(self) -> Iterator[None]:
        yield None

    def read(self, piece: None, as_text: frozenset[int]) -> Chunk:
        lines = range(self.layout.start, self._height)
        margins = Margins(self._frame, lines, self.layout, partial(self.place, position=None))
        chunk = margins.data(self.name, self.blank, lambda: np.zeros(len(self.layout.numeric)))
        return chunk._replace(done=1.0)

    def cells(self, chunk: Chunk, position: int, gaps: Gaps, examine: bool) -> Cells:
        return polars_cells(chunk.frame.to_series(position), gaps)


def _as_text(column: pl.Series) -> pl.Series:
    text = column.cast(pl.String)
    return text.str.strip_suffix(".0") if column.dtype.is_float() else text
