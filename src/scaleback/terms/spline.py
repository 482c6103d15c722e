"""A natural cubic spline: smooth between its knots, and straight beyond them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from scaleback.expression import Call, Expression, Sum
from scaleback.rows.devices import Array, Floats, namespace, to_device_of
from scaleback.terms.column import Column
from scaleback.terms.numeric import Numeric
from scaleback.terms.term import ColumnValues, Term, densely


@dataclass(frozen=True)
class Spline(Term):
    """Each feature is 1 at its own knot and 0 at the others, and the lowest knot has none.

    A coefficient is therefore the height of the curve at its knot, above that at the lowest.
    """

    text: str
    argument: Term
    knots: tuple[float, ...]

    @property
    def inputs(self) -> tuple[int, ...]:
        return self.argument.inputs

    @property
    def width(self) -> int:
        return len(self.knots) - 1

    @property
    def parts(self) -> tuple[Term, ...]:
        return (self, self.argument)

    def label(self, columns: Sequence[Column]) -> str:
        return self.text

    def names(self, columns: Sequence[Column]) -> list[str]:
        return [f"{self.text}[{knot}]" for knot in self.spelt_knots(columns)[1:]]

    def spelt_knots(self, columns: Sequence[Column]) -> list[str]:
        """The knots as text, with enough digits to tell them apart."""
        spellings = [[f"{knot:.{digits}g}" for knot in self.knots] for digits in range(6, 18)]
        column, is_bare = columns[self.inputs[0]], isinstance(self.argument, Numeric)
        if is_bare and column.is_calendar:
            moments = (np.array(self.knots) * 86_400).round().astype("M8[s]")
            spellings[:0] = [list(map(str, moments.astype(unit))) for unit in ("M8[D]", "M8[s]")]
        return next(each for each in spellings if len(set(each)) == len(each))

    @cached_property
    def _weights(self) -> Floats:
        """Each feature as a combination of pieces that can't cancel: for each stretch between
        knots, the share of it that x has passed, its square and its cube; then x's distance below
        the first knot and above the last, in widths of the nearest stretch.
        """
        gaps, count = np.diff(self.knots) / (self.knots[-1] - self.knots[0]), len(self.knots)
        rises = np.diff(np.eye(count), axis=0)
        system = np.diag(np.r_[1.0, 2 * (gaps[:-1] + gaps[1:]), 1.0])
        inner = np.arange(1, count - 1)
        system[inner, inner - 1], system[inner, inner + 1] = gaps[:-1], gaps[1:]
        kinks = np.pad(np.diff(rises / gaps[:, None], axis=0), ((1, 1), (0, 0)))
        second = np.linalg.solve(system, 6 * kinks)  # derivatives, which are 0 at both ends
        squares = second[:-1] / 2 * gaps[:, None] ** 2
        cubes = np.diff(second, axis=0) / 6 * gaps[:, None] ** 2
        firsts = rises - squares - cubes
        tails = [-firsts[0], (firsts + 2 * squares + 3 * cubes)[-1]]
        return np.vstack([firsts, squares, cubes, tails])[:, 1:]

    def evaluate(self, values: ColumnValues) -> list[Array]:
        (x,) = map(densely, values.of_term(self.argument))
        xp, weights = namespace(x), to_device_of(x, np.ascontiguousarray(self._weights.T))
        starts, gaps = (to_device_of(x, v[:, None]) for v in self._stretches)
        pieces, rows = [], 4096 if xp is np else x.shape[0]
        for first in range(0, x.shape[0], rows):  # few enough to stay in cache
            passed = (x[first : min(first + rows, x.shape[0])] - starts) / gaps
            tails = [xp.clip(-passed[:1, :], 0.0, None), xp.clip(passed[-1:, :] - 1, 0.0, None)]
            share = xp.clip(passed, 0.0, 1.0)
            square = share * share
            pieces.append(weights @ xp.concat([share, square, square * share, *tails]))
        features = xp.concat(pieces, axis=1)
        return [features[j, :] for j in range(self.width)]

    @property
    def _stretches(self) -> tuple[Floats, Floats]:
        return np.array(self.knots[:-1]), np.diff(self.knots)

    def expressions(self) -> list[Expression]:
        return [self._curve(weights) for weights in self._weights.T]

    def contribution(self, slopes: list[float], anchors: list[float]) -> Sum:
        return (
            self._curve(self._weights @ slopes)
            if not any(anchors)
            else super().contribution(slopes, anchors)
        )

    def _curve(self, weights: Floats) -> Sum:
        (x,), terms = self.argument.expressions(), []
        firsts, squares, cubes = weights[:-2].reshape(3, -1).tolist()
        stretches = list(pairwise(self.knots))
        for (start, end), *factors in zip(stretches, firsts, squares, cubes, strict=True):
            share = Call("clip", (x - start) / (end - start))
            terms.append(share * (factors[0] + share * (factors[1] + factors[2] * share)))
        (lowest, second), (last_but_one, highest) = stretches[0], stretches[-1]
        below = weights[-2] / (second - lowest) * Call("positive_part", lowest - x)
        above = weights[-1] / (highest - last_but_one) * Call("positive_part", x - highest)
        return Sum((*terms, below, above))


def has_spline(term: Term) -> bool:
    """The features of such a term only draw a curve together, so they may well be collinear."""
    return any(isinstance(part, Spline) for part in term.parts)
