"""Guess a lasso's signs, solve for them, and correct the guess: block principal pivoting."""

import numpy as np

from scaleback.rows.devices import Floats, Indices
from scaleback.solvers.factor import inverse_root

_PIVOTS = 25
_STRIP = 128
_DEPENDENT = 1e-9
"""A column is kept out of the factor if no more than this share of its square is its own."""
_TOLERANCE = 1e-10
"""How closely the optimality conditions must hold, as a share of the lasso."""


class Pivoting:
    """Solves for one Hessian, whose factor grows as columns enter and serves every later solve."""

    def __init__(self, hessian: Floats) -> None:
        self.hessian = hessian
        self.squares = np.maximum(hessian.diagonal(), 0)
        self.columns: Indices = np.empty(0, dtype=np.intp)
        self._room = np.zeros(hessian.shape)

    @property
    def root(self) -> Floats:
        """The lower triangle W for which WᵀW is the inverse of the Hessian of `columns`."""
        return self._room[: len(self.columns), : len(self.columns)]

    def minimize(
        self, linear: Floats, lasso: Floats, slopes: Floats, slack: Floats, guess: Floats
    ) -> tuple[Floats, Floats] | None:
        """The minimum and its slack, `linear − H·slopes`; None if the signs do not settle.

        `guess` is of the minimum's `slopes · squares + slack`, which passes the lasso where a
        slope is not 0.
        """
        sizes, varies = np.sqrt(self.squares), self.squares > 0
        signs, excess = np.sign(slopes), np.abs(guess) - lasso
        signs[excess < 0] = 0
        for _ in range(_PIVOTS):
            entering = np.flatnonzero((excess > 0) & (signs == 0) & varies)
            # Few at a time: most of a correlated crowd would leave again.
            if len(entering) > (most := max(32, int(np.count_nonzero(signs)))):
                entering = entering[np.argsort(-excess[entering], kind="stable")[:most]]
            signs[entering] = np.sign(guess[entering])
            try:
                slopes = self._solve(signs != 0, slopes, slack - lasso * signs)
            except np.linalg.LinAlgError:
                break
            guess = slack = linear - self._curved(slopes)
            noise = _TOLERANCE * lasso + 1e-14 * (np.abs(linear) + sizes * (sizes @ np.abs(slopes)))
            own = np.sign(slopes)
            excess = np.where(own, np.abs(slack - lasso * own), np.abs(slack) - lasso) - noise
            if (excess[varies] <= 0).all():
                return slopes, slack
            crossed = (own != signs) & (lasso > 0)
            changes = crossed[slopes != 0].any() or (excess[signs == 0] > 0).any()
            if not changes and (excess[slopes == 0] > 0).any():
                break  # a dependent column has to take another's place
            signs[crossed], excess[slopes != 0] = 0, 0
        self.columns = self.columns[:0]
        return None

    def _curved(self, slopes: Floats) -> Floats:
        some = np.flatnonzero(slopes)
        few = 4 * len(some) < len(slopes)
        return slopes[some] @ self.hessian[some] if few else self.hessian @ slopes

    def _solve(self, active: np.ndarray, slopes: Floats, descent: Floats) -> Floats:
        """A Newton step for the active slopes, with the others at 0."""
        if np.count_nonzero(~active[self.columns]) > 32 + len(self.columns) // 8:
            self.columns = self.columns[:0]
        new = active.copy()
        new[self.columns] = False
        if new.any():
            self._extend(np.flatnonzero(new))
        columns, root, found = self.columns, self.root, np.zeros(len(slopes))
        stray = slopes.copy()
        stray[columns] = 0
        if stray.any():
            descent = descent + self._curved(stray)
        step = _times_transpose(descent[columns], root)
        # A column that has left stays in the factor, and a multiplier holds its slope at 0.
        if len(left := np.flatnonzero(~active[columns])):
            held = root[:, left]
            step -= held @ np.linalg.solve(held.T @ held, step @ held + slopes[columns[left]])
        found[columns] = np.where(active[columns], slopes[columns] + _times(step, root), 0.0)
        return found

    def _extend(self, new: Indices) -> None:
        root, rows, known = self.root, self.hessian[new], len(self.columns)
        shared = _times_transpose(rows[:, self.columns], root)
        own, least = rows[:, new] - shared @ shared.T, _DEPENDENT * self.squares[new]
        try:
            corner = inverse_root(own).T
            sound = bool((corner.diagonal() ** 2 * least < 1).all())
        except np.linalg.LinAlgError:
            sound = False
        if not sound:
            kept = _independent(own, least)
            new, shared, corner = new[kept], shared[kept], inverse_root(own[np.ix_(kept, kept)]).T
        added = self._room[known : known + len(new)]
        added[:, :known] = -_times(corner @ shared, root)
        added[:, known : known + len(new)] = corner
        added[:, known + len(new) :] = 0.0
        self.columns = np.concatenate([self.columns, new])


def _times(rows: Floats, lower: Floats) -> Floats:
    """`rows @ lower`, by strips that pass over the zeros."""
    product = np.zeros(rows.shape)
    for start in range(0, len(lower), _STRIP):
        end = start + _STRIP
        product[..., :end] += rows[..., start:end] @ lower[start:end, :end]
    return product


def _times_transpose(rows: Floats, lower: Floats) -> Floats:
    product = np.empty(rows.shape)
    for start in range(0, len(lower), _STRIP):
        end = start + _STRIP
        product[..., start:end] = rows[..., :end] @ lower[start:end, :end].T
    return product


def _independent(gram: Floats, least: Floats) -> Indices:
    """In order, the columns of which more than `least` is left after the earlier ones."""
    factor = np.zeros(gram.shape)
    kept: list[int] = []
    for j in range(len(gram)):
        rest = gram[j] - factor[: len(kept), j] @ factor[: len(kept)]
        if rest[j] > least[j]:
            factor[len(kept)] = rest / np.sqrt(rest[j])
            kept.append(j)
    return np.array(kept, dtype=np.intp)
