"""A linear fit that grows batch by batch, and equals one fit of all the batches."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from scaleback.fitting.design import Design, merge_summaries, prepare
from scaleback.fitting.fit import fit_design
from scaleback.model.model import Model
from scaleback.options import Options
from scaleback.rows.block import Block
from scaleback.rows.devices import Floats
from scaleback.rows.source import LocalSource
from scaleback.rows.summary import Summary
from scaleback.solvers.condensed import Condensed
from scaleback.solvers.standardized import Standardized
from scaleback.tables.dataset import Dataset


class Seen(NamedTuple):
    """What is kept of earlier batches. Its size does not grow with their rows."""

    summary: Summary
    by_fold: list[Summary | None]
    precision: Floats
    counts: bool
    weightless: int
    condensed: Condensed | None = None

    @classmethod
    def of(cls, design: Design) -> "Seen":
        precision = design.standard.precision
        return cls(design.summary, design.by_fold, precision, design.counts, design.weightless)

    def merge(self, other: "Seen") -> "Seen":
        return Seen(
            self.summary.merge(other.summary),
            list(map(merge_summaries, self.by_fold, other.by_fold)),
            np.maximum(self.precision, other.precision),
            self.counts and other.counts,
            self.weightless + other.weightless,
        )

    @property
    def rows(self) -> int:
        return self.summary.rows + self.weightless

    def standard(self, intercept: bool) -> Standardized:
        return Standardized.of(LocalSource([], self.rows), self.summary, self.precision, intercept)


def add_batch(before: Seen | None, batch: Dataset, options: Options) -> tuple[Seen, Model]:
    """`batch` has numeric columns and no gaps."""
    if before is not None:  # a row's fold depends on its number among all rows
        batch = replace(batch, source=batch.source.map(partial(_renumbered, before.rows)))
    design = prepare(batch, options, alone=False)
    seen, source = Seen.of(design), design.standard.source
    if before is None:
        condensed = Condensed.of(source, design.summary.origin * options.intercept)
    else:
        earlier = before.condensed or Condensed.from_summary(before.standard(options.intercept))
        seen, condensed = before.merge(seen), earlier.merge(Condensed.of(source, earlier.origin))

    if seen.summary.rows < options.folds:  # too few so far to choose a penalty by
        fixed = {name: 0.0 for name in ("ridge", "lasso") if getattr(options, name) == "auto"}
        options = replace(options, **fixed)  # type: ignore[arg-type]
    standard = condensed.standing_in(seen.standard(options.intercept))
    everything = replace(batch, source=LocalSource([], seen.rows))
    design = replace(
        design,
        standard=standard,
        by_fold=seen.by_fold,
        counts=seen.counts,
        weightless=seen.weightless,
        sample=None,
    )
    return seen._replace(condensed=condensed), fit_design(everything, design, options)


def _renumbered(first: int, block: Block) -> Block:
    return block._replace(rows=block.row_numbers + first)
