"""Fit any family: where Newton's method starts, and what is made of where it ends."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from scaleback.families.family import Family
from scaleback.rows.backends.tiles import Shift, matrix
from scaleback.rows.block import Block
from scaleback.rows.devices import Floats, Indices, to_device_of
from scaleback.rows.double_double import EPSILON
from scaleback.rows.source import LocalSource
from scaleback.rows.summary import Summary, summarize
from scaleback.solvers.equation import Equation
from scaleback.solvers.factor import Factor, factorize
from scaleback.solvers.hessian import Hessian
from scaleback.solvers.loop import Status, iterate
from scaleback.solvers.newton import FLAT, Newton
from scaleback.solvers.objective import Likelihood
from scaleback.solvers.penalty import Penalty
from scaleback.solvers.separation import Separation, SeparationError
from scaleback.solvers.solution import InverseHessian, Solution
from scaleback.solvers.standardized import Standardized

TOLERANCE = 1e-8
MOST_HESSIANS = 850
"""Each adds 1 to the log odds of a far row, whose pull is gone by 745 whatever its size."""
_NEAR = 3e-5
_ILL_CONDITIONED = 1e9
_STALLED = (
    "Newton's method stalled: the classes are almost separable, the features almost collinear, or "
    "a row is far out in several. A --ridge, or a larger one, steadies the fit, and --outliers "
    "drop leaves such a row out."
)


def maximize_likelihood(data: Standardized, family: Family, penalty: Penalty | None) -> Solution:
    kept, inflation = data.varying, np.ones(data.width)
    aliased: list[int] = []
    if penalty is None:
        factor = factorize(data, kept)
        kept, inflation, aliased = factor.kept, factor.inflation, factor.aliased
        if inflation.max(initial=0) > _ILL_CONDITIONED:
            return _whitened(data, family, factor)
    newton = start(data, family, kept)
    # Where passes are dear, hand over sooner: the true Hessian's step is worth several.
    near = _NEAR if data.summary.rows * data.width > 10**6 else TOLERANCE
    steps = _watched(newton, Separation(data, family, kept), penalty, near)
    converged = iterate(steps, TOLERANCE, MOST_HESSIANS) is Status.CONVERGED

    inverse = None
    if converged and penalty is None:
        root = newton.hessian.inverse_root(newton.free) / math.sqrt(data.weight)
        inverse = InverseHessian(data.x.anchor + newton.hessian.affine.center, root)
    equation = newton.objective.equation(newton.optimum if converged else newton.theta)
    loss, _, error = newton.here
    metrics, unconverged = family.measures(loss, error), None if converged else _STALLED
    return Solution(equation, aliased, metrics, inflation, inverse, math.sqrt(error), unconverged)


def _watched(
    newton: Newton, separation: Separation, penalty: Penalty | None, near: float
) -> Iterator[float]:
    """Newton's steps, with an eye on those that stay long while the loss has stopped falling."""
    equation = newton.objective.equation
    for length in newton.steps(penalty, near):
        assert newton.proposal is not None
        line, direction = equation(newton.theta), equation(newton.proposal.change)
        short, decrement = length <= TOLERANCE, newton.proposal.decrement
        spent = short or (penalty is not None and decrement < 1e-26)
        settled = spent and not separation.moves_a_row(line, direction, 0.1 if short else 1e-4)
        if penalty is None and newton.here.error == 0 and separation.is_possible:
            separation.confirm(line)
        yield 0.0 if settled else max(length, 2 * TOLERANCE)
        if penalty is None and separation.is_possible:
            separation.watch(direction, flat=decrement < FLAT)
    if penalty is None and newton.here.error == 0 and separation.is_possible:
        separation.confirm(equation(newton.theta))
    separation.conclude()


def null_theta(data: Standardized, family: Family) -> Floats:
    """The best fit with no slopes."""
    theta = np.zeros(data.width + 1)
    theta[0] = family.link(data.y.center) if data.intercept else 0.0
    return theta


def start(data: Standardized, family: Family, kept: Indices) -> Newton:
    """From the fit of a sample where one is fair to the data, else with no slopes."""
    objective = Likelihood(data, family)
    free = np.append(np.zeros(int(data.intercept), dtype=np.intp), kept + 1)
    if (trial := _fit_sample(data, family, kept)) is not None:
        theta, hessian = trial.objective.equation(trial.optimum), trial.hessian
        hessian.affine = hessian.affine.about(data.x.anchor - theta.anchor)
        at = theta.anchored(data.x.anchor).theta
        return Newton(objective, free, at, objective.evaluate(at), hessian)
    at = null_theta(data, family)
    terms = family.row_loss.terms(np, at[:1], family.mean(at[:1]), family.row_loss.parameter)
    hessian = Hessian.uniform(data, float(terms.hessian_weight[0]))
    hessian.rough = True
    return Newton(objective, free, at, objective.evaluate(at), hessian)


def _fit_sample(data: Standardized, family: Family, kept: Indices) -> Newton | None:
    size = max(20_000, 200 * data.width)
    if data.source.count < 8 * size or not len(kept) or size * data.width > 1 << 23:
        return None
    sample = data.source.sample(size)
    if sample is None or (small := data.of_rows(LocalSource.of(sample))) is None:
        return None
    # Rare classes, rare indicators and outliers are not fairly sampled.
    informative = sample.size - np.unique(np.asarray(sample.y), return_counts=True)[1].max()
    unfair = np.abs(np.append(small.x.size / data.x.size, small.y.size / data.y.size) - 1) > 0.25
    if informative < 20 * len(kept) or unfair.any() or (small.x.inert != data.x.inert).any():
        return None
    newton, slight = start(small, family, kept), Penalty(0.01 / sample.size, 0.0, small.x.size)
    return newton if iterate(newton.steps(slight, 1e-2), 1e-2, 100) is Status.CONVERGED else None


def _whitened(data: Standardized, family: Family, factor: Factor) -> Solution:
    """Fit uncorrelated combinations of features whose own Hessian would be all but singular."""
    lift = factor.root / data.x.size[:, None]
    # Not centred: the mean of a column with a far cell would round the other cells away.
    whiten = partial(_whiten, Shift(data.x.anchor), lift)
    source = data.source.map(whiten, rows=max(256, (1 << 20) // data.width))
    summary, precision = source.fold(summarize, Summary.merge), np.full(len(lift.T) + 1, EPSILON)
    try:
        white = Standardized.of(source, summary, precision, data.intercept)
        inner = maximize_likelihood(white, family, None)
    except SeparationError as error:
        alone = Separation(data, family, factor.kept).features_alone()
        raise SeparationError(alone or factor.kept[error.features].tolist()) from None
    slopes = lift @ inner.equation.coefficients
    line = Equation.through(inner.equation.intercept, slopes, data.x.anchor)
    inverse = inner.inverse_hessian
    if inverse is not None:
        first, rest = inverse.root[0], inverse.root[1:]
        root = np.vstack([first - inverse.center @ rest, lift @ rest])
        inverse = InverseHessian(data.x.anchor, root)
    return inner._replace(
        equation=line,
        aliased=factor.aliased,
        inflation=factor.inflation,
        inverse_hessian=inverse,
    )


def _whiten(shift: Shift, lift: Floats, block: Block) -> Block:
    rows = matrix(block.x, block.size, shift)
    return block._replace(x=(rows @ to_device_of(block.y, lift),))
