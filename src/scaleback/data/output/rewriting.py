"""A table's rows again, with computed columns appended or put in place of the originals."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import polars as pl
from numpy.typing import NDArray

from scaleback.core.block import Block
from scaleback.data.dataset import Progress
from scaleback.data.formats.names import distinct_names, folded
from scaleback.data.intake.applying import Applier, computed
from scaleback.data.values import spelling as sp


class Output(NamedTuple):
    """Some rows to write."""

    frame: pl.DataFrame
    header: tuple[str, ...] | None
    """The names as the input had them, which may be empty or repeat; None for no header."""
    untyped: frozenset[str]
    """The columns whose text may be numbers, which a format with types should store as such."""


def rewritten(
    applier: Applier,
    compute: Callable[[Block], dict[str, NDArray[Any]]],
    replace: bool,
    progress: Progress | None,
) -> Iterator[Output]:
    table = applier.table
    index_of = {column.name: index for index, column in applier.columns.items()}
    for number, chunk, block in applier.chunks(progress):
        part = table.parts[number]
        frame = part.to_polars(chunk)
        columns = [frame.to_series(position) for position in table.positions[number]]
        untyped = set(range(table.width)) if part.delimiter else set()
        header = list(table.header or applier.names)
        for name, values in computed(compute, block).items():
            if replace:
                index = index_of[name]
                columns[index] = _in_place_of(columns[index], values)
                untyped.add(index)
            else:
                header.append(_unused(name, header))
                columns.append(_series(values))
        unique = distinct_names(tuple(header))
        yield Output(
            pl.DataFrame(
                [column.alias(name) for column, name in zip(columns, unique, strict=True)]
            ),
            tuple(header) if table.named or not replace else None,
            frozenset(unique[index] for index in untyped),
        )


def _unused(name: str, header: list[str]) -> str:
    taken = set(map(folded, header))
    choices = (name, *(f"{name}_{copy}" for copy in range(2, len(header) + 3)))
    return next(choice for choice in choices if folded(choice) not in taken)


def _series(values: NDArray[Any]) -> pl.Series:
    if values.dtype.kind == "O":
        return pl.Series([None if v is None else str(v) for v in values.tolist()], dtype=pl.String)
    return pl.Series(values, nan_to_null=True)


def _in_place_of(original: pl.Series, values: NDArray[Any]) -> pl.Series:
    """The new values, but the original cell wherever that gave no number."""
    new = _series(values)
    if new.null_count() == original.null_count():
        return new
    if original.dtype != pl.String:
        return new.zip_with(new.is_not_null(), original.cast(new.dtype, strict=False))
    if (original.filter(new.is_null()).str.strip_chars(sp.PADDING) == "").fill_null(True).all():
        return new
    return new.cast(pl.String).zip_with(new.is_not_null(), original)
