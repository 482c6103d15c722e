"""Logistic regression: Newton's method, with cheap quasi-Newton steps between Hessians."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from scaleback.rows.backends.tiles import Shift, matrix
from scaleback.rows.block import Block
from scaleback.rows.devices import Floats, Indices, to_device_of
from scaleback.rows.double_double import EPSILON
from scaleback.rows.source import LocalSource
from scaleback.rows.summary import Summary, all_finite, plus_outer, summarize
from scaleback.solvers.affine import Affine
from scaleback.solvers.equation import Equation
from scaleback.solvers.factor import Factor, factorize, inverse_root
from scaleback.solvers.lasso import minimize_quadratic
from scaleback.solvers.objective import LogLoss, Loss, bordered
from scaleback.solvers.separation import (
    SeparationError,
    largest_move,
    main_features,
    others_fix_every_slope,
    separates,
    separating_features,
)
from scaleback.solvers.solution import Covariance, Solution
from scaleback.solvers.standardized import Penalty, Standardized

TOLERANCE = 1e-8
_PATH_TOLERANCE = 5e-7
_NEAR = 3e-5
_ROUNDS = 100
_FLAT_ROUNDS = 750
"""Each adds 1 to the log odds of a far row, whose pull is gone by 745 whatever its size."""
_FLAT = 1e-15
"""A Newton decrement that the loss itself can't show."""
_STEPS_PER_ROUND = 40
_ILL_CONDITIONED = 1e9


def solve_logistic(standard: Standardized, penalty: Penalty | None = None) -> Solution:
    kept, inflation = np.flatnonzero(~standard.idle[:-1]), np.ones(standard.width)
    aliased: list[int] = []
    if penalty is None:
        factor = factorize(standard, kept)
        kept, inflation, aliased = factor.kept, factor.inflation, factor.aliased
        if inflation.max(initial=0) > _ILL_CONDITIONED:
            return _solve_whitened(standard, factor)
    search = Search.start(standard, kept)
    converged = search.converge(penalty)
    covariance = search.covariance() if converged and penalty is None else None
    unconverged = (
        None
        if converged
        else (
            "Newton's method stalled: the classes are almost separable, the features almost "
            "collinear, or a row is far out in several. A --ridge, or a larger one, steadies the "
            "fit, and --outliers drop leaves such a row out."
        )
    )
    return Solution(
        search.equation, aliased, logistic_metrics(search.loss), inflation, covariance, unconverged
    )


def logistic_metrics(loss: Loss) -> dict[str, float]:
    return {"log_loss": loss.value, "accuracy": 1 - loss.wrong}


