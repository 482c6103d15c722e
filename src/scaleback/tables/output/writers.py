"""Write rows as CSV, Parquet or xlsx, in flat memory."""

import datetime
import io
import json
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from scaleback.errors import ScalebackError, UsageError
from scaleback.files import PathLike, replacing
from scaleback.tables.formats.formulas import guard_column
from scaleback.tables.formats.frames import UNSCALED
from scaleback.tables.formats.store import Store, temporary_folder
from scaleback.tables.output.rewriting import Output, Rewriting
from scaleback.tables.values import spelling as sp
from scaleback.tables.values.columns import as_strings, as_text

SHEET_ROWS, SHEET_COLUMNS, CELL_CHARACTERS = 1_048_576, 16_384, 32_767
_NUMBER = r"^-?(?:(?:0|[1-9]\d*)(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?$|^-?inf$"
_SHORTEST = r"^-?(?:(?:0|[1-9]\d*)(?:\.0|\.\d*[1-9])?|[1-9](?:\.\d+)?[eE][-+][0-2]?\d?\d|inf)$"
"""As programs write numbers. `1.10` and `12E345` may be codes, which a number would not keep."""
_TOO_LONG = r"^-?\d{16,}$|[1-9](?:\.?\d){17}"
_MAYBE_THOUSANDS = r"^-?[1-9]\d{0,2}\.\d{3}$"
_FORMATS = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}

Outputs = Iterable[Output]


def writer_for(output: PathLike | None) -> Callable[[Rewriting], None]:
    if output is None or os.fspath(output) == "-":
        return _to_standard_output
    path = Path(output)
    writers = {".csv": _to_csv, ".parquet": _to_parquet, ".xlsx": _to_xlsx}
    is_stream = path.exists() and not path.is_file() and not path.is_dir()
    write = writers.get(path.suffix.lower(), _to_csv if is_stream else None)
    if write is None:
        raise UsageError(f"Cannot tell the format of {path}: end it in .csv, .parquet or .xlsx.")

    def write_atomically(rows: Rewriting) -> None:
        with replacing(path) as draft:
            write(draft, rows)

    return write_atomically


def _to_standard_output(rows: Rewriting) -> None:
    sys.stdout.flush()
    binary = getattr(sys.stdout, "buffer", None)  # a notebook's output takes only text
    for pieces in _csv(rows):
        binary.writelines(pieces) if binary else sys.stdout.write(b"".join(pieces).decode())
    sys.stdout.flush()


def _to_csv(path: Path, rows: Rewriting) -> None:
    with path.open("wb") as file:
        file.writelines(chain.from_iterable(_csv(rows)))


def _csv(rows: Rewriting) -> Iterator[list[bytes]]:
    formatted = rows.map(lambda own: (own.header, _formatted(own.frame, own.lines)), splice=True)
    for number, (header, pieces) in enumerate(formatted):
        if header and not number:
            yield _formatted(pl.DataFrame([[name or None] for name in header]))
        yield pieces


def _formatted(frame: pl.DataFrame, lines: pl.Series | None = None) -> list[bytes]:
    """In the pieces that polars makes, since joining them would take as long as the making."""
    columns, pieces = [guard_column(_flat(column)) for column in frame], _Pieces()
    if lines is not None:
        columns = [lines, *map(_quoted, columns)]
    pl.DataFrame(columns).write_csv(
        pieces,
        include_header=False,
        # In a single column an empty line would be a blank row, and the row would be lost.
        null_value="NA" if len(columns) == 1 else "",
        quote_style="necessary" if lines is None else "never",
    )
    return pieces.written


class _Pieces(io.BytesIO):
    def __init__(self) -> None:
        self.written: list[bytes] = []

    def write(self, data: Any) -> int:
        self.written.append(bytes(data))
        return len(data)


def _quoted(column: pl.Series) -> pl.Series:
    if column.dtype != pl.String:
        return column
    doubled = column.str.replace_all('"', '""', literal=True)
    return doubled.str.replace(r'(?s)^(.*[",\r\n].*|)$', '"${1}"')


