"""The values that a column took in the rows that were fitted."""

from typing import NamedTuple

import numpy as np

from scaleback.model.model import Model
from scaleback.rows.devices import Floats


class Range(NamedTuple):
    low: float
    high: float


def column_range(model: Model, column: int) -> Range | None:
    """A fit records its features' ranges, and apart from them those of its other columns."""
    training, at = model.training, model.predictor.features.plain.get(column)
    if at is not None and training.low is not None and training.high is not None:
        return Range(float(training.low[at]), float(training.high[at]))
    ends = training.ranges.get(model.predictor.schema.columns[column].name)
    return Range(*ends) if ends else None


def usual_row(model: Model) -> Floats | None:
    """Each category's commonest level, and each number's median, which is a value that occurs."""
    if model.training.sample is None:
        return None
    x = np.asarray(model.training.sample.x[0])
    row: Floats = np.sort(x, axis=0)[len(x) // 2].astype(np.float64)
    for j in model.predictor.features.categories:
        row[j] = np.bincount(x[:, j].astype(np.intp)).argmax()
    return row
