"""The curvature that gradient descent meets, in the scaled coordinates that it walks in."""

import math
from typing import NamedTuple

import numpy as np

from scaleback.errors import UsageError
from scaleback.families.family import Family
from scaleback.options import MAX_FEATURES
from scaleback.rows.devices import Floats
from scaleback.rows.wide import WIDE_FROM
from scaleback.solvers.affine import Affine
from scaleback.solvers.equation import with_intercept
from scaleback.solvers.hessian import DenseHessian
from scaleback.solvers.joint_likelihood import likelihood_of
from scaleback.solvers.objective import Square
from scaleback.solvers.spectrum import Spectrum
from scaleback.solvers.standardized import Standardized


class Coordinates(NamedTuple):
    data: Standardized
    affine: Affine
    """The scaling, of columns measured from the anchor."""
    moves: np.ndarray
    ridge: Floats
    flat: int
    """How many directions that move leave the cost as it is."""

    def spectrum(self, family: Family, theta: Floats | None = None) -> Spectrum:
        """The Hessian's spectrum at θ, or else that of a bound that holds everywhere."""
        if self.data.width > MAX_FEATURES:
            raise UsageError(
                f"Gradient descent on over {MAX_FEATURES:,} features needs a dense table with "
                "fewer rows than features, and --penalize scaled. Use --solver exact."
            )
        if theta is None:
            most, count = family.max_curvature, math.prod(family.shape)
            assert most is not None
            hessian = DenseHessian.uniform(
                self.data, most * (np.eye(count) - 1 / count) if family.shape else most
            )
        else:
            found = likelihood_of(self.data, family).with_hessian(theta)[1]
            assert isinstance(found, DenseHessian)
            hessian = found
        lift = hessian.lift(self.affine)[:, self.moves]
        return Spectrum.of(hessian.matrix, lift, self.ridge[self.moves], self.flat)

    def hessian(self) -> Floats:
        """The Hessian of least squares."""
        x, hessian = self.data.x, DenseHessian.uniform(self.data, 1.0)
        lift = hessian.lift(self.affine)
        lift[:, 1:][:, x.inert & (self.affine.center + x.anchor != 0)] = 0.0
        return lift.T @ hessian.matrix @ lift


class RowBasis(NamedTuple):
    """With fewer rows than features, the loss curves only along combinations of the rows."""

    whole: Coordinates
    rows: Floats
    """Scaled, and each times the root of its share of the weight. The intercept is first."""
    axes: Floats
    """Orthonormal, and spanning the rows."""
    few: Coordinates
    """The same problem in the coordinates of those axes."""
    rest: float | None

    @classmethod
    def of(cls, whole: Coordinates, family: Family) -> "RowBasis | None":
        """None where it would not pay, or the ridge differs from one feature to the next."""
        data, affine, count = whole.data, whole.affine, math.prod(family.shape)
        moves, ridges = whole.moves.reshape(count, -1), whole.ridge.reshape(count, -1)
        moving, ridge = moves[-1, 1:], float(ridges[-1, 1])
        if data.width <= max(WIDE_FROM, data.summary.rows) or (ridges[-1, 1:] != ridge).any():
            return None
        with np.errstate(over="ignore", invalid="ignore"):
            if (dense := data.dense_rows(data.x.size / affine.spread)) is None:
                return None
            rows, others = dense
            rows += (data.x.offset - affine.center) / affine.spread
        if not (moving.any() and np.abs(rows).max() < 1e100):
            return None
        rows[:, ~moving] = 0.0
        axes, upper = np.linalg.qr(rows.T[moving])
        few, size = data.of_columns(others._replace(x=(upper.T,))), len(upper)
        kept = np.column_stack([moves[:, 0], np.outer(moves[:, 1:].any(axis=1), [True] * size)])
        # Flat directions are the unlisted ones first. A ridge leaves none of those flat.
        unlisted = int(moves.sum() - kept.sum())
        are_flat = not ridge and whole.flat >= unlisted
        plain = Affine(-few.x.anchor, np.ones(size))
        own = np.tile(np.append(0.0, np.full(size, ridge)), count)
        flat = whole.flat - unlisted if are_flat else whole.flat * bool(ridge)
        shares = (1.0 if others.weights is None else others.weights[:, None]) / data.weight
        root = with_intercept(1.0, rows) * np.sqrt(shares)
        rest = None if are_flat else max(ridge, 1e-300)
        return cls(
            whole,
            root,
            axes,
            Coordinates(few.subset(np.arange(size)), plain, kept.ravel(), own, flat),
            rest,
        )

    def spectrum(self, family: Family, theta: Floats | None = None) -> Spectrum:
        moves, kept = (
            each.moves.reshape(math.prod(family.shape), -1) for each in (self.whole, self.few)
        )
        if theta is not None:
            scaled = self.whole.affine.rescale(theta)
            along = scaled[..., 1:][..., moves[-1, 1:]] @ self.axes
            theta = self.few.affine.unscale(with_intercept(scaled[..., 0], along))
        values, vectors, _ = self.few.spectrum(family, theta)
        parts = []
        for own, part in zip(kept, np.split(vectors, kept.sum(axis=1).cumsum()), strict=False):
            if own[1:].any():
                parts += [part[: int(own[0])], self.axes @ part[int(own[0]) :]]
        return Spectrum(values, np.concatenate(parts), self.rest)

    def hessian(self) -> Square:
        return Square(self.rows)
