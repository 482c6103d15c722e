"""A table's rows again, with computed columns appended or put in place of the originals."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from scaleback.tables.dataset import Progress
from scaleback.tables.formats.frames import Parquet
from scaleback.tables.formats.names import distinct_names, folded
from scaleback.tables.intake.applying import Applied, Applier, NewColumns
from scaleback.tables.values import spelling as sp
from scaleback.tables.values.notation import SHEET

Result = TypeVar("Result")


class Output(NamedTuple):
    """Some rows to write."""

    frame: pl.DataFrame
    header: tuple[str, ...] | None
    """The names as the input had them, which may be empty or repeat; None for no header."""
    untyped: frozenset[str] = frozenset()
    """The columns whose text may be numbers, which a format with types should store as such."""
    measured: frozenset[str] = frozenset()
    """The columns known to be numbers with a decimal point, so that 1.10 is no code."""
    unscaled: Sequence[int] = ()
    """The rows that are not data, and so keep their numbers among the replaced ones."""
    lines: pl.Series | None = None
    """The input's own cells as lines of CSV, if `frame` holds only what follows them."""


@dataclass
class Rewriting:
    applier: Applier
    compute: NewColumns
    """Called for several chunks at once."""
    replace: bool
    progress: Progress | None = None

    @property
    def _has_commas(self) -> bool:
        applier = self.applier
        marks = {applier.options.decimal, *(column.style for column in applier.schema.columns)}
        return applier.table.delimiter == ";" or sp.COMMA in marks

    @property
    def keeps_types(self) -> bool:
        """Whether every chunk comes out with the same types, and no text that may be numbers."""
        table = self.applier.table
        if len(table.parts) > 1 or not isinstance(part := table.parts[0], Parquet):
            return False
        if self.replace and self._has_commas:  # some chunks' numbers are then spelled out
            return False
        types, replaced = part.query.collect_schema().dtypes(), self.applier.indices * self.replace
        return not part.constants and all(types[at].is_numeric() for at in replaced)

    def map(self, finish: Callable[[Output], Result], splice: bool = False) -> Iterator[Result]:
        """`finish` for each chunk. To `splice` is to take the input's lines wherever they serve."""
        table, splice = self.applier.table, splice and not self.replace
        passed = frozenset(range(table.width)).difference(
            self.applier.columns if self.replace else ()
        )
        chunks = self.applier.chunks(self.progress, frozenset() if splice else passed)
        return table.each(lambda applied: finish(self._output(applied, splice)), chunks)

    def _output(self, applied: Applied, splice: bool) -> Output:
        applier, table, number = self.applier, self.applier.table, applied.part
        part, header = table.parts[number], list(table.header or applier.names)
        replaced = applier.replacements(applied, self.compute) if self.replace else {}
        appended = []
        for name, values in () if self.replace else applied.computed(self.compute).items():
            header.append(_unused(name, header))
            appended.append(_series(values).alias(name))
        named = tuple(header) if table.named or not self.replace else None
        in_order = splice and table.positions[number] == list(range(part.width))
        if in_order and (lines := part.csv_lines(applied.piece, applied.chunk)) is not None:
            return Output(pl.DataFrame(appended), named, lines=lines)
        chunk, is_text = applied.chunk, part.delimiter not in (None, SHEET)
        if is_text and (splice or any(np.isnan(own).any() for own in replaced.values())):
            chunk = table.records(number, applied.piece, range(table.width))
        columns = [table.series(number, chunk, at) for at in range(table.width)]
        untyped = {at for at, own in enumerate(columns) if is_text or own.dtype == pl.Object}
        has_commas = self._has_commas
        numbers = {index for index, column in applier.columns.items() if column.kind == "number"}
        numbers |= {at for at, name in enumerate(applier.names) if name == applier.schema.target}
        for index, values in replaced.items():
            columns[index] = _in_place_of(columns[index], values, has_commas)
        unique, is_data = distinct_names(tuple(header)), applied.chunk.is_data
        return Output(
            pl.DataFrame(dict(zip(unique, columns + appended, strict=True))),
            named,
            frozenset(unique[at] for at in (*untyped, *replaced)),
            frozenset(unique[at] for at in (*(() if has_commas else numbers), *replaced)),
            np.flatnonzero(~is_data).tolist() if self.replace and is_data is not None else (),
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
