"""A ridge on n rows and more features, restated on n features.

Once each feature is scaled to the same penalty, the slopes are a combination of the rows. On an
orthonormal basis of the rows, both the predictions and the penalty are as they were.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from operator import add
from typing import NamedTuple

import numpy as np

from scaleback.rows.backends.tiles import Shift, matrix
from scaleback.rows.block import Block
from scaleback.rows.devices import Floats
from scaleback.rows.double_double import EPSILON
from scaleback.rows.wide import blocks_of, memory, stored_cells, without_features
from scaleback.solvers.equation import Equation
from scaleback.solvers.factor import solve_triangle
from scaleback.solvers.standardized import Standardized

_TRUSTED = 1e-5
"""Cross-products leave about eleven digits to a row that has this share of them to itself."""
_SQUARES_HELD = 10
"""About so many n × n matrices are in memory at once."""


class _Basis(NamedTuple):
    coordinates: Floats
    """Of each row."""
    combine: Callable[[Floats], Floats]
    """From coordinates back to features, for one vector or a row of each of several."""


@dataclass(eq=False)
class RowSpace:
    whole: Standardized
    data: Standardized
    """The same rows on the basis."""
    penalty_scale: Floats
    factor: Floats
    """What brings each original feature to the same penalty."""
    combine: Callable[[Floats], Floats]

    @classmethod
    def of(cls, whole: Standardized, penalty_scale: Floats) -> "RowSpace | None":
        """None where the rows are too many to gain by it, or sparse ones would lose digits."""
        size, x = whole.summary.rows, whole.x
        ratio = np.where(x.inert, 0.0, np.minimum(x.size / penalty_scale, 1e300))
        if size >= whole.width or not ratio.any():
            return None
        cells = whole.source.fold(stored_cells, add)
        if (
            size**2 > max(4 * cells, 1 << 22)
            or 8 * (5 * cells + _SQUARES_HELD * size**2) > memory()
        ):
            return None
        share, basis = ratio / ratio.max(), None
        if (dense := whole.dense_rows(share)) is not None:
            basis, rest = _dense_basis(dense[0], whole.intercept), dense[1]
        elif share[share > 0].min() > 1e-3:
            blocks = blocks_of(whole.source)
            basis, rest = _sparse_basis(whole, blocks, share / x.size), without_features(blocks)
        if basis is None:
            return None
        data = whole.of_columns(rest._replace(x=(basis.coordinates,)))
        return cls(whole, data, np.full(data.width, 1 / ratio.max()), share / x.size, basis.combine)

    def equation(self, line: Equation) -> Equation:
        """The same line, of the original features. Both sets of rows have their mean on it."""
        x, slopes = self.whole.x, self.combine(line.coefficients) * self.factor + 0.0
        return Equation.through(line.at(self.data.x.center) - slopes @ x.offset, slopes, x.anchor)

    def restated(self, thetas: Floats) -> Iterator[Floats]:
        """The `equation` of each θ along a path, a few at a time."""
        at_once = max(1, (1 << 20) // self.whole.width)
        for some in np.split(thetas, range(at_once, len(thetas), at_once)):
            lines = Equation.of(some.reshape(-1, some.shape[-1]), self.data.x.anchor)
            yield self.equation(lines).theta.reshape(*some.shape[:-1], -1)


def _dense_basis(rows: Floats, intercept: bool) -> _Basis:
    if (lower := _cholesky(rows @ rows.T, intercept)) is not None:
        return _Basis(lower, lambda along: solve_triangle(lower.T, along.T).T @ rows)
    # With the longest columns first, QR keeps the digits of the short ones too.
    order = np.argsort(-np.abs(rows).max(axis=0), kind="stable")
    for row in rows:
        row[:] = row[order]
    axes, upper = np.linalg.qr(rows.T)
    back = np.argsort(order)
    return _Basis(np.ascontiguousarray(upper.T), lambda along: (along @ axes.T)[..., back])


def _sparse_basis(whole: Standardized, blocks: list[Block], factor: Floats) -> _Basis | None:
    from scipy.sparse import csr_array, vstack

    shift, center = Shift(whole.x.anchor, factor), whole.x.offset * factor
    rows = vstack([csr_array(matrix(each.x, each.size, shift)) for each in blocks], format="csr")
    along = rows @ center - center @ center / 2
    cross = (rows @ rows.T).toarray() - along - along[:, None]

    def combined(amounts: Floats) -> Floats:
        found: Floats = amounts @ rows - amounts.sum(axis=-1, keepdims=True) * center
        return found

    if (lower := _cholesky(cross, whole.intercept)) is not None:
        return _Basis(lower, lambda along: combined(solve_triangle(lower.T, along.T).T))
    # Repeated and empty rows leave eigenvalues of 0. Any that are merely small have few digits.
    squares, axes = np.linalg.eigh(cross)
    kept = squares > 64 * EPSILON * squares[-1]
    if squares[kept][0] < 1e-2 * _TRUSTED * squares[-1]:
        return None
    roots, axes = np.sqrt(squares[kept]), axes[:, kept]
    return _Basis(axes * roots, lambda along: combined(along / roots @ axes.T))


def _cholesky(cross: Floats, intercept: bool) -> Floats | None:
    """Centred rows add up to 0. A constant feature mends that, and the intercept absorbs it."""
    if intercept:
        cross += cross.trace() / cross.size
    with suppress(np.linalg.LinAlgError):
        lower = np.asarray(np.linalg.cholesky(cross), dtype=np.float64)
        if lower.diagonal().min() ** 2 > _TRUSTED * cross.diagonal().mean():
            return lower
    return None
