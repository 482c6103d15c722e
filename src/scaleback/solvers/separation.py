"""Evidence that a line splits the classes, so that the log loss has no finite minimum."""

from functools import partial

import numpy as np

from scaleback.errors import ScalebackError
from scaleback.rows.block import Block
from scaleback.rows.devices import Array, Floats, as_float64, namespace, to_host
from scaleback.rows.summary import Summary, summarize
from scaleback.solvers.equation import Equation
from scaleback.solvers.factor import factorize
from scaleback.solvers.standardized import Standardized

_GAIN = 0.1
"""A change of a row's log odds that counts. Newton's step gives a separated row about 1."""
_CERTAIN = 745.0
"""Log odds past which the other class's probability underflows to 0."""


class SeparationError(ScalebackError):
    def __init__(self, features: list[int]) -> None:
        super().__init__(features)
        self.features = features


def separating_features(standard: Standardized, kept: np.ndarray) -> list[int]:
    """Those that split the classes on their own, ties on the boundary allowed."""
    negative, positive = (
        standard.source.map(partial(_one_class, label)).fold(
            partial(summarize, diagonal=True), Summary.merge
        )
        for label in (False, True)
    )
    splits = np.zeros(standard.width, dtype=bool)
    for lower, upper in ((negative, positive), (positive, negative)):
        if standard.intercept:
            splits |= lower.high <= upper.low
        else:
            splits |= (lower.high <= 0) & (upper.low >= 0)
    return [int(j) for j in kept if splits[j]]


def separates(standard: Standardized, direction: Equation) -> bool:
    """Whether moving this way helps some row a good deal, and harms none."""
    harm, gain = standard.source.fold(partial(_extreme_changes, direction), _larger)
    return bool(gain > _GAIN and harm < 1e-6 * gain)


def largest_move(standard: Standardized, line: Equation, direction: Equation) -> float:
    """The most that `direction` changes the log odds of a row that still pulls on `line`."""
    return standard.source.fold(partial(_largest_move, line, direction), max)


def others_fix_every_slope(standard: Standardized, kept: np.ndarray, direction: Equation) -> bool:
    """Whether the rows that `direction` does not help have full rank.

    If so it moves them too, however slightly, and the rows that it helps are merely far out.
    """
    others = standard.source.map(partial(_not_helped, direction))
    summary = others.try_fold(summarize, Summary.merge)
    if summary is None:
        return False
    rest = Standardized.of(others, summary, standard.precision, standard.intercept)
    rest.products = standard.products
    return not rest.idle[kept].any() and len(factorize(rest, kept).kept) == len(kept)


def main_features(standard: Standardized, direction: Equation) -> list[int]:
    shares = np.abs(direction.coefficients * standard.size[:-1])
    order = np.argsort(-shares, kind="stable")
    return [int(j) for j in order if shares[j] > 0.1 * shares.max()]


def _larger(a: Floats, b: Floats) -> Floats:
    return np.maximum(a, b)


def _one_class(label: bool, block: Block) -> Block:
    xp = namespace(block.y)
    (positions,) = xp.nonzero(as_float64(block.y) == float(label))
    return block._replace(y=None).take(to_host(positions))


def _gains(direction: Equation, block: Block) -> Array:
    return (2 * as_float64(block.y) - 1) * direction.evaluate(block)


def _largest_move(line: Equation, direction: Equation, block: Block) -> float:
    xp, pulls = namespace(block.y), _gains(line, block) < _CERTAIN
    return float(xp.max(xp.where(pulls, xp.abs(direction.evaluate(block)), 0.0)))


def _not_helped(direction: Equation, block: Block) -> Block:
    (positions,) = namespace(block.y).nonzero(_gains(direction, block) <= _GAIN)
    return block.take(to_host(positions))


def _extreme_changes(direction: Equation, block: Block) -> Floats:
    xp, gains = namespace(block.y), _gains(direction, block)
    return np.array([-float(xp.min(gains)), float(xp.max(gains))])
