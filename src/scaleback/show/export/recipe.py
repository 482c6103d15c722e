"""What every export must compute: how each column is read, and what is summed."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

import numpy as np

from scaleback.core.features import Column
from scaleback.data.values import dates
from scaleback.data.values import spelling as sp
from scaleback.data.values.cells import TRUE_OR_FALSE, Gaps
from scaleback.data.values.texts import series
from scaleback.model import Model

PLAIN_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?\s*", re.IGNORECASE | re.ASCII)
_COMMON_GAPS = ("", "na", "n/a", "nan", "nat", "null", "none", "<na>")

Spell = Callable[[float], str]


class Quantity(NamedTuple):
    """A column that is read as a number."""

    name: str
    kind: Literal["number", "date", "truth"]
    fill: float | None
    sentinels: tuple[float, ...]
    """Values that mean "missing"."""
    decimal_comma: bool = False


class Product(NamedTuple):
    """`coefficient · (the product of the columns − anchor)`."""

    coefficient: float
    columns: tuple[int, ...]
    anchor: float

    def factor(self, values: Mapping[int, str], spell_anchor: Spell) -> str:
        """What the coefficient multiplies, given each column's value as an expression."""
        text = " * ".join(values[j] for j in self.columns)
        if self.anchor:
            text += f" {signed(-self.anchor, spell_anchor)}"
        return f"({text})" if self.anchor or len(self.columns) > 1 else text


class Lookup(NamedTuple):
    """A category: what each of its levels adds."""

    name: str
    effects: dict[str, float]

    @property
    def is_numeric(self) -> bool:
        return all(PLAIN_NUMBER.fullmatch(level) for level in self.effects)

    @property
    def is_caseless(self) -> bool:
        """Whether `predict` ignores case here, and lowering it is the same in every engine."""
        keys = [sp.level_key(level) for level in self.effects]
        swapped = [sp.level_key(level.swapcase()) for level in self.effects]
        cased = "".join(c for level in self.effects for c in level if c.lower() != c.upper())
        return bool(cased) and cased.isascii() and keys == swapped and len(set(keys)) == len(keys)

    def spellings(self) -> dict[str, float]:
        """The effects by the text of a cell, which is first lowered if `is_caseless`."""
        found = self.effects
        if self.is_caseless:
            found = {level.lower(): effect for level, effect in found.items()}
        if set(found) <= set(sp.TRUTHS):
            return found | {sp.number_name(sp.TRUTHS[key]): found[key] for key in found}
        if not self.is_numeric:
            return found
        uses = Counter(map(sp.level_key, found))  # a typed column holds 7 for the code 007
        return found | {key: found[at] for at in found if uses[key := sp.level_key(at)] == 1}


class Recipe(NamedTuple):
    """The margin is `level`, plus the products, plus the lookups."""

    level: float
    quantities: dict[int, Quantity]
    products: list[Product]
    """Without those of coefficient 0. Their columns must still be present in a row."""
    lookups: list[Lookup]
    gap_texts: tuple[str, ...]
    """In lower case, the texts that take a column's fill."""
    logistic: bool

    @classmethod
    def of(cls, model: Model) -> "Recipe":
        columns, equation = model.schema.columns, model.equation
        gaps = Gaps.of(model.schema.missing_value)
        effects = {j: dict.fromkeys(columns[j].levels, 0.0) for j in model.expansion.categories}
        constants, products = [float(equation.level)], []
        for term, slope, anchor in zip(
            model.terms, equation.coefficients.tolist(), equation.anchor.tolist(), strict=True
        ):
            if term.level is not None:
                effects[term.columns[0]][columns[term.columns[0]].levels[term.level]] = slope
                constants.append(-slope * anchor)
            elif slope:
                products.append(Product(slope, term.columns, anchor))
        return cls(
            math.fsum(constants),
            {j: _quantity(column, gaps) for j, column in enumerate(columns) if j not in effects},
            products,
            [Lookup(columns[j].name, own) for j, own in effects.items()],
            tuple(dict.fromkeys([*_COMMON_GAPS, *map(str.lower, gaps.texts)])),
            model.classes is not None,
        )

    @property
    def idle(self) -> set[int]:
        """The quantities that no product uses."""
        return set(self.quantities) - {j for product in self.products for j in product.columns}


def _quantity(column: Column, gaps: Gaps) -> Quantity:
    fill = None if column.fill is None else float(column.fill)
    if column.kind == "date":
        texts = [text for text in gaps.texts if sp.spelling_of(text).form == sp.DATE]
        days = dates.days(series(texts), column.style or dates.DAY_FIRST).tolist() if texts else []
        return Quantity(column.name, "date", fill, tuple(filter(math.isfinite, days)))
    with np.errstate(over="ignore"):  # a float32 column holds the sentinel rounded
        values = [*gaps.numbers, *np.array(gaps.numbers, dtype=np.float32).tolist()]
    sentinels = tuple(dict.fromkeys(filter(math.isfinite, values)))
    if column.style == TRUE_OR_FALSE:
        return Quantity(column.name, "truth", fill, sentinels)
    return Quantity(column.name, "number", fill, sentinels, column.style == sp.COMMA)


def signed(value: float, spell: Spell) -> str:
    """`+ 2` or `- 2`."""
    return f"{'-' if value < 0 else '+'} {spell(abs(value))}"
