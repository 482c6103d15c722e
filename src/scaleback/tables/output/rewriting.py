"""A table's rows again, with computed columns appended or put in place of the originals."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from scaleback.tables.dataset import Progress
from scaleback.tables.formats.names import distinct_names, folded
from scaleback.tables.intake.applying import Applier, NewColumns
from scaleback.tables.values import spelling as sp
from scaleback.tables.values.notation import SHEET


class Output(NamedTuple):
    """Some rows to write."""

    frame: pl.DataFrame
    header: tuple[str, ...] | None
    """The names as the input had them, which may be empty or repeat; None for no header."""
    untyped: frozenset[str]
    """The columns whose text may be numbers, which a format with types should store as such."""
    measured: frozenset[str]
    """Those known to be numbers with a decimal point, so that 1.10 is no code."""
    unscaled: list[int]
    """The rows that are not data, and so keep their numbers among the replaced ones."""


def rewritten(
    applier: Applier, compute: NewColumns, replace: bool, progress: Progress | None
) -> Iterator[Output]:
    table, schema = applier.table, applier.schema
    marks = {applier.options.decimal, *(column.style for column in schema.columns)}
    has_commas = table.delimiter == ";" or sp.COMMA in marks
    numbers = {index for index, column in applier.columns.items() if column.kind == "number"}
    numbers |= {index for index, name in enumerate(applier.names) if name == schema.target}
    for applied in applier.chunks(progress):
        columns = [table.series(applied.part, applied.chunk, at) for at in range(table.width)]
        is_text = table.parts[applied.part].delimiter not in (None, SHEET)
        untyped = {at for at, own in enumerate(columns) if is_text or own.dtype == pl.Object}
        measured = set() if has_commas else set(numbers)
        header = list(table.header or applier.names)
        if replace:
            for index, values in applier.replacements(applied, compute).items():
                columns[index] = _in_place_of(columns[index], values, has_commas)
                untyped.add(index)
                measured.add(index)
        else:
            for name, values in applied.computed(compute).items():
                header.append(_unused(name, header))
                columns.append(_series(values))
        unique, is_data = distinct_names(tuple(header)), applied.chunk.is_data
        yield Output(
            pl.DataFrame(dict(zip(unique, columns, strict=True))),
            tuple(header) if table.named or not replace else None,
            frozenset(unique[index] for index in untyped),
            frozenset(unique[index] for index in measured),
            np.flatnonzero(~is_data).tolist() if replace and is_data is not None else [],
        )


def _unused(name: str, header: list[str]) -> str:
    taken = set(map(folded, header))
    choices = (name, *(f"{name}_{copy}" for copy in range(2, len(header) + 3)))
    return next(choice for choice in choices if folded(choice) not in taken)


def _series(values: NDArray[Any]) -> pl.Series:
    if values.dtype.kind == "O":
        return pl.Series([None if v is None else str(v) for v in values.tolist()], dtype=pl.String)
    return pl.Series(values, nan_to_null=True)


def _in_place_of(original: pl.Series, values: NDArray[Any], has_commas: bool) -> pl.Series:
    """The new values, but the original cell wherever that gave no number."""
    new = _series(values)
    if original.dtype == pl.Object:
        pairs = zip(original.to_list(), new.to_list(), strict=True)
        return pl.Series([old if own is None else own for old, own in pairs], dtype=pl.Object)
    if has_commas and (np.fmod(values, 1000).round(3) == values).any():
        # Whoever expects decimal commas would read 1.125 as a thousand and more.
        new = new.cast(pl.String).str.replace(r"^-?\d{1,3}\.\d{3}$", "${0}0")
    if new.null_count() == original.null_count():
        return new
    if original.dtype == pl.String:
        left = original.filter(new.is_null()).str.strip_chars(sp.PADDING)
        new = new.cast(pl.String) if (left != "").any() else new
    return new.zip_with(new.is_not_null(), original.cast(new.dtype, strict=False))
