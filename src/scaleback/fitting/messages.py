"""Errors about cells and rows, in the table's own names."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from scaleback.core.gaps import WEIGHTS, CellError
from scaleback.data.dataset import Dataset
from scaleback.errors import ScalebackError, listed


def column_names(dataset: Dataset) -> list[str]:
    """In the order of a block's columns, `y` last."""
    target = () if dataset.target is None else (dataset.target,)
    return [column.name for column in (*dataset.columns, *target)]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@contextmanager
def naming_cells(dataset: Dataset) -> Iterator[None]:
    try:
        yield
    except CellError as error:
        name = dataset.weights if error.column == WEIGHTS else column_names(dataset)[error.column]
        where = f"row {error.row + 1:,} ({dataset.locate(error.row, name)})"
        raise ScalebackError(error.about(name, where)) from None


def too_many_gaps(dataset: Dataset, lost: int, gaps: np.ndarray) -> ScalebackError:
    names, order = column_names(dataset), np.argsort(-gaps, kind="stable")
    blamed = [f"{names[j]!r} ({gaps[j]:,} missing)" for j in order if gaps[j] > gaps.max() / 4]
    return ScalebackError(
        f"Missing cells would cost {lost:,} of {dataset.source.count:,} rows. To blame: "
        f"{listed(blamed)}. Leave those columns out with --ignore, or fill them with "
        "--missing mean."
    )
