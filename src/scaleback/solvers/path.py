"""A path of penalties, and the loss of each on rows that its fit did not see."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from scaleback.families.family import Family
from scaleback.rows.block import Block
from scaleback.rows.devices import Floats
from scaleback.rows.source import Source
from scaleback.rows.summary import Summary
from scaleback.solvers.factor import inverse_root
from scaleback.solvers.joint_likelihood import likelihood_of
from scaleback.solvers.lasso import minimize_quadratic
from scaleback.solvers.loop import iterate
from scaleback.solvers.maximum_likelihood import null_theta, start
from scaleback.solvers.penalty import Penalty
from scaleback.solvers.standardized import Standardized

PATH_LENGTH = 100
_TOLERANCE = 5e-7


class Fold(NamedTuple):
    train: Standardized
    penalty_scale: Floats
    """By the training rows' own scaling."""
    held: Summary
    held_rows: Source


class Path(NamedTuple):
    """The penalties tried, strongest first."""

    ridges: Floats
    lassos: Floats

    @classmethod
    def over(
        cls,
        data: Standardized,
        family: Family,
        penalty_scale: Floats,
        ridge: float | None,
        lasso: float | None,
    ) -> "Path":
        """None marks a penalty to choose. Two are chosen together, as an even elastic net."""
        ratio = penalty_scale / data.x.size
        if lasso is None:
            target, gradient = 1.0, data.with_target * data.y.size
            if family.least_squares:
                target = data.y.size
            else:
                null = likelihood_of(data, family).evaluate(null_theta(data, family)).gradient
                gradient = np.where(data.x.inert, 0.0, null[..., 1:] / data.x.size)
            largest = float(np.abs(gradient / ratio).max(initial=0)) or 1.0  # zeroes every slope
            least = 1e-4 if data.summary.rows > data.width else 1e-2
            lassos = largest * np.geomspace(1, least, PATH_LENGTH)
            ridges = lassos * data.weight / target if ridge is None else ridge + 0 * lassos
            return cls(ridges, lassos)
        varying = ratio[data.varying] if len(data.varying) else np.ones(1)
        curvature = np.clip(varying, 1e-100, 1e100) ** -2
        ends = 100 * data.weight * curvature.max(), 1e-4 * min(1, data.weight) * curvature.min()
        ridges = np.geomspace(*ends, PATH_LENGTH)
        return cls(ridges, lasso + 0 * ridges)

    def penalties(self, fold: Fold) -> list[Penalty]:
        pairs = zip((self.ridges / fold.train.weight).tolist(), self.lassos.tolist(), strict=True)
        return [Penalty(*pair, fold.penalty_scale) for pair in pairs]

    def held_out_losses(self, folds: Iterable[Fold], family: Family) -> Floats:
        """The mean loss of every row under the fit that did not see it, for each penalty."""
        total, weight = np.zeros(PATH_LENGTH), 0.0
        for fold in folds:
            if family.least_squares:
                total += _squared_errors(fold, self._least_squares_slopes(fold))
            else:
                total += fold.held_rows.total(partial(_losses, self._summers(fold, family)))
            weight += fold.held.weight
        return total / weight

    def _least_squares_slopes(self, fold: Fold) -> Floats:
        train = fold.train
        weights = [penalty.weights(train.x.size, train.y.size) for penalty in self.penalties(fold)]
        if self.lassos.any():
            slopes = [np.zeros(train.width)]
            for ridge, lasso in weights:
                hessian = train.gram + np.diag(ridge) if ridge.any() else train.gram
                slopes.append(minimize_quadratic(hessian, train.with_target, lasso, slopes[-1])[0])
            return np.array(slopes[1:])
        # One eigendecomposition, about the middle of the path, solves for all of it.
        ridge, times = weights[PATH_LENGTH // 2][0], self.ridges / self.ridges[PATH_LENGTH // 2]
        root = inverse_root(train.gram + np.diag(np.maximum(ridge, 1e-13 * train.width)))
        shares, axes = np.linalg.eigh(root.T @ (ridge[:, None] * root))
        root, shares = root @ axes, np.clip(shares, 0, 1)
        found: Floats = (train.with_target @ root / (1 - shares + times[:, None] * shares)) @ root.T
        return found

    def _summers(self, fold: Fold, family: Family) -> list[Callable[[Block], Floats]]:
        """Each fit starts from the last one's optimum and Hessian."""
        penalties, found = self.penalties(fold), []
        newton = start(fold.train, family, fold.train.varying, penalties[-1])
        for penalty in penalties:
            iterate(newton.steps(penalty, _TOLERANCE, certify=False), _TOLERANCE, 100)
            found.append(newton.objective.summer(newton.optimum))
        return found


def _squared_errors(fold: Fold, slopes: Floats) -> Floats:
    """Halved and summed, from the held rows' summary alone."""
    x, y, held = fold.train.x, fold.train.y, fold.held
    anchor, offset, size = (np.append(*pair) for pair in zip(x[:3], y[:3], strict=True))
    vectors = np.column_stack([-slopes, np.ones(len(slopes))])
    apart, in_units = ((held.origin - anchor) + held.offset - offset) / size, held.unit / size
    within = ((vectors * in_units) @ held.cross * (vectors * in_units)).sum(axis=1)
    squares = np.maximum(within, 0) + held.weight * (vectors @ apart) ** 2
    with np.errstate(over="ignore"):
        losses: Floats = np.minimum(0.5 * squares * y.size * y.size, 1e300)
    return losses


def _losses(summers: list[Callable[[Block], Floats]], block: Block) -> Floats:
    return np.array([summer(block)[0] for summer in summers])
