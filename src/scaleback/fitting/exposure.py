"""Check each row's exposure, and put its logarithm in the blocks as their offset."""

from dataclasses import replace

import numpy as np

from scaleback.errors import ScalebackError
from scaleback.options import Options
from scaleback.rows.block import Block
from scaleback.rows.devices import as_float64, namespace, to_host
from scaleback.rows.gaps import without
from scaleback.rows.source import LocalSource
from scaleback.tables.dataset import Dataset

_Faults = tuple[int, list[tuple[int, float]]]
"""How many exposures are missing; and the row and value of the first gap and first bad one."""


def with_exposure(dataset: Dataset, options: Options) -> Dataset:
    """The dataset less the rows that lack an exposure, which no fill could stand in for."""
    if dataset.exposure is None:
        return dataset
    name, source = dataset.exposure.name, dataset.source
    lost, faults = source.try_fold(_faults, _merge) or (0, [])
    for row, value in faults:
        where = f"row {row + 1:,} ({dataset.locate(row, name)})"
        if not np.isnan(value):
            raise ScalebackError(
                f"The exposure {name!r} is {value:g} in {where}, and it must be finite and above "
                "0. Correct the cell, or empty it to leave the row out."
            )
        if options.missing == "error":
            raise ScalebackError(
                f"The exposure {name!r} is missing in {where}. Fill it in, or use --missing drop."
            )
    if 2 * lost > source.count:
        raise ScalebackError(
            f"Missing exposures would cost {lost:,} of {source.count:,} rows. Fill in {name!r}."
        )
    held = [b for b in getattr(source, "blocks", ()) if isinstance(b, Block) and b.size]
    if isinstance(source, LocalSource) and len(held) == len(source.blocks) and not lost:
        source = replace(source, blocks=list(map(_logged, held)))  # once, and not on each pass
    else:
        source = source.map(_logged)
    gaps = {name: lost} if lost else {}
    return replace(dataset, source=source, ungrouped_rows=lost, group_gaps=gaps)


def _are_fine(block: Block) -> bool:
    exposure = as_float64(block.offset)
    xp = namespace(exposure)
    return float(xp.min(exposure)) > 0 and float(xp.max(exposure)) < np.inf


def _faults(block: Block) -> _Faults | None:
    if _are_fine(block):
        return None
    exposure = to_host(as_float64(block.offset))
    bad = ((exposure <= 0) | np.isinf(exposure)) & ~np.isnan(to_host(as_float64(block.y)))
    if block.weights is not None:
        bad &= to_host(block.weights) != 0
    gaps = np.flatnonzero(np.isnan(exposure))
    firsts = [*gaps[:1], *np.flatnonzero(bad)[:1]]
    return len(gaps), [(int(block.rows[at]), float(exposure[at])) for at in firsts]


def _merge(a: _Faults, b: _Faults) -> _Faults:
    return a[0] + b[0], a[1] + b[1]


def _logged(block: Block) -> Block:
    xp = namespace(block.offset)
    if not _are_fine(block):  # any other bad one is in a row that is not used
        block = without(block, np.flatnonzero(np.isnan(to_host(as_float64(block.offset)))))
        exposure = as_float64(block.offset)
        block = block._replace(offset=xp.where((exposure > 0) & (exposure < np.inf), exposure, 1.0))
    return block._replace(offset=xp.log(as_float64(block.offset)))
