"""Read a column that puts rows in groups, as one 64-bit key a row.

A key depends on its cell alone, so chunks need no shared list of levels, however many there are.
A whole number is its own key, any other number has its bits, and text has its hash.
"""

from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scaleback.rows.devices import Indices
from scaleback.tables import late_polars as pl
from scaleback.tables.dataset import NO_GROUP
from scaleback.tables.values import spelling as sp
from scaleback.tables.values.cells import Cells


def keys_of(cells: Cells, numbered: bool) -> Indices:
    """In a `numbered` column NA is a gap. Among words it may be a name, as in a category."""
    keys = None
    if cells.numbers is not None and cells._given is not None:
        keys = _number_keys(cells._given)
        if cells.numbers.dtype.kind == "f":
            keys = np.where(np.isnan(cells.numbers), NO_GROUP, keys)
    if cells.has_text:
        of_texts = np.append(_text_keys(cells.texts, numbered), NO_GROUP)
        for number in cells.gaps.numbers:
            of_texts[of_texts == _number_keys(np.array([number]))] = NO_GROUP
        by_row = of_texts.take(cells.codes)
        return by_row if keys is None else np.where(cells.codes < 0, keys, by_row)
    return np.full(cells.size, NO_GROUP) if keys is None else keys


def _number_keys(numbers: NDArray[Any]) -> Indices:
    with np.errstate(invalid="ignore"):
        whole = numbers.astype(np.int64, copy=False)
    if numbers.dtype.kind != "f":
        return whole
    return np.where(whole == numbers, whole, numbers.astype(np.float64, copy=False).view(np.int64))


def _text_keys(texts: "list[str] | pl.Series", numbered: bool) -> Indices:
    if isinstance(texts, list):
        return np.array([_text_key(text, numbered) for text in texts], dtype=np.int64)
    whole = texts.cast(pl.Int64, strict=False)
    keys, others = whole.fill_null(0).to_numpy().copy(), whole.is_null()
    keys[others.to_numpy()] = _text_keys(texts.filter(others).to_list(), numbered)
    return keys


def _text_key(text: str, numbered: bool) -> int:
    name = sp.level_name(text)
    if not name or (numbered and name.lower() in sp.GAPS):
        return NO_GROUP
    digits = name.partition(".")[0] if name.endswith(".0") else name
    if name.isascii() and digits.removeprefix("-").isdigit():  # a float would round a long code
        if len(digits) <= 20 and -(1 << 63) <= (whole := int(digits)) < 1 << 64:
            return whole - (whole >= 1 << 63) * (1 << 64)
    elif numbered and (number := sp.bare_number(name)) is not None:
        return int(_number_keys(np.array([number]))[0])
    return int.from_bytes(blake2b(name.encode(), digest_size=8).digest(), signed=True)
