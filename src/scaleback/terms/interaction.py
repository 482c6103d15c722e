"""The products of every feature of one term with every feature of others."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from operator import mul

import numpy as np

from scaleback.expression import Expression, Product, Sum
from scaleback.rows.devices import Array
from scaleback.rows.indicators import Indicators
from scaleback.terms.category import Category
from scaleback.terms.column import Column
from scaleback.terms.computed import Computed
from scaleback.terms.term import ColumnValues, Term, densely


@dataclass(frozen=True)
class Interaction(Term):
    """Levels vary fastest, those of the first category first; then the other factors' features."""

    factors: tuple[Term, ...]

    @property
    def inputs(self) -> tuple[int, ...]:
        return tuple(j for factor in self.factors for j in factor.inputs)

    @property
    def width(self) -> int:
        return math.prod(factor.width for factor in self.factors)

    @property
    def parts(self) -> tuple[Term, ...]:
        return (self, *(part for factor in self.factors for part in factor.parts))

    @property
    def _categories(self) -> list[Category]:
        return [factor for factor in self.factors if isinstance(factor, Category)]

    @property
    def _numbers(self) -> list[Term]:
        return [factor for factor in self.factors if not isinstance(factor, Category)]

    def _combinations(self) -> list[list[int]]:
        """For each feature, the feature that it takes from each factor."""
        slowest_first = [*self._numbers, *reversed(self._categories)]
        order = list(map(slowest_first.index, self.factors))
        every = product(*(range(factor.width) for factor in slowest_first))
        return [[each[at] for at in order] for each in every]

    def label(self, columns: Sequence[Column]) -> str:
        return ":".join(_bracketed(factor) or factor.label(columns) for factor in self.factors)

    def names(self, columns: Sequence[Column]) -> list[str]:
        own = [[text] if (text := _bracketed(f)) else f.names(columns) for f in self.factors]
        return ["*".join(map(list.__getitem__, own, each)) for each in self._combinations()]

    def evaluate(self, values: ColumnValues) -> list[Array]:
        numbers = [list(map(densely, values.of_term(factor))) for factor in self._numbers]
        products = [reduce(mul, each) if each else None for each in product(*numbers)]
        if not self._categories:
            return products
        coded = reduce(_crossed, [values.of_term(each)[0] for each in self._categories])
        return [Indicators(coded.codes, coded.width, each) for each in products]

    def expressions(self) -> list[Expression]:
        own = [factor.expressions() for factor in self.factors]
        return [Product(tuple(map(list.__getitem__, own, each))) for each in self._combinations()]

    def contribution(self, slopes: list[float], anchors: list[float]) -> Sum:
        """One category's levels share a lookup, in place of a product each."""
        if any(anchors) or not self._categories or not self.width:
            return super().contribution(slopes, anchors)
        first, *others = self._categories
        zeros, terms = [0.0] * first.width, []
        rest = product(*(factor.expressions() for factor in (*self._numbers, *reversed(others))))
        for at, factors in zip(range(0, len(slopes), first.width), rest, strict=True):
            (lookup,) = first.contribution(slopes[at : at + first.width], zeros).terms
            terms.append(Product((lookup, *factors)))
        return Sum(tuple(terms))


def _bracketed(factor: Term) -> str | None:
    is_sum = isinstance(factor, Computed) and isinstance(factor.tree, Sum)
    return f"({factor.label(())})" if is_sum else None


def _crossed(a: Indicators, b: Indicators) -> Indicators:
    width = a.width * b.width
    has_both = (a.codes < a.width) & (b.codes < b.width)
    return Indicators(np.where(has_both, a.codes + a.width * b.codes, width), width)
