"""The values that a column took in the rows that were fitted."""

from typing import NamedTuple

import numpy as np

from scaleback.model.model import Model
from scaleback.rows.devices import Floats


class Range(NamedTuple):
    low: float
    high: float
    exact: bool
    """False where it is that of a sample of the rows."""


def column_range(model: Model, column: int) -> Range | None:
    """A fit records its features' ranges, so a column that is none of them needs the sample."""
    training, at = model.training, model.predictor.features.plain.get(column)
    if at is not None and training.low is not None and training.high is not None:
        return Range(float(training.low[at]), float(training.high[at]), True)
    if training.sample is None or training.rows is None:
        return None
    values = training.sample.x[0][:, column]
    return Range(float(values.min()), float(values.max()), len(values) >= training.rows.used)


def usual_row(model: Model) -> Floats | None:
    """Each category's commonest level, and each number's median, which is a value that occurs."""
    if model.training.sample is None:
        return None
    x = np.asarray(model.training.sample.x[0])
    row: Floats = np.sort(x, axis=0)[len(x) // 2].astype(np.float64)
    for j in model.predictor.features.categories:
        row[j] = np.bincount(x[:, j].astype(np.intp)).argmax()
    return row
