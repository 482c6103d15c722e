"""The columns that a model reads, and the features that it makes of them."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from scaleback.errors import ScalebackError
from scaleback.options import MAX_FEATURES
from scaleback.rows.block import Block, column_of, select_columns
from scaleback.rows.devices import Array, as_float64, is_sparse, namespace, to_device_of
from scaleback.terms.column import Column


class Term(NamedTuple):
    """One feature: a product of numeric columns, or the indicator of one level of a category."""

    columns: tuple[int, ...]
    level: int | None = None


@dataclass(frozen=True)
class Features:
    columns: tuple[Column, ...]
    terms: tuple[Term, ...]

    @classmethod
    def of(cls, columns: Sequence[Column], degree: int = 1, intercept: bool = True) -> "Features":
        """Columns in their order, then products. A category's first level is its baseline."""
        terms: list[Term] = []
        numeric = []
        needs_baseline = intercept
        for index, column in enumerate(columns):
            if column.kind == "category":
                levels = range(needs_baseline, len(column.levels))
                terms += [Term((index,), level) for level in levels]
                needs_baseline = True
            else:
                terms.append(Term((index,)))
                numeric.append(index)
        count = len(terms)
        if degree > 1:
            count += math.comb(len(numeric) + degree, degree) - 1 - len(numeric)
        if count > MAX_FEATURES:
            shown = f"{count:,}" if count < 10**12 else "over a trillion"
            raise ScalebackError(
                f"That makes {shown} features, and the limit is {MAX_FEATURES:,}. Choose fewer "
                "columns with --features or --ignore, or a lower --degree."
            )
        for power in range(2, degree + 1):
            terms += map(Term, combinations_with_replacement(numeric, power))
        return cls(tuple(columns), tuple(terms))

    def with_every_level(self) -> "Features":
        """With no baselines, which can be chosen only once it is known which levels occur."""
        terms: list[Term] = []
        for index, column in enumerate(self.columns):
            levels = range(len(column.levels)) if column.kind == "category" else [None]
            terms += [Term((index,), level) for level in levels]
        return Features(self.columns, (*terms, *(t for t in self.terms if len(t.columns) > 1)))

    @cached_property
    def categories(self) -> list[int]:
        return [index for index, column in enumerate(self.columns) if column.kind == "category"]

    @property
    def products(self) -> dict[int, tuple[int, ...]]:
        """For each product's place among the features, the places of its factors."""
        places = {term: index for index, term in enumerate(self.terms)}
        return {
            index: tuple(places[Term((column,))] for column in term.columns)
            for term, index in places.items()
            if len(term.columns) > 1
        }

    @cached_property
    def names(self) -> list[str]:
        return [self._name(term) for term in self.terms]

    def _name(self, term: Term) -> str:
        first = self.columns[term.columns[0]]
        if term.level is not None:
            return f"{first.name}={first.levels[term.level]}"
        if len(term.columns) == 1:
            return first.name
        return "*".join(
            self.columns[index].name + (f"^{power}" if power > 1 else "")
            for index, power in Counter(term.columns).items()
        )

    @cached_property
    def are_columns(self) -> bool:
        """Whether every feature is simply the column at its own position."""
        return len(self.terms) == len(self.columns) and all(
            term == ((index,), None) for index, term in enumerate(self.terms)
        )

    @property
    def rows_at_a_time(self) -> int:
        """How many rows to expand at once: few enough for the cache, enough for a wide summary."""
        width = len(self.terms) + 1
        return max((1 << 20) // width, min(4 * width, (1 << 24) // width))

    def expand(self, block: Block) -> Block:
        """The block with features in place of columns. Plain columns are not copied."""
        if self.are_columns:
            return block
        parts: list[Array] = []
        for kind, terms in self._runs:
            if kind == "plain":
                parts += select_columns(block.x, [term.columns[0] for term in terms])
            elif kind == "product":
                parts += _products(block.x, terms)
            else:
                codes = column_of(block.x, terms[0].columns[0])
                levels = to_device_of(
                    codes, np.array([term.level for term in terms], dtype=np.float64)
                )
                indicators = levels[:, None] == as_float64(codes)[None, :]
                parts.append(indicators.T)
        return block._replace(x=tuple(parts))

    @cached_property
    def _runs(self) -> list[tuple[str, list[Term]]]:
        """Neighbouring terms that can be made in one go."""
        runs: list[tuple[str, list[Term]]] = []
        for term in self.terms:
            kind = "plain" if len(term.columns) == 1 else "product"
            if term.level is not None:
                kind = f"levels of {term.columns[0]}"
            if not runs or runs[-1][0] != kind:
                runs.append((kind, []))
            runs[-1][1].append(term)
        return runs


def _products(parts: Sequence[Array], terms: list[Term]) -> list[Array]:
    """Each product is a shorter one times a column, in float64 so that integers can't overflow."""
    used = sorted({index for term in terms for index in term.columns})
    made: dict[tuple[int, ...], Array]
    if any(map(is_sparse, parts)):
        from scipy.sparse import csc_array, hstack

        table = hstack([part if is_sparse(part) else np.c_[part] for part in parts], format="csc")
        made = {(index,): csc_array(table[:, [index]], dtype=np.float64) for index in used}
        return [hstack([_product(made, term.columns) for term in terms], format="csr")]
    made = {(index,): as_float64(column_of(parts, index)) for index in used}
    if namespace(parts[0]) is np:
        made = {key: np.ascontiguousarray(column) for key, column in made.items()}
    with np.errstate(over="ignore", invalid="ignore"):  # the summary reports what overflowed
        return [_product(made, term.columns) for term in terms]


def _product(made: dict[tuple[int, ...], Array], columns: tuple[int, ...]) -> Array:
    if columns not in made:
        made[columns] = _product(made, columns[:-1]) * made[columns[-1:]]
    return made[columns]