@dataclass
class Search:
    """A point on the way to the optimum, and what is known of the loss around it."""

    standard: Standardized
    kept: Indices
    affine: Affine
    hessian: Floats
    theta: Floats
    loss: Loss
    rough: bool = False
    """Whether the Hessian has only the right shape, and its scale is still to be learnt."""

    @classmethod
    def start(cls, standard: Standardized, kept: Indices) -> "Search":
        """From the fit of a sample where one is fair to the data, else from the base rate."""
        affine = standard.affine
        share = float(standard.summary.mean[-1]) if standard.intercept else 0.5
        theta = np.zeros(standard.width + 1)
        share = min(max(share, EPSILON), 1 - EPSILON)  # weights may all but erase a class
        theta[0] = math.log(share / (1 - share))
        hessian = bordered(standard.gram[:-1, :-1]) * (share * (1 - share))
        trial = _fit_sample(standard, kept)
        if trial is not None:
            affine, hessian, theta = trial.affine, trial.hessian, trial.theta
        loss = LogLoss(standard)(affine, theta)
        return cls(standard, kept, affine, hessian, theta, loss, rough=trial is None)

    @property
    def equation(self) -> Equation:
        return self._equation_at(self.theta)

    def _equation_at(self, theta: Floats) -> Equation:
        return self.affine.unscale(theta[0], theta[1:]).anchored(self.standard.anchor[:-1])

    @cached_property
    def _free(self) -> Indices:
        return np.append(np.zeros(int(self.standard.intercept), dtype=np.intp), self.kept + 1)

    def converge(
        self, penalty: Penalty | None, tolerance: float = TOLERANCE, certify: bool = True
    ) -> bool:
        """Move to the optimum of the loss plus `penalty`, which is in standard coordinates.

        With `certify`, only a true Hessian at the last point may declare it reached.
        """
        suspect, standard = None, self.standard
        rounds, flat_rounds, flat, exact = 0, 0, False, tolerance <= TOLERANCE
        # Where passes are dear, hand over sooner: the true Hessian's step is worth several.
        near = max(tolerance, _NEAR * (certify and standard.summary.rows * standard.width > 10**6))
        with suppress(np.linalg.LinAlgError):
            while rounds < _ROUNDS and flat_rounds < _FLAT_ROUNDS:
                # Where the loss is flat, BFGS would learn only its rounding.
                last = self._quasi_newton(penalty, near, 1 if flat else _STEPS_PER_ROUND)
                if last is not None and not certify:
                    return True
                if penalty is None and self.loss.wrong == 0:
                    suspect = self.equation
                    break
                self._adopt(self.theta if last is None else self.theta + last)
                step = self._step(penalty)
                if tolerance < self._length(step) <= near:
                    self.theta = self.theta + step
                    self.loss = LogLoss(standard)(self.affine, self.theta)
                    step = self._step(penalty)
                decrement = abs(float(step @ self.hessian @ step))
                spent = penalty is not None and decrement < 1e-26
                short = self._length(step) <= tolerance
                if (short or spent) and not (
                    exact and self._moves_a_row(step, 0.1 if short else 1e-4)
                ):
                    gradient = self.loss.gradient + self.hessian @ step
                    self.theta, self.loss = self.theta + step, self.loss._replace(gradient=gradient)
                    return True
                flat = decrement < _FLAT
                rounds, flat_rounds = rounds + (not flat), flat_rounds + flat
                if penalty is None and rounds + flat_rounds >= 4:
                    direction = self.affine.unscale(step[0], step[1:])
                    first = rounds + flat_rounds == 4
                    if first and (alone := separating_features(standard, self.kept)):
                        raise SeparationError(alone)
                    suspect = direction if separates(standard, direction) else suspect
                    # A row that is merely far out looks the same until its pull has died away.
                    if suspect is direction and flat:
                        if not others_fix_every_slope(standard, self.kept, direction):
                            break
                        suspect = None
        if suspect is not None and (
            self.loss.wrong == 0 or not others_fix_every_slope(standard, self.kept, suspect)
        ):
            alone = separating_features(self.standard, self.kept)
            raise SeparationError(alone or main_features(self.standard, suspect))
        return False

    def follow(self, penalty: Penalty) -> Equation:
        """The optimum at the next penalty along a path, starting from the last one's Hessian.

        The final, short step is taken on trust, which spares a pass.
        """
        self.converge(penalty, _PATH_TOLERANCE, certify=False)
        return self._equation_at(self.theta + self._step(penalty))

    def covariance(self) -> Covariance:
        kept, weight = self.kept, self.standard.weight
        root = np.zeros((self.standard.width, len(kept)))
        inverse = inverse_root(self.hessian.take(kept + 1, 0).take(kept + 1, 1) * weight)
        root[kept] = inverse / self.affine.spread[kept, None]
        level = self.standard.intercept / float(self.hessian[0, 0] * weight)
        return Covariance(self.affine.center, root, level, 1.0)

    def _moves_a_row(self, step: Floats, limit: float) -> bool:
        """A step that looks short can still change a far row's log odds, and so the Hessian."""
        summary, direction = self.standard.summary, self.affine.unscale(step[0], step[1:])
        if np.abs(direction.coefficients) @ (summary.high - summary.low)[:-1] < limit:
            return False
        return largest_move(self.standard, self.equation, direction) > limit

    def _adopt(self, theta: Floats) -> None:
        """Move to θ, and take the true Hessian there."""
        line = self._equation_at(theta)
        self.affine, self.hessian, self.loss = LogLoss(self.standard).curvature(line)
        self.theta, self.rough = self.affine.rescale(line), False

    def _quasi_newton(self, penalty: Penalty | None, tolerance: float, steps: int) -> Floats | None:
        """BFGS steps, for as long as they shrink fast. The first negligible one, not yet taken."""
        log_loss, local = LogLoss(self.standard), self._local(penalty)
        # A Hessian costs about as much as this many gradients.
        patience = 2 + self.standard.width // 40
        lengths: list[float] = []
        for _ in range(steps):
            step = self._step(penalty)
            lengths.append(self._length(step))
            if lengths[-1] <= tolerance:
                return step
            if len(lengths) > patience and lengths[-1] > lengths[-1 - patience] / 4:
                return None
            cost = self.loss.value + local.value(self.theta[1:])
            for _ in range(60):
                theta = self.theta + step
                loss = log_loss(self.affine, theta)
                rise = loss.value + local.value(theta[1:]) - cost
                if rise <= 256 * EPSILON * cost:
                    break
                step *= 0.5 if rise < cost else 0.1
            else:
                return None
            self._learn(step, loss.gradient - self.loss.gradient)
            self.theta, self.loss = theta, loss
            if penalty is None and loss.wrong == 0:
                return None
        return None

    def _learn(self, step: Floats, change: Floats) -> None:
        expected = self.hessian @ step
        bend, expected_bend = float(change @ step), float(expected @ step)
        if expected_bend > 0 and bend > 1e-6 * expected_bend:
            plus_outer(expected, -1 / expected_bend, self.hessian)
            if self.rough:
                self.hessian *= bend / expected_bend
            plus_outer(change, 1 / bend, self.hessian)

    def _local(self, penalty: Penalty | None) -> Penalty:
        per = self.standard.size[:-1] / self.affine.spread
        if penalty is None:
            return Penalty(0 * per, 0 * per)
        return Penalty(penalty.ridge * per * per, penalty.lasso * per)

    def _step(self, penalty: Penalty | None) -> Floats:
        """To the minimum of the penalised quadratic model."""
        free, step = self._free, np.zeros(len(self.theta))
        hessian, gradient = self.hessian.take(free, 0).take(free, 1), self.loss.gradient[free]
        theta = self.theta[free]
        if not all_finite(gradient):
            raise OverflowError
        if penalty is not None:
            ridge, lasso = (np.append(0.0, each)[free] for each in self._local(penalty))
            hessian.flat[:: len(free) + 1] += ridge
            gradient = gradient + ridge * theta
            if lasso.any():
                best, _ = minimize_quadratic(hessian, hessian @ theta - gradient, lasso, theta)
                step[free] = best - theta
                return step
        step[free] = -np.linalg.solve(hessian, gradient)
        if not np.isfinite(step).all():
            raise np.linalg.LinAlgError
        return step

    def _length(self, step: Floats) -> float:
        """The largest change of a standard coefficient; relative, for those above 1."""
        floor = np.ones(len(step))
        np.minimum(self.affine.spread / self.standard.size[:-1], 1, out=floor[1:])
        return float((np.abs(step) / np.maximum(np.abs(self.theta), floor)).max())


