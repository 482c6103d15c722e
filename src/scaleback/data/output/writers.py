"""Write rows as CSV, Parquet or xlsx, in flat memory."""

import io
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from scaleback.data.formats.formulas import guard_column
from scaleback.data.formats.store import temporary_folder, temporary_space
from scaleback.data.output.rewriting import Output
from scaleback.data.values import spelling as sp
from scaleback.errors import ScalebackError, UsageError
from scaleback.files import PathLike, replacing

SHEET_ROWS, SHEET_COLUMNS, CELL_CHARACTERS = 1_048_576, 16_384, 32_767
_NUMBER = r"^-?(?:(?:0|[1-9]\d*)(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?$|^-?inf$"
_WHOLE = r"^-?\d+$"
_EXACT_DIGITS = 15

Outputs = Iterable[Output]


def writer_for(output: PathLike | None) -> Callable[[Outputs], None]:
    if output is None or os.fspath(output) == "-":
        return _to_standard_output
    path = Path(output)
    writers = {".csv": _to_csv, ".parquet": _to_parquet, ".xlsx": _to_xlsx}
    is_stream = path.exists() and not path.is_file() and not path.is_dir()
    write = writers.get(path.suffix.lower(), _to_csv if is_stream else None)
    if write is None:
        raise UsageError(f"Cannot tell the format of {path}: end it in .csv, .parquet or .xlsx.")

    def write_atomically(outputs: Outputs) -> None:
        with replacing(path) as draft:
            write(draft, outputs)

    return write_atomically


def _to_standard_output(outputs: Outputs) -> None:
    sys.stdout.flush()
    binary = getattr(sys.stdout, "buffer", None)  # a notebook's output takes only text
    for data in _csv(outputs):
        binary.write(data) if binary else sys.stdout.write(bytes(data).decode())
    sys.stdout.flush()


def _to_csv(path: Path, outputs: Outputs) -> None:
    with path.open("wb") as file:
        file.writelines(_csv(outputs))


def _csv(outputs: Outputs) -> Iterator[memoryview]:
    for number, (frame, header, _) in enumerate(outputs):
        frames = [frame]
        if header and not number:
            frames.insert(
                0,
                pl.DataFrame(
                    [[name or None] for name in header], dict.fromkeys(frame.columns, pl.String)
                ),
            )
        for rows in frames:
            buffer = io.BytesIO()
            rows = pl.DataFrame([guard_column(_flat(column)) for column in rows])
            # In a single column an empty line would be a blank row, and the row would be lost.
            rows.write_csv(buffer, include_header=False, null_value="NA" if rows.width == 1 else "")
            yield buffer.getbuffer()


def _flat(column: pl.Series) -> pl.Series:
    """Lists, bytes and durations as text, for the formats that have no such cells."""
    if not (column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration, pl.Object)):
        return column
    texts = [None if value is None else str(value) for value in column.to_list()]
    return pl.Series(column.name, texts, dtype=pl.String)


class Types:
    """Finds, over all chunks, the one type that holds every cell of a column without loss."""

    def __init__(self) -> None:
        self._seen: dict[str, set[Any]] = {}
        self._untyped: set[str] = set()

    def see(self, output: Output) -> None:
        self._untyped |= output.untyped
        for column in output.frame:
            seen = self._seen.setdefault(column.name, set())
            if column.dtype != pl.String or column.name not in output.untyped:
                seen.add(column.dtype)
            elif pl.String not in seen:
                seen.add(_narrowest(column))

    def cast(self, frame: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame([self._cast(column) for column in frame])

    def _cast(self, column: pl.Series) -> pl.Series:
        seen = self._seen[column.name] - {pl.Null} or {column.dtype}
        numeric = all(dtype.is_numeric() for dtype in seen)
        dtype = next(iter(seen)) if len(seen) == 1 else pl.Float64 if numeric else pl.String
        if column.dtype == pl.String and numeric:
            column = column.str.strip_chars(sp.PADDING)
        return column.cast(dtype, strict=False)


def _narrowest(column: pl.Series) -> Any:
    """Codes with leading zeros, or too long for a float, stay text."""
    cells = column.drop_nulls().str.strip_chars(sp.PADDING)
    is_number = cells.str.contains(_NUMBER)
    others = cells.filter(~is_number).str.to_lowercase()
    if not others.is_in(["", *sp.GAPS]).all():
        return pl.String
    numbers = cells.filter(is_number)
    whole = numbers.filter(numbers.str.contains(_WHOLE))
    if (whole.str.len_bytes() > _EXACT_DIGITS).any():
        return pl.String
    return pl.Null if not len(numbers) else pl.Int64 if len(whole) == len(numbers) else pl.Float64


@contextmanager
def _typed(outputs: Outputs) -> Iterator[Iterator[Output]]:
    """The same rows with one type per column, which is known only once all have been seen."""
    types, kept = Types(), []
    with temporary_folder() as folder:
        for number, output in enumerate(outputs):
            types.see(output)
            path = os.path.join(folder, f"{number}.arrow")
            with temporary_space():
                output.frame.write_ipc(path)
            kept.append((path, output._replace(frame=pl.DataFrame())))

        def load(path: str) -> pl.DataFrame:
            with open(path, "rb") as file:
                return types.cast(pl.read_ipc(file.read()))

        yield (output._replace(frame=load(path)) for path, output in kept)


def _to_parquet(path: Path, outputs: Outputs) -> None:
    from polars.io.plugins import register_io_source

    with _typed(outputs) as typed, path.open("wb") as file:
        first = next(typed).frame
        frames = chain([first], (output.frame for output in typed))
        try:
            register_io_source(lambda *_: frames, schema=first.schema).sink_parquet(file)
        except pl.exceptions.PolarsError as error:
            raise OSError(str(error).partition("\n")[0]) from error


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
        return repr(float(self))


def _to_xlsx(path: Path, outputs: Outputs) -> None:
    import xlsxwriter

    with _typed(_within_a_sheet(outputs)) as typed, temporary_folder() as folder:
        settings = {"constant_memory": True, "tmpdir": folder, "remove_timezone": True}
        settings |= {"default_date_format": "yyyy-mm-dd hh:mm:ss", "use_zip64": True}
        try:
            with xlsxwriter.Workbook(path, settings) as book:
                _fill(book.add_worksheet(), typed)
        except xlsxwriter.exceptions.XlsxFileError as error:
            raise OSError(str(error)) from error


def _fill(sheet: Any, outputs: Outputs) -> None:
    row = 0
    for frame, header, _ in outputs:
        rows = pl.DataFrame([_flat(column) for column in frame]).rows()
        for values in [header, *rows] if header and not row else rows:
            for column, value in enumerate(values):
                if isinstance(value, float) and math.isfinite(value):
                    sheet.write_number(row, column, _Exact(value))
                elif isinstance(value, str | float):  # as a string, never as a formula or a link
                    sheet.write_string(row, column, str(value))
                elif value is not None:
                    sheet.write(row, column, value)
            row += 1
