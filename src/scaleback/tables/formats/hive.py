"""Folders named as in `zone=10/`, which stand for columns that their files leave out."""

import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

import polars as pl

from scaleback.tables.formats.chunks import Chunk, Part
from scaleback.tables.values.cells import Cells, Gaps
from scaleback.tables.values.columns import polars_cells

_FOLDER = re.compile(r"([^/\\=]+)=([^/\\]*)[/\\]")
_NULL = "__HIVE_DEFAULT_PARTITION__"


def with_folder_columns(parts: Sequence[Part]) -> Sequence[Part]:
    """The parts, with a column for each key that all their folders have and their headers lack."""
    folders = [
        {unquote(key): unquote(value) for key, value in _FOLDER.findall(part.name)}
        for part in parts
    ]
    columns = []
    for key in folders[0]:
        pairs = zip(parts, folders, strict=True)
        if all(key in own and part.header and key not in part.header for part, own in pairs):
            texts = pl.Series(key, [own[key] for own in folders]).replace(_NULL, None)
            whole = texts.cast(pl.Int64, strict=False)
            columns.append(whole if whole.cast(pl.String).equals(texts) else texts)
    if not columns:
        return parts
    return [_Partition(part, pl.DataFrame(columns)[at]) for at, part in enumerate(parts)]


class _Partition(Part):
    """The folders' columns come first, so that the file's last one stays the default target."""

    def __init__(self, part: Part, row: pl.DataFrame) -> None:
        self.part, self.row, self.name = part, row, part.name
        self.header, self.width = (*row.columns, *(part.header or ())), row.width + part.width
        self.delimiter, self.can_travel = part.delimiter, part.can_travel
        self.blank = frozenset(at + row.width for at in part.blank)
        self.index_columns = frozenset(at + row.width for at in part.index_columns)

    def pieces(self) -> Iterator[Any]:
        return self.part.pieces()

    def bookmarks(self) -> list[Any]:
        return self.part.bookmarks()

    def fetch(self, bookmark: Any) -> Any:
        return self.part.fetch(bookmark)

    def read(self, piece: Any, as_text: frozenset[int]) -> Chunk:
        return self.part.read(piece, frozenset(at - self.row.width for at in as_text))

    def cells(self, chunk: Chunk, position: int, gaps: Gaps, examine: bool) -> Cells:
        if position >= self.row.width:
            return self.part.cells(chunk, position - self.row.width, gaps, examine)
        return polars_cells(self.row.to_series(position).new_from_index(0, len(chunk.lines)), gaps)

    def place(self, line: int, position: int | None) -> str:
        return self.part.place(line, None)

    def notes(self) -> list[str]:
        return self.part.notes()

    def assumed_mark(self, position: int) -> str | None:
        own = position - self.row.width
        return self.part.assumed_mark(own) if own >= 0 else None

    def to_polars(self, chunk: Chunk) -> pl.DataFrame:
        rows = len(chunk.lines)
        own = [column.new_from_index(0, rows).alias(f"={column.name}") for column in self.row]
        return pl.DataFrame([*own, *self.part.to_polars(chunk)])
