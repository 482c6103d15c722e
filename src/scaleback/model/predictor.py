"""All that a model needs to predict, applied to blocks of columns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scaleback.errors import ScalebackError
from scaleback.expression import Expression, Number, Sum
from scaleback.families.family import Family
from scaleback.inference.covariance import Covariance
from scaleback.rows.backends.tiles import matrix
from scaleback.rows.block import Block, column_of
from scaleback.rows.devices import Array, Floats, namespace, to_host
from scaleback.rows.gaps import CellError, filled, find_gaps
from scaleback.solvers.equation import Equation
from scaleback.tables.dataset import Schema
from scaleback.terms.column import Column, fills_of
from scaleback.terms.features import Features
from scaleback.terms.term import Term


@dataclass(frozen=True, eq=False)
class Predictor:
    schema: Schema
    terms: tuple[Term, ...]
    equation: Equation
    family: Family
    target: Column | None = None
    """How the target was written, to read it again for a score."""

    @cached_property
    def features(self) -> Features:
        return Features(self.schema.columns, self.terms)

    @cached_property
    def _fills(self) -> Floats | None:
        return fills_of(self.schema.columns)

    def over_features(self, block: Block, compute: Callable[[Block], Array]) -> Array:
        """`compute` of the block's features, which are made a few rows at a time."""
        if self._fills is not None:
            block = filled(block, self._fills)
        if self.features.are_columns:
            return compute(block)
        pieces = block.split(self.features.rows_at_a_time)
        return namespace(block.example).concat([compute(self.features.expand(p)) for p in pieces])

    def margins(self, block: Block) -> Array:
        """Each row's linear predictor; NaN for a gap, an unseen level or a term with no value."""
        xp = namespace(block.example)
        with np.errstate(invalid="ignore", over="ignore"):
            values = self.over_features(block, self.equation.evaluate)
        if not xp.all(xp.isfinite(values)):
            self._refuse_infinity(block, values)
        for j in self.features.categories:
            gaps = xp.isnan(column_of(block.x, j))
            values = xp.where(gaps if values.ndim == 1 else gaps[:, None], np.nan, values)
        return values

    def _refuse_infinity(self, block: Block, values: Array) -> None:
        try:
            gaps = find_gaps(block)
        except CellError as error:
            raise error.named(self.schema.columns[error.column].name, error.row) from None
        xp = namespace(values)
        lost = np.setdiff1d(to_host(xp.nonzero(xp.isinf(values))[0]), gaps.rows)
        if len(lost):
            raise ScalebackError(
                f"The prediction for row {block.rows[lost[0]] + 1:,} passes float64's limit of "
                "1.8e308. Check that row's cells."
            )

    def means(self, block: Block) -> Array:
        return self.family.mean(self.margins(block))

    def bounds(self, covariance: Covariance, multiplier: float, block: Block) -> Array:
        values = self.margins(block)
        reach = multiplier * self.over_features(block, covariance.prediction_errors)
        return self.family.mean(namespace(values).stack([values - reach, values + reach], axis=1))

    def far_outside(self, block: Block, low: Floats, high: Floats) -> Array:
        """Whether each row has a column beyond the fitted range by over half its width."""
        plain, reach = list(self.features.plain.values()), np.full(len(low), np.inf)
        reach[plain] = ((high - low) / 2 + 1e-6 * np.abs(high))[plain]

        def outside(features: Block) -> Array:
            rows = matrix(features.x, features.size)
            return ((rows < low - reach) | (rows > high + reach)).any(axis=1)

        return self.over_features(block, outside)

    def expressions(self) -> dict[str | None, Expression]:
        """`means` as trees, by the class whose probability each gives, if any."""
        anchor, etas = self.equation.anchor, []
        for theta in np.atleast_2d(self.equation.theta):
            parts = (
                term.contribution(theta[1:][at].tolist(), anchor[at].tolist())
                for term, at in zip(self.terms, self.features.places, strict=True)
            )
            etas.append(Sum((Number(float(theta[0])), *(t for part in parts for t in part.terms))))
        return self.family.expressions(*etas)
