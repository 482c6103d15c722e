"""Folders named as in `zone=10/`, which stand for columns that their files leave out."""

import re
from collections.abc import Sequence
from urllib.parse import unquote

import polars as pl

from scaleback.tables.formats.chunks import Part

_FOLDER = re.compile(r"([^/\\=]+)=([^/\\]*)[/\\]")
_NULL = "__HIVE_DEFAULT_PARTITION__"


def add_folder_columns(parts: Sequence[Part]) -> None:
    """Give the parts a column for each key that all their folders have and their headers lack."""
    folders = [{unquote(k): unquote(v) for k, v in _FOLDER.findall(part.name)} for part in parts]
    for key in folders[0]:
        pairs = zip(parts, folders, strict=True)
        if all(key in own and part.header and key not in part.header for part, own in pairs):
            texts = pl.Series(key, [own[key] for own in folders]).replace(_NULL, None)
            whole = texts.cast(pl.Int64, strict=False)
            column = whole if whole.cast(pl.String).equals(texts) else texts
            for at, part in enumerate(parts):
                part.header = (*(part.header or ()), key)
                part.constants = (*part.constants, column.slice(at, 1))
