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
from scaleback.tables.values.survey import PARSED
from scaleback.tables.values.texts import factorize


def keys_of(cells: Cells, numbered: bool, names: dict[int, str] | None = None) -> Indices:
    """In a `numbered` column NA is a gap. Among words it may be a name, as in a category.

    `names` gains the name behind each key that is not simply its number.
    """
    keys = None
    if cells.numbers is not None and cells.raw_numbers is not None:
        keys = _number_keys(cells.raw_numbers)
        if cells.numbers.dtype.kind == "f":
            keys = np.where(np.isnan(cells.numbers), NO_GROUP, keys)
        if names is not None and not (cells.has_text or _are_own_keys(cells, keys)):
            distinct = _number_keys(cells.factorized[0]).tolist()
            names |= zip(distinct, cells.level_names(), strict=True)
    if cells.has_text:
        of_texts = np.append(_text_keys(cells.texts, numbered, names), NO_GROUP)
        for number in cells.gaps.numbers:
            of_texts[of_texts == _number_keys(np.array([number]))] = NO_GROUP
        by_row = of_texts.take(cells.codes)
        return by_row if keys is None else np.where(cells.codes < 0, keys, by_row)
    return np.full(cells.size, NO_GROUP) if keys is None else keys


def _are_own_keys(cells: Cells, keys: Indices) -> bool:
    """Whether the cells are whole numbers, and no dates or truths."""
    if cells.form != PARSED:
        return False
    return keys is cells.numbers or bool(((keys == cells.numbers) | (keys == NO_GROUP)).all())


def _number_keys(numbers: NDArray[Any]) -> Indices:
    with np.errstate(invalid="ignore"):
        whole = numbers.astype(np.int64, copy=False)
    if numbers.dtype == np.uint64:
        return np.where(whole == NO_GROUP, _hashed(str(-NO_GROUP)), whole)
    if numbers.dtype.kind != "f":
        return whole
    return np.where(whole == numbers, whole, numbers.astype(np.float64, copy=False).view(np.int64))


def _text_keys(
    texts: "list[str] | pl.Series", numbered: bool, names: dict[int, str] | None
) -> Indices:
    if isinstance(texts, list):
        levels = list(map(sp.level_name, texts))
        found = [_text_key(level, numbered) for level in levels]
        if names is not None:
            names |= {k: name for k, name in zip(found, levels, strict=True) if name != str(k)}
        return np.array(found, dtype=np.int64)
    whole = texts.cast(pl.Int64, strict=False)
    others = whole.is_null() if names is None else whole.cast(pl.String).ne_missing(texts)
    keys = whole.fill_null(0).to_numpy().copy()
    if others.any():
        distinct, codes = factorize(texts.filter(others))
        keys[others.to_numpy()] = _text_keys(distinct.to_list(), numbered, names).take(codes)
    return keys


def _text_key(name: str, numbered: bool) -> int:
    if not name or (numbered and name.lower() in sp.GAPS):
        return NO_GROUP
    digits = name.partition(".")[0] if name.endswith(".0") else name
    if name.isascii() and digits.removeprefix("-").isdigit():  # a float would round a long code
        if len(digits) <= 20 and -(1 << 63) <= (whole := int(digits)) < 1 << 64:
            if whole == -NO_GROUP:  # its bits are those of a gap
                return _hashed(digits)
            return whole - (whole >= 1 << 63) * (1 << 64)
    elif numbered and (number := sp.bare_number(name)) is not None:
        return int(_number_keys(np.array([number]))[0])
    return _hashed(name)


def _hashed(name: str) -> int:
    return int.from_bytes(blake2b(name.encode(), digest_size=8).digest(), signed=True)
