"""Apply a fitted equation to blocks of columns."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from scaleback.errors import ScalebackError
from scaleback.inference.covariance import Inference
from scaleback.rows.backends.tiles import matrix
from scaleback.rows.block import Block, column_of
from scaleback.rows.devices import Array, Floats, as_float64, namespace, to_device_of, to_host
from scaleback.rows.gaps import CellError, filled, fills_of, find_gaps
from scaleback.solvers.equation import Equation
from scaleback.terms.features import Features


class Predictor(NamedTuple):
    features: Features
    equation: Equation
    fills: Floats | None

    @classmethod
    def of(cls, features: Features, equation: Equation) -> "Predictor":
        return cls(features, equation, fills_of([column.fill for column in features.columns]))

    def over_features(self, block: Block, compute: Callable[[Block], Array]) -> Array:
        """`compute` of the block's features, which are made a few rows at a time."""
        if self.fills is not None:
            block = filled(block, self.fills)
        if self.features.are_columns:
            return compute(block)
        pieces = block.split(self.features.rows_at_a_time)
        return namespace(block.example).concat([compute(self.features.expand(p)) for p in pieces])

    def values(self, block: Block) -> Array:
        """The equation's value for each row; NaN where a cell is missing or a level unknown."""
        xp = namespace(block.example)
        with np.errstate(invalid="ignore", over="ignore"):
            values = self.over_features(block, self.equation.evaluate)
        if not xp.all(xp.isfinite(values)):
            self._refuse_infinity(block, values)
        for j in self.features.categories:
            values = xp.where(xp.isnan(column_of(block.x, j)), np.nan, values)
        return values

    def _refuse_infinity(self, block: Block, values: Array) -> None:
        try:
            gaps = find_gaps(block)
        except CellError as error:
            raise error.named(self.features.columns[error.column].name, error.row) from None
        xp = namespace(values)
        lost = np.setdiff1d(to_host(xp.nonzero(~xp.isfinite(values))[0]), gaps.rows)
        if len(lost):
            raise ScalebackError(
                f"The prediction for row {block.rows[lost[0]] + 1:,} passes float64's limit of "
                "1.8e308. Check that row's cells."
            )

    def probabilities(self, block: Block) -> Array:
        return sigmoid(self.values(block))

    def bounds(self, inference: Inference, multiplier: float, block: Block) -> Array:
        values = self.values(block)
        reach = multiplier * self.over_features(block, inference.prediction_errors)
        return namespace(values).stack([values - reach, values + reach], axis=1)

    def far_outside(self, block: Block, low: Floats, high: Floats) -> Array:
        """Whether each row has a column beyond the fitted range by over half its width."""
        plain = np.array([t.level is None and len(t.columns) == 1 for t in self.features.terms])
        reach = np.where(plain, (high - low) / 2 + 1e-6 * np.abs(high), np.inf)

        def outside(features: Block) -> Array:
            rows = matrix(features.x, features.size)
            return ((rows < low - reach) | (rows > high + reach)).any(axis=1)

        return self.over_features(block, outside)


def labels_for(classes: tuple[Any, ...], always_gappy: bool, margins: Array) -> Array:
    """The likelier class. Gaps need NaN or None, which a lazy result must allow for."""
    xp = namespace(margins)
    gaps, positive = xp.isnan(margins), xp.astype(margins >= 0, xp.int8)
    known = np.array(classes, dtype=object if isinstance(classes[0], str) else None)
    if known.dtype == object:
        return np.where(to_host(gaps), None, known[to_host(positive)])
    labels = xp.take(to_device_of(margins, known), xp.astype(positive, xp.int64))
    if always_gappy or xp.any(gaps):
        return xp.where(gaps, np.nan, as_float64(labels))
    return labels


def sigmoid(margins: Array) -> Array:
    xp = namespace(margins)
    with np.errstate(over="ignore"):  # an overflow gives the right answer, 0
        return 1.0 / (1.0 + xp.exp(-margins))
