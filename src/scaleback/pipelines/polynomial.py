"""Polynomials in a table's columns and their levels, with no rounding."""

from collections import defaultdict
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

NUMBER = -1


class Factor(NamedTuple):
    """A column's number, or the indicator of one of its levels."""

    source: int
    level: int = NUMBER


Factors = tuple[Factor, ...]
Polynomial = dict[Factors, Fraction]
"""The coefficient of each sorted product. That of the empty product is the constant."""


def variable(source: int) -> Polynomial:
    return {(Factor(source),): Fraction(1)}


def scaled(polynomial: Polynomial, center: Fraction, spread: Fraction) -> Polynomial:
    moved = polynomial | {(): polynomial.get((), 0) - center}
    return {factors: value / spread for factors, value in moved.items() if value}


def times(a: Polynomial, b: Polynomial) -> Polynomial:
    """An indicator is its own square, and no row has two levels of one column."""
    product: Polynomial = defaultdict(Fraction)
    for left, u in a.items():
        for right, v in b.items():
            levels = {factor for factor in left + right if factor.level != NUMBER}
            if len({factor.source for factor in levels}) == len(levels):
                numbers = [factor for factor in left + right if factor.level == NUMBER]
                product[tuple(sorted([*numbers, *levels]))] += u * v
    return dict(product)


def about(polynomial: Polynomial, origins: Mapping[int, float]) -> Polynomial:
    """The same function, of columns that are measured from these origins."""
    if not origins:
        return polynomial
    total: Polynomial = defaultdict(Fraction)
    for factors, value in polynomial.items():
        part = {tuple(factor for factor in factors if factor.source not in origins): value}
        for factor in factors:
            if factor.source in origins:
                part = times(part, {(factor,): Fraction(1), (): Fraction(origins[factor.source])})
        for own, share in part.items():
            total[own] += share
    return dict(total)


def as_scaling(polynomial: Polynomial) -> tuple[int, Fraction, Fraction] | None:
    """The column, centre and spread, if it is `(column − center) / spread`."""
    match [factors for factors in polynomial if factors]:
        case [(factor,)] if factor.level == NUMBER:
            spread = 1 / polynomial[factor,]
            return factor.source, -polynomial.get((), 0) * spread, spread
    return None
