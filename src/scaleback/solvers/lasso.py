"""Minimise `½ uᵀHu − bᵀu + Σ lasso·|u|`: a whole linear fit, or one step of a logistic one."""

import numpy as np

from scaleback.rows.devices import Floats

_ROUNDS = 1000


def minimize_quadratic(
    hessian: Floats, pull: Floats, lasso: Floats, start: Floats
) -> tuple[Floats, bool]:
    """The minimum, its zeros exact, and whether the optimality conditions were met.

    Coordinate steps let slopes enter; a Newton step then solves for all that are in play, and
    stops short where one would change sign. Both lower the cost, so the search can't cycle.
    """
    slopes, squares = start.copy(), np.maximum(hessian.diagonal(), 0)
    for _ in range(_ROUNDS):
        _solve_in_play(hessian, pull, lasso, slopes)
        slack = pull - hessian @ slopes
        noise = 1e-14 * (np.abs(pull) + np.sqrt(squares) * (np.sqrt(squares) @ np.abs(slopes)))
        excess = np.where(
            slopes == 0, np.abs(slack) - lasso, np.abs(slack - lasso * np.sign(slopes))
        )
        unhappy = np.flatnonzero((excess > noise) & (squares > 0))
        if not len(unhappy):
            return slopes, True
        # The most unhappy first, and few at a time: most of a correlated crowd would leave again.
        unhappy = unhappy[np.argsort(-excess[unhappy], kind="stable")]
        for j in unhappy[: max(32, np.count_nonzero(slopes))].tolist():
            free = slopes[j] * squares[j] + slack[j]
            moved = np.sign(free) * max(abs(free) - lasso[j], 0.0) / squares[j]
            slack -= (moved - slopes[j]) * hessian[j]
            slopes[j] = moved + 0.0  # never a negative zero
    return slopes, False


def _solve_in_play(hessian: Floats, pull: Floats, lasso: Floats, slopes: Floats) -> None:
    playing = np.flatnonzero((slopes != 0) | ((lasso == 0) & (hessian.diagonal() > 0)))
    while len(playing):
        now, limits = slopes[playing], lasso[playing]
        local = hessian[playing[:, None], playing]
        slack = pull[playing] - local @ now - limits * np.sign(now)
        # Damping turns a flat direction into a long step, which ends where a slope reaches 0.
        local.flat[:: len(playing) + 1] *= 1 + 1e-14 * len(playing)
        step = np.linalg.solve(local, slack)
        crosses = np.flatnonzero((now * (now + step) < 0) & (limits > 0))
        if not len(crosses):
            slopes[playing] = now + step
            return
        shares = -now[crosses] / step[crosses]
        first = crosses[shares.argmin()]
        slopes[playing] = now + shares.min() * step
        slopes[playing[first]] = 0.0
        playing = playing[(slopes[playing] != 0) | (limits == 0)]
