"""Choose a penalty by k-fold cross-validation over a path of values."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from scaleback.rows.backends.tiles import Shift, matrix, tiles, weighted
from scaleback.rows.block import Block
from scaleback.rows.devices import Floats, as_float64, namespace, to_device_of, to_host
from scaleback.rows.source import Source
from scaleback.rows.summary import Summary
from scaleback.solvers.factor import inverse_root
from scaleback.solvers.lasso import minimize_quadratic
from scaleback.solvers.maximum_likelihood import Search
from scaleback.solvers.standardized import Penalty, Standardized

PATH_LENGTH = 100


class Fold(NamedTuple):
    train: Standardized
    per: Floats
    """A standard slope times this is the penalised slope, by the training rows' own scaling."""
    held: Summary
    held_rows: Source


class Path(NamedTuple):
    """The penalties tried, strongest first."""

    ridges: Floats
    lassos: Floats

    @classmethod
    def over(
        cls,
        standard: Standardized,
        per: Floats,
        ridge: float | None,
        lasso: float | None,
        logistic: bool,
    ) -> "Path":
        """None marks a penalty to choose. Two are chosen together, as an even elastic net."""
        live = ~standard.idle[:-1]
        if lasso is None:
            pull = standard.gram[:-1, -1] * standard.size[-1]
            if logistic and not standard.intercept:  # with no slopes the odds are even
                pull = pull - 0.5 * (standard.summary.mean / standard.size)[:-1]
            target = 1.0 if logistic else standard.size[-1]
            largest = float(np.abs(pull / per).max(initial=0)) or 1.0  # zeroes every slope
            least = 1e-4 if standard.summary.rows > standard.width else 1e-2
            lassos = largest * np.geomspace(1, least, PATH_LENGTH)
            ridges = lassos * standard.weight / target if ridge is None else ridge + 0 * lassos
            return cls(ridges, lassos)
        curvature = np.clip(per[live] if live.any() else np.ones(1), 1e-100, 1e100) ** -2
        ridges = np.geomspace(
            100 * standard.weight * curvature.max(),
            1e-4 * min(1, standard.weight) * curvature.min(),
            PATH_LENGTH,
        )
        return cls(ridges, lasso + 0 * ridges)

    def penalties(self, fold: Fold, target: float) -> list[Penalty]:
        pairs = zip(self.ridges.tolist(), self.lassos.tolist(), strict=True)
        return [Penalty.of(*pair, fold.train.weight, fold.per, target) for pair in pairs]


def cross_validate(folds: Iterable[Fold], path: Path, logistic: bool) -> Floats:
    """The mean loss of every row under the fit that did not see it, for each penalty."""
    total, weight = np.zeros(PATH_LENGTH), 0.0
    for fold in folds:
        total += (_logistic_losses if logistic else _linear_losses)(fold, path)
        weight += fold.held.weight
    return total / weight


def _linear_losses(fold: Fold, path: Path) -> Floats:
    train, held = fold.train, fold.held
    gram, pull = train.gram[:-1, :-1], train.gram[:-1, -1]
    if path.lassos.any():
        slopes = np.zeros((PATH_LENGTH + 1, train.width))
        for at, penalty in enumerate(path.penalties(fold, train.size[-1])):
            hessian = gram + np.diag(penalty.ridge) if path.ridges[at] else gram
            slopes[at + 1], _ = minimize_quadratic(hessian, pull, penalty.lasso, slopes[at])
        slopes = slopes[1:]
    else:
        # One eigendecomposition, about the middle of the path, solves for all of it.
        middle = path.ridges[PATH_LENGTH // 2]
        ridge = Penalty.of(middle, 0.0, train.weight, fold.per, 1.0).ridge
        hessian = gram + np.diag(np.maximum(ridge, 1e-13 * train.width))
        root = inverse_root(hessian)
        shares, axes = np.linalg.eigh(root.T @ (ridge[:, None] * root))
        root, shares = root @ axes, np.clip(shares, 0, 1)
        slopes = (pull @ root / (1 - shares + path.ridges[:, None] / middle * shares)) @ root.T

    vectors = np.column_stack([-slopes, np.ones(PATH_LENGTH)])
    apart = ((held.origin - train.anchor) + held.offset - train.offset) / train.size
    per = held.unit / train.size
    within = ((vectors * per) @ held.cross * (vectors * per)).sum(axis=1)
    squares = np.maximum(within, 0) + held.weight * (vectors @ apart) ** 2
    with np.errstate(over="ignore"):
        losses: Floats = np.minimum(0.5 * squares * train.size[-1] * train.size[-1], 1e300)
    return losses


def _logistic_losses(fold: Fold, path: Path) -> Floats:
    search = Search.start(fold.train, np.flatnonzero(~fold.train.idle[:-1]))
    lines = [search.follow(penalty) for penalty in path.penalties(fold, 1.0)]
    slopes = np.stack([line.coefficients for line in lines], axis=1)
    levels = np.array([line.level for line in lines])
    return fold.held_rows.total(partial(_log_losses, Shift(lines[0].anchor), slopes, levels))


def _log_losses(shift: Shift, slopes: Floats, levels: Floats, block: Block) -> Floats:
    xp = namespace(block.y)
    moved, raised = to_device_of(block.y, slopes), to_device_of(block.y, levels)
    total = np.zeros(len(levels))
    for tile in tiles(block, most=1024 if xp is np else 1 << 18):
        margins = matrix(tile.x, tile.size, shift) @ moved + raised
        wrongness = (1 - 2 * as_float64(tile.y))[:, None] * margins
        size = xp.abs(wrongness)
        losses = xp.log1p(xp.exp(-size)) + 0.5 * (wrongness + size)
        total += to_host(xp.sum(weighted(losses, tile.weights), axis=0))
    return total