def _fit_sample(standard: Standardized, kept: Indices) -> Search | None:
    size = max(20_000, 200 * standard.width)
    if standard.source.count < 8 * size or not len(kept) or size * standard.width > 1 << 23:
        return None
    sample = standard.source.sample(size)
    if sample is None:
        return None
    source = LocalSource.of(sample)
    summary = source.fold(summarize, Summary.merge)
    small = Standardized.of(source, summary, standard.precision, standard.intercept)
    # Rare classes, rare indicators and outliers are not fairly sampled.
    rarer = summary.rows * min(summary.mean[-1], 1 - summary.mean[-1])
    unfair = np.abs(small.size / standard.size - 1).max() > 0.25
    if rarer < 20 * len(kept) or unfair or (small.idle != standard.idle).any():
        return None
    search = Search.start(small, kept)
    slight = Penalty(np.full(small.width, 0.01 / summary.rows), np.zeros(small.width))
    return search if search.converge(slight, tolerance=1e-2) else None


def _solve_whitened(standard: Standardized, factor: Factor) -> Solution:
    """Fit uncorrelated combinations of features whose own Hessian would be all but singular."""
    affine, anchor = standard.affine, standard.anchor[:-1]
    lift = factor.root / affine.spread[:, None]
    # Not centred: the mean of a column with a far cell would round the other cells away.
    whiten = partial(_whiten, Shift(anchor), lift)
    source = standard.source.map(whiten, rows=max(256, (1 << 20) // standard.width))
    summary = source.fold(summarize, Summary.merge)
    precision = np.full(lift.shape[1] + 1, EPSILON)
    try:
        inner = solve_logistic(Standardized.of(source, summary, precision, standard.intercept))
    except SeparationError as error:
        alone = separating_features(standard, factor.kept)
        raise SeparationError(alone or factor.kept[error.features].tolist()) from None
    slopes = inner.equation.coefficients
    line = Equation.through(inner.equation.intercept, lift @ slopes, anchor)
    covariance = inner.covariance
    if covariance is not None:
        moved = np.zeros(standard.width)
        moved[factor.kept] = np.linalg.solve(lift[factor.kept].T, covariance.center)
        covariance = covariance._replace(center=anchor + moved, root=lift @ covariance.root)
    return inner._replace(
        equation=line,
        aliased=factor.aliased,
        inflation=factor.inflation,
        covariance=covariance,
    )


def _whiten(shift: Shift, lift: Floats, block: Block) -> Block:
    rows = matrix(block.x, block.size, shift)
    return block._replace(x=(rows @ to_device_of(block.y, lift),))