def _flat(column: pl.Series) -> pl.Series:
    """Lists, bytes and durations as text, for the formats that have no such cells."""
    if not (column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration, pl.Object)):
        return column
    texts = [as_text(str(cell) if isinstance(cell, bytes) else cell) for cell in column.to_list()]
    return pl.Series(column.name, texts, dtype=pl.String)


class Types:
    """Finds, over all chunks, the one type that holds every cell of a column without loss."""

    def __init__(self) -> None:
        self._seen: dict[str, set[Any]] = {}

    def see(self, output: Output) -> Output:
        """Chunks may come in any order, and from several threads."""
        for column in map(as_strings, output.frame):
            seen = self._seen.setdefault(column.name, set())
            if column.dtype != pl.String or column.name not in output.untyped:
                seen.add(column.dtype)
            elif pl.String not in seen:
                seen.add(_narrowest(column, column.name in output.measured))
        return output

    def cast(self, frame: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame([self._cast(as_strings(column)) for column in frame])

    def _cast(self, column: pl.Series) -> pl.Series:
        seen = self._seen[column.name] - {pl.Null} or {column.dtype}
        if _MAYBE_THOUSANDS in seen:  # only other fractions show that these are decimals
            seen = seen - {_MAYBE_THOUSANDS} if pl.Float64 in seen else {pl.String}
        numeric = all(dtype.is_numeric() for dtype in seen)
        dtype = next(iter(seen)) if len(seen) == 1 else pl.Float64 if numeric else pl.String
        if column.dtype == pl.String and numeric:
            column = column.str.strip_chars(sp.PADDING)
        return column.cast(dtype, strict=False)


def _narrowest(column: pl.Series, measured: bool) -> Any:
    cells = column.drop_nulls().str.strip_chars(sp.PADDING)
    is_number = cells.str.contains(_NUMBER if measured else _SHORTEST)
    if not cells.filter(~is_number).str.to_lowercase().is_in(["", *sp.GAPS]).all():
        return pl.String
    numbers = cells.filter(is_number)
    fractions = numbers.filter(~numbers.str.contains(r"^-?\d+$"))
    if numbers.str.contains(r"^-?\d{16,}$" if measured else _TOO_LONG).any():
        return pl.String
    if not len(fractions):
        return pl.Int64 if len(numbers) else pl.Null
    is_sure = measured or not fractions.str.contains(_MAYBE_THOUSANDS).all()
    return pl.Float64 if is_sure else _MAYBE_THOUSANDS


def collected(rows: Rewriting) -> pl.DataFrame:
    types = Types()
    return pl.concat([types.cast(output.frame) for output in list(rows.map(types.see))])


@contextmanager
def _typed(outputs: Outputs, types: Types, keep_mixed: bool = False) -> Iterator[Iterator[Output]]:
    """The same rows with one type per column, which is known only once all have been seen."""
    kept = []
    with closing(Store()) as store:
        for output in outputs:
            mixed = [own for own in output.frame if keep_mixed and own.dtype == pl.Object]
            frame = pl.DataFrame(list(map(as_strings, output.frame)))
            kept.append((store.put(frame), mixed, output._replace(frame=pl.DataFrame())))
        yield (
            output._replace(frame=types.cast(load()).with_columns(mixed))
            for load, mixed, output in kept
        )


def _to_parquet(path: Path, rows: Rewriting) -> None:
    from polars.io.plugins import register_io_source

    count, unscaled, failures = 0, list[int](), list[BaseException]()

    def frames(outputs: Outputs) -> Iterator[pl.DataFrame]:
        nonlocal count
        try:
            for output in outputs:
                unscaled.extend(count + row for row in output.unscaled)
                count += output.frame.height
                yield output.frame
        except BaseException as error:  # polars would turn it into one of its own
            failures.append(error)

    def metadata(context: Any) -> dict[str, str]:
        listed = {UNSCALED.format(count): json.dumps(unscaled)} if unscaled else {}
        return {"ARROW:schema": context.arrow_schema, **listed}

    outputs = rows.map((types := Types()).see)
    with nullcontext(outputs) if rows.keeps_types else _typed(outputs, types) as typed:
        first = next(typed)
        with path.open("wb") as file:
            try:
                every = frames(chain([first], typed))
                source = register_io_source(lambda *_: every, schema=first.frame.schema)
                # Nearly twice as fast as zstd's usual level, for a few percent more bytes.
                source.sink_parquet(file, compression_level=2, metadata=metadata)
            except pl.exceptions.PolarsError as error:
                raise OSError(str(error).partition("\n")[0]) from error
    if failures:
        raise failures[0]


def _within_a_sheet(outputs: Outputs) -> Iterator[Output]:
    rows = 0
    for output in outputs:
        rows += output.frame.height
        texts = [column for column in output.frame if column.dtype == pl.String]
        excess = {
            f"{SHEET_ROWS:,} rows": rows + bool(output.header) > SHEET_ROWS,
            f"{SHEET_COLUMNS:,} columns": output.frame.width > SHEET_COLUMNS,
            f"{CELL_CHARACTERS:,} characters in a cell": any(
                (column.str.len_chars() > CELL_CHARACTERS).any() for column in texts
            ),
        }
        for limit in filter(excess.get, excess):
            raise ScalebackError(f"A sheet holds at most {limit}. Write .csv or .parquet instead.")
        yield output


class _Exact(float):
    """XlsxWriter formats numbers to 16 digits, which is one short of reading back the same."""

    def __format__(self, specification: str) -> str:
        return repr(float(self)).removesuffix(".0")


def _to_xlsx(path: Path, rows: Rewriting) -> None:
    import xlsxwriter

    outputs = _within_a_sheet(rows.map((types := Types()).see))
    with _typed(outputs, types, keep_mixed=True) as typed, ExitStack() as stack:
        settings = {"constant_memory": True, "tmpdir": temporary_folder(stack), "use_zip64": True}
        try:
            with xlsxwriter.Workbook(path, settings) as book:
                _fill(book, typed)
        except xlsxwriter.exceptions.XlsxFileError as error:
            raise OSError(str(error)) from error


def _fill(book: Any, outputs: Outputs) -> None:
    sheet, row = book.add_worksheet(), 0
    formats = {kind: book.add_format({"num_format": code}) for kind, code in _FORMATS.items()}
    for frame, header, _, measured, *_ in outputs:
        rows = zip(*(_sheet_cells(own, own.name in measured) for own in frame), strict=True)
        for values in chain([header], rows) if header and not row else rows:
            for column, value in enumerate(values):
                if isinstance(value, str):  # as a string, never as a formula or a link
                    sheet.write_string(row, column, value)
                elif isinstance(value, float):
                    sheet.write_number(row, column, _Exact(value))
                elif value is not None:
                    sheet.write(row, column, value, formats.get(type(value)))
            row += 1


def _sheet_cells(column: pl.Series, measured: bool) -> list[Any]:
    """The column's own values, but its text if a cell can't hold one of them exactly."""
    if column.dtype == pl.Float32:  # so that 0.1 shows as 0.1
        column = column.cast(pl.String).cast(pl.Float64)
    if column.dtype in (pl.Datetime, pl.Time) and (column.dt.nanosecond() % 1_000_000).sum():
        return column.dt.to_string().to_list()
    cells = column.to_list()
    if column.dtype == pl.String and measured:  # a bad cell makes no text of the numbers beside it
        is_exact = column.str.contains(_SHORTEST) & ~column.str.contains(_TOO_LONG)
        cells = [float(c) if exact else c for c, exact in zip(cells, is_exact, strict=True)]
    elif column.dtype not in (pl.Object, pl.Float64) and not all(map(_fits_a_cell, cells)):
        return _flat(column).cast(pl.String).to_list()
    return [str(c) if isinstance(c, float) and not math.isfinite(c) else c for c in cells]


def _fits_a_cell(value: Any) -> bool:
    """A sheet has 15 digits, milliseconds, no time zones, and true dates from March 1900."""
    if isinstance(value, int | Decimal):
        return value == Decimal(f"{value:.15g}") and -1e15 < value < 1e15
    if isinstance(value, datetime.timedelta):
        return value.microseconds % 1000 == 0
    is_early = isinstance(value, datetime.date) and (value.year, value.month) < (1900, 3)
    return not (
        is_early or getattr(value, "tzinfo", None) or isinstance(value, list | dict | bytes)
    )
