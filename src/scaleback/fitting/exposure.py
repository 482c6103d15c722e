"""Check each row's exposure, and put its logarithm in the blocks as their offset."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from scaleback.errors import ScalebackError
from scaleback.options import Options
from scaleback.phrases import counted
from scaleback.rows.backends.tiles import weighted
from scaleback.rows.block import Block
from scaleback.rows.devices import as_float64, namespace, to_host
from scaleback.rows.gaps import without
from scaleback.rows.source import LocalSource
from scaleback.tables.dataset import Dataset


class _Faults(NamedTuple):
    gaps: int = 0
    unexposed: int = 0
    """Rows with an exposure of 0 and a target of 0, which every model predicts."""
    firsts: tuple[tuple[int, float], ...] = ()
    """The row and value of each block's first gap and first impossible exposure."""

    def merge(self, other: "_Faults") -> "_Faults":
        gaps, unexposed = self.gaps + other.gaps, self.unexposed + other.unexposed
        return _Faults(gaps, unexposed, self.firsts + other.firsts)


def with_exposure(dataset: Dataset, options: Options) -> Dataset:
    """The dataset less the rows that lack an exposure, which no fill could stand in for."""
    if dataset.exposure is None:
        return dataset
    name, source, notes = dataset.exposure.name, dataset.source, dataset.notes
    lost, unexposed, firsts = source.try_fold(_faults, _Faults.merge) or _Faults()
    for row, value in firsts:
        where = f"row {row + 1:,} ({dataset.locate(row, name)})"
        if not np.isnan(value):
            raise ScalebackError(
                f"The exposure {name!r} is {value:g} in {where}. It must be finite, and above 0 "
                "unless the target is 0 too. Correct the cell, or empty it to leave the row out."
            )
        if options.missing == "error":
            raise ScalebackError(
                f"The exposure {name!r} is missing in {where}. Fill it in, or use --missing drop."
            )
    if 2 * lost > source.count:
        raise ScalebackError(
            f"Missing exposures would cost {lost:,} of {source.count:,} rows. Fill in {name!r}."
        )
    if unexposed:
        rows = counted(unexposed, "row")
        notes += (f"Gave no weight to {rows} where the exposure and the target are both 0.",)
    logged = partial(_logged, bool(unexposed))
    held = [b for b in getattr(source, "blocks", ()) if isinstance(b, Block) and b.size]
    if isinstance(source, LocalSource) and len(held) == len(source.blocks) and not lost:
        source = replace(source, blocks=list(map(logged, held)))  # once, and not on each pass
    else:
        source = source.map(logged)
    gaps = {name: lost} if lost else {}
    return replace(dataset, source=source, notes=notes, ungrouped_rows=lost, group_gaps=gaps)


def _are_fine(block: Block) -> bool:
    exposure = as_float64(block.offset)
    xp = namespace(exposure)
    return float(xp.min(exposure)) > 0 and float(xp.max(exposure)) < np.inf


def _faults(block: Block) -> _Faults | None:
    if _are_fine(block):
        return None
    exposure, y = to_host(as_float64(block.offset)), to_host(as_float64(block.y))
    unexposed = (exposure == 0) & (y == 0)
    bad = ((exposure <= 0) | np.isinf(exposure)) & ~np.isnan(y) & ~unexposed
    if block.weights is not None:
        bad &= to_host(block.weights) != 0
    gaps = np.flatnonzero(np.isnan(exposure))
    places = [*gaps[:1], *np.flatnonzero(bad)[:1]]
    firsts = tuple((int(block.rows[at]), float(exposure[at])) for at in places)
    return _Faults(len(gaps), int(unexposed.sum()), firsts)


def _logged(weighs: bool, block: Block) -> Block:
    xp = namespace(block.offset)
    if weighs:
        exposed = as_float64(as_float64(block.offset) != 0)
        block = block._replace(weights=weighted(exposed, block.weights))
    if not _are_fine(block):  # any bad one that is left is in a row that is not used
        block = without(block, np.flatnonzero(np.isnan(to_host(as_float64(block.offset)))))
        exposure = as_float64(block.offset)
        block = block._replace(offset=xp.where((exposure > 0) & (exposure < np.inf), exposure, 1.0))
    return block._replace(offset=xp.log(as_float64(block.offset)))
