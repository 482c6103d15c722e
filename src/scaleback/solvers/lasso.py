"""Minimise `½ uᵀHu − bᵀu + Σ lasso·|u|`: a whole linear fit, or one step of any other."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import groupby

import numpy as np

from scaleback.rows.backends import can_compile
from scaleback.rows.devices import Floats
from scaleback.rows.source import LARGE_CELLS
from scaleback.rows.summary import all_finite
from scaleback.solvers.loop import Status, iterate
from scaleback.solvers.penalty import Penalty
from scaleback.solvers.pivoting import Pivoting
from scaleback.solvers.standardized import Standardized

_ROUNDS = 1000
_PIVOTS_FROM = 128
"""With more slopes than this, it costs too much to solve again for each one that leaves."""
_WIDEST_COMPILED = 1200
"""With more, they had better enter in blocks, through BLAS."""
_compiled_up_to = ContextVar("compiled_up_to", default=0.0)


@contextmanager
def many_lassos(data: Standardized) -> Iterator[None]:
    """For a run of solves on this thread, which repays loading the compiler if `data` is large."""
    # Where the rows run short, a block's guess at its signs is mostly wrong.
    widest = np.inf if data.is_wide else _WIDEST_COMPILED
    is_large = data.summary.rows * data.width >= LARGE_CELLS
    token = _compiled_up_to.set(widest if is_large and can_compile() else 0.0)
    try:
        yield
    finally:
        _compiled_up_to.reset(token)


def least_squares_path(data: Standardized, penalties: Iterable[Penalty], start: Floats) -> Floats:
    """The standardised slopes at each penalty. Neighbours with one ridge share a factor."""
    weights, slopes = (each.weights(data.x.size, data.y.size) for each in penalties), [start]
    for _, run in groupby(weights, lambda pair: pair[0].tobytes()):
        ridges, lassos = zip(*run, strict=True)
        hessian = data.gram + np.diag(ridges[0]) if ridges[0].any() else data.gram
        slopes += lasso_path(hessian, data.with_target, lassos, slopes[-1])
    return np.array(slopes[1:])


def lasso_path(
    hessian: Floats, linear: Floats, lassos: Sequence[Floats], start: Floats
) -> Iterator[Floats]:
    """The minimum for each of these lassos, which have a weight for every slope.

    One factor serves them all. The optimality conditions hold to 1e-10 of the lasso.
    """
    if (path := _compiled(hessian, linear, lassos, start)) is not None:
        yield from path
        return
    pivoting, slopes = Pivoting(hessian), start
    slack = linear - hessian @ slopes
    trail: list[tuple[float, Floats]] = []
    for lasso in lassos:
        strength, guess = float(lasso.min(initial=np.inf)), slopes * pivoting.squares + slack
        if len(trail) == 2 and trail[0][0] > trail[1][0] > strength:  # it is piecewise linear
            (first, before), (second, _) = trail
            guess = guess + (guess - before) * min((second - strength) / (first - second), 1.0)
        if (found := pivoting.minimize(linear, lasso, slopes, slack, guess)) is None:
            slopes = _descend(hessian, linear, lasso, slopes)[0]
            found = slopes, linear - hessian @ slopes
        slopes, slack = found
        trail = [*trail[-1:], (strength, slopes * pivoting.squares + slack)]
        yield slopes


def minimize_quadratic(
    hessian: Floats, linear: Floats, lasso: Floats, start: Floats
) -> tuple[Floats, bool]:
    """The minimum, its zeros exact, and whether the optimality conditions were met."""
    if (path := _compiled(hessian, linear, [lasso], start)) is not None:
        return path[0], True
    if len(start) > _PIVOTS_FROM:
        pivoting, slack = Pivoting(hessian), linear - hessian @ start
        guess = start * pivoting.squares + slack
        if (found := pivoting.minimize(linear, lasso, start, slack, guess)) is not None:
            return found[0], True
    return _descend(hessian, linear, lasso, start)


def _compiled(
    hessian: Floats, linear: Floats, lassos: Sequence[Floats], start: Floats
) -> Floats | None:
    if not 0 < len(start) <= _compiled_up_to.get():
        return None
    from scaleback.rows.backends.compiled_lasso import descend

    path, settled = descend(hessian, linear, np.array(lassos), start)
    return path if settled and all_finite(path) else None


def _descend(hessian: Floats, linear: Floats, lasso: Floats, start: Floats) -> tuple[Floats, bool]:
    slopes = start.copy()
    status = iterate(_active_set_steps(hessian, linear, lasso, slopes), 0, _ROUNDS)
    return slopes, status is Status.CONVERGED


def _active_set_steps(
    hessian: Floats, linear: Floats, lasso: Floats, slopes: Floats
) -> Iterator[float]:
    """Move the slopes in place, and yield how many violate the optimality conditions.

    A Newton step solves for the active slopes; coordinate descent then activates the worst
    violators. Both lower the cost, so the search can't cycle.
    """
    squares = np.maximum(hessian.diagonal(), 0)
    while True:
        _solve_active(hessian, linear, lasso, slopes)
        slack = linear - hessian @ slopes
        noise = 1e-14 * (np.abs(linear) + np.sqrt(squares) * (np.sqrt(squares) @ np.abs(slopes)))
        excess = np.where(
            slopes == 0, np.abs(slack) - lasso, np.abs(slack - lasso * np.sign(slopes))
        )
        violators = np.flatnonzero((excess > noise) & (squares > 0))
        yield len(violators)
        # Few at a time: most of a correlated crowd would leave again.
        violators = violators[np.argsort(-excess[violators], kind="stable")]
        for j in violators[: max(32, np.count_nonzero(slopes))].tolist():
            free = slopes[j] * squares[j] + slack[j]
            moved = np.sign(free) * max(abs(free) - lasso[j], 0.0) / squares[j]
            slack -= (moved - slopes[j]) * hessian[j]
            slopes[j] = moved + 0.0  # never a negative zero


def _solve_active(hessian: Floats, linear: Floats, lasso: Floats, slopes: Floats) -> None:
    """A slope that would change sign stops at 0, and leaves the active set."""
    active = np.flatnonzero((slopes != 0) | ((lasso == 0) & (hessian.diagonal() > 0)))
    while len(active):
        now, limits = slopes[active], lasso[active]
        local = hessian[active[:, None], active]
        slack = linear[active] - local @ now - limits * np.sign(now)
        # Damping turns a flat direction into a long step, which ends where a slope reaches 0.
        local.flat[:: len(active) + 1] *= 1 + 1e-14 * len(active)
        step = np.linalg.solve(local, slack)
        crosses = np.flatnonzero((now * (now + step) < 0) & (limits > 0))
        if not len(crosses):
            slopes[active] = now + step
            return
        shares = -now[crosses] / step[crosses]
        first = crosses[shares.argmin()]
        slopes[active] = now + shares.min() * step
        slopes[active[first]] = 0.0
        active = active[(slopes[active] != 0) | (limits == 0)]
