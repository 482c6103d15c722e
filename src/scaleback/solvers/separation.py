"""Evidence that the loss falls for ever in some direction, as where a line splits the classes."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from scaleback.errors import ScalebackError
from scaleback.families.family import Family
from scaleback.rows.block import Block
from scaleback.rows.devices import Array, Floats, Indices, as_float64, namespace, to_device_of
from scaleback.rows.source import Source
from scaleback.rows.summary import Summary, summarize
from scaleback.solvers.equation import Equation
from scaleback.solvers.factor import factorize
from scaleback.solvers.standardized import Scales, Standardized

_GAIN = 0.1
"""A change of a row's linear predictor that counts. Newton's step gives a separated row about 1."""
_PATIENCE = 4
_CERTAIN = 745.0
"""A linear predictor past which the other outcome's chance underflows to 0."""


class SeparationError(ScalebackError):
    def __init__(self, features: list[int]) -> None:
        super().__init__(features)
        self.features = features


@dataclass
class Separation:
    """Watches Newton's steps, and raises a `SeparationError` once it is sure."""

    data: Standardized
    family: Family
    kept: Indices
    seen: int = 0
    suspect: Equation | None = None

    @property
    def is_possible(self) -> bool:
        return bool(self.family.shape) or self.family.recession(np.zeros(1)) is not None

    @property
    def _rows(self) -> Source:
        """Few enough at a time to hold several values for each row and class."""
        source, shape = self.data.source, self.family.shape
        return source.map(Block._make, rows=(1 << 23) // shape[0]) if shape else source

    def watch(self, direction: Equation, flat: bool) -> None:
        self.seen += 1
        if self.seen < _PATIENCE:
            return
        if self.seen == _PATIENCE and (alone := self.features_alone()):
            raise SeparationError(alone)
        self.check_zeros(direction)
        harm, gain = self._extremes(direction)
        if gain > _GAIN and harm < 1e-6 * gain:
            self.suspect = direction
            # A row that is merely far out looks the same until its pull has died away.
            if flat and not self._others_fix_every_slope(direction):
                self.confirm(direction)
            if flat:
                self.suspect = None

    def check_zeros(self, direction: Equation) -> None:
        """Zeros can run off only in ways that move no positive row. Try that part of this way."""
        if self._free_ways is None:
            return
        x, ways = self._free_ways
        slopes = (direction.coefficients * x.size) @ ways @ ways.T / x.size
        free = Equation.through(-float(slopes @ x.offset), slopes, x.anchor)
        harm, gain = self._extremes(free)
        if harm < 1e-9 * gain:
            self.confirm(free)

    @cached_property
    def _free_ways(self) -> tuple[Scales, Floats] | None:
        """The positive rows' scales, and the standardised slopes, as columns, that move none."""
        if self.family.classes or not self.is_possible:
            return None
        held = self.data.of_rows(self.data.source.map(partial(_held_fast, self.family)))
        assert held is not None
        values, vectors = np.linalg.eigh(held.gram[np.ix_(self.kept, self.kept)])
        ways = np.zeros((held.width, np.count_nonzero(values < 1e-13)))
        ways[self.kept] = vectors[:, : ways.shape[1]]
        return (held.x, ways) if ways.size else None

    def conclude(self) -> None:
        """The steps have ended short of an optimum."""
        if self.suspect is not None and not self._others_fix_every_slope(self.suspect):
            self.confirm(self.suspect)

    def confirm(self, direction: Equation) -> None:
        shares = np.abs(np.atleast_2d(direction.coefficients) * self.data.x.size).max(axis=0)
        order = np.argsort(-shares, kind="stable").tolist()
        main = [j for j in order if shares[j] > 0.1 * shares.max()]
        raise SeparationError(self.features_alone() or main)

    def moves_a_row(self, line: Equation, direction: Equation, limit: float) -> bool:
        """A step that looks short can still move a far row that pulls, and so the Hessian."""
        if np.max(np.abs(direction.coefficients) @ (self.data.x.high - self.data.x.low)) < limit:
            return False
        visit = partial(_largest_move, self.family, line, direction)
        return self._rows.fold(visit, max) > limit

    def features_alone(self) -> list[int]:
        """Those that separate the rows on their own, ties on the boundary allowed."""
        if self.family.shape:
            return []
        data, summarize_each = self.data, partial(summarize, diagonal=True)
        sides = [data.source.map(partial(_harmed_by, self.family, way)) for way in (1, -1)]
        first, second = (side.try_fold(summarize_each, Summary.merge) for side in sides)
        if first is None or second is None:
            return []
        splits = np.zeros(data.width, dtype=bool)
        for lower, upper in ((first, second), (second, first)):
            if data.intercept:
                splits |= lower.high <= upper.low
            else:
                splits |= (lower.high <= 0) & (upper.low >= 0)
        return [j for j in self.kept.tolist() if splits[j]]

    def _extremes(self, direction: Equation) -> Floats:
        """The most that a row is harmed, and the most that one is helped."""
        visit = partial(_extreme_gains, self.family, direction)
        extremes: Floats = self._rows.fold(visit, np.maximum)
        return extremes

    def _others_fix_every_slope(self, direction: Equation) -> bool:
        """Whether the rows that `direction` does not help have full rank.

        If so it moves them too, however slightly, and the rows that it helps are merely far out.
        """
        kept, data = self.kept, self.data
        rest = data.of_rows(self._rows.map(partial(_not_helped, self.family, direction)))
        if rest is None or rest.x.inert[kept].any():
            return False
        return len(factorize(rest, kept).kept) == len(kept)


def _harmed_by(family: Family, way: int, block: Block) -> Block:
    return block._replace(y=None).where(family.recession(block.y) != way)


def _held_fast(family: Family, block: Block) -> Block:
    return block.where(family.recession(block.y) == 0)


def _gains(family: Family, direction: Equation, block: Block) -> tuple[Array, Array]:
    """The least and the most that each row gains. Among classes: against any other."""
    change, way = direction.evaluate(block), family.recession(block.y)
    xp = namespace(change)
    if family.shape:
        is_own = (
            to_device_of(change, np.arange(*family.shape) * 1.0) == as_float64(block.y)[:, None]
        )
        own = xp.sum(xp.where(is_own, change, 0.0), axis=1)
        return own - xp.max(xp.where(is_own, -np.inf, change), axis=1), own - xp.min(change, axis=1)
    gain = -xp.abs(change) if way is None else xp.where(way == 0, -xp.abs(change), way * change)
    return gain, gain


def _largest_move(family: Family, line: Equation, direction: Equation, block: Block) -> float:
    xp, pulls = namespace(block.y), _gains(family, line, block)[0] < _CERTAIN
    least, most = _gains(family, direction, block)
    return float(xp.max(xp.where(pulls, xp.maximum(-least, most), 0.0)))


def _not_helped(family: Family, direction: Equation, block: Block) -> Block:
    return block.where(_gains(family, direction, block)[1] <= _GAIN)


def _extreme_gains(family: Family, direction: Equation, block: Block) -> Floats:
    xp, (least, most) = namespace(block.y), _gains(family, direction, block)
    return np.array([-float(xp.min(least)), float(xp.max(most))])
