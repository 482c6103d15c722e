"""Arithmetic on number columns, such as `log(area)` or `a/b`."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from scaleback import expression as ex
from scaleback.errors import ScalebackError
from scaleback.rows.devices import Array, namespace
from scaleback.terms.column import Column
from scaleback.terms.term import ColumnValues, Term


@dataclass(frozen=True)
class Computed(Term):
    """Outside a function's domain, and on division by zero, the feature is NaN."""

    text: str
    tree: ex.Expression

    @property
    def inputs(self) -> tuple[int, ...]:
        return tuple(sorted({n.column for n in self.tree.walk() if isinstance(n, ex.Input)}))

    def label(self, columns: Sequence[Column]) -> str:
        return self.text

    def evaluate(self, values: ColumnValues) -> list[Array]:
        return [_value(self.tree, values, namespace(values.dense(self.inputs[0])))]

    def expressions(self) -> list[ex.Expression]:
        return [self.tree]


def computed_in(terms: Iterable[Term]) -> list[Computed]:
    """All the arithmetic in these terms: only it can leave a complete row with no value."""
    parts = dict.fromkeys(part for term in terms for part in term.parts)
    return [part for part in parts if isinstance(part, Computed)]


def _value(node: ex.Expression, values: ColumnValues, xp: Any) -> Array:
    def of(child: ex.Expression) -> Array:
        return _value(child, values, xp)

    match node:
        case ex.Number(number):
            return number
        case ex.Input(column):
            return values.dense(column)
        case ex.Sum(terms):
            return reduce(operator.add, map(of, terms))
        case ex.Product(factors):
            return reduce(operator.mul, map(of, factors))
        case ex.Negative(operand):
            return -of(operand)
        case ex.Quotient(numerator, denominator):
            result = of(numerator) / of(denominator)
        case ex.Power(base, ex.Number(power)) if power:
            result = of(base) ** power
        case ex.Power(base, exponent):
            operands = of(base), of(exponent)
            result = operands[0] ** operands[1] + 0 * operands[0] * operands[1]  # NaN^0 is no 1
        case ex.Call("log" | "log1p" | "sqrt" as function, argument):
            result = getattr(xp, function)(of(argument))
        case _:  # a saved file must not choose what is called
            raise ScalebackError("A term of this model has an unknown function. Fit it again.")
    # A pole must not turn into a number again further up, as in 1 / log(0).
    return xp.where(xp.isinf(result), np.nan, result) if xp.any(xp.isinf(result)) else result
