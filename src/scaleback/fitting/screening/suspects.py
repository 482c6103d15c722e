"""Screen a design's rows, and name what is found in the table's own terms."""

from dataclasses import replace
from functools import partial

import numpy as np

from scaleback.fitting.design import Design, prepare
from scaleback.fitting.messages import column_names
from scaleback.fitting.screening.reasons import Finding
from scaleback.fitting.screening.rows import screen
from scaleback.model.training import Suspect
from scaleback.options import Options
from scaleback.rows.block import Block, gather
from scaleback.rows.gaps import without_numbered
from scaleback.tables.dataset import Dataset


def find_suspects(dataset: Dataset, design: Design) -> tuple[list[Suspect], Block | None]:
    """The suspects, and their rows. Only a linear fit has a line to judge them by."""
    names, linear = column_names(dataset), design.family.least_squares
    findings, rows = screen(
        design.rows, design.features, design.summary, design.data.precision, names, linear
    )
    return name_findings(dataset, findings), rows


def name_findings(dataset: Dataset, findings: list[Finding]) -> list[Suspect]:
    names, suspects = column_names(dataset), []
    for row, index, value, reason in findings:
        column = None if index is None else names[index]
        suspects.append(Suspect(row + 1, column, reason, value, dataset.locate(row, column)))
    return suspects


def prepare_without(
    dataset: Dataset, design: Design, options: Options, suspects: list[Suspect]
) -> Design:
    rows = np.array([suspect.row - 1 for suspect in suspects])
    rest = replace(dataset, source=dataset.source.map(partial(without_numbered, rows)))
    # Losing rows must not turn one kind of model into the other.
    return prepare(rest, replace(options, model=design.family.name))


def sample_with(marked: Block, screened: Design, shown: Design) -> Block | None:
    """The sample of the rows shown, with some suspects among it so that plots can mark them."""
    levels = [[column.levels for column in each.features.columns] for each in (screened, shown)]
    if shown.sample is None or levels[0] != levels[1]:
        return shown.sample
    both = gather([shown.sample, marked.take(np.arange(0, marked.size, 1 + marked.size // 200))])
    return both.take(np.unique(both.row_numbers, return_index=True)[1])
