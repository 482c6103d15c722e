"""Split a design into cross-validation folds, each filled from its own training rows."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

from scaleback.errors import ScalebackError
from scaleback.fitting.design import Design
from scaleback.fitting.fills import complete_rows, with_fills
from scaleback.fitting.tally import keeps_folds, merge_summaries
from scaleback.rows.block import Block
from scaleback.rows.folds import rows_by_fold, rows_in, rows_outside
from scaleback.rows.source import Source
from scaleback.rows.summary import Summary, plus_outer, summarize
from scaleback.solvers.standardized import Standardized


class FoldError(ScalebackError):
    """A fold has no answer. Its message has no advice, which depends on what the folds are for."""


class Split(NamedTuple):
    fold: int
    train: Design
    held: Summary
    held_rows: Source
    """The held-out rows, as features."""


def splits_of(design: Design, count: int) -> Iterator[Split]:
    """A fold that holds no usable row is passed over."""
    by_fold, whole = design.tally.by_fold, design.data
    diagonal = whole.is_wide or not keeps_folds(count, whole.width)
    if len(by_fold) != count:
        by_fold = fold_summaries(whole.source, count, diagonal)
    if design.summary.rows < count or sum(each is not None for each in by_fold) < 2:
        raise FoldError(f"{count} folds need more rows than {design.summary.rows}.")
    for fold in (fold for fold in range(count) if by_fold[fold] is not None):
        outside, inside = partial(rows_outside, fold, count), partial(rows_in, fold, count)
        features, rows, source, parts = design.features, design.rows, design.data.source, by_fold
        unfilled = design.unfilled.map(outside)
        if design.tally.filled:  # the held-out rows must not shape the means that fill the gaps
            features = replace(features, columns=with_fills(unfilled, features.columns))
            rows = complete_rows(design.unfilled, features.columns)
            parts = fold_summaries(source := features.expanded(rows), count, diagonal)
        held, others = parts[fold], [*parts[:fold], None, *parts[fold + 1 :]]
        summary = reduce(merge_summaries, others)
        assert held is not None and summary is not None
        if diagonal and not whole.is_wide:
            held = source.map(inside).fold(summarize, Summary.merge)
            rest = None if design.tally.filled else _without(whole.summary, held, summary)
            summary = rest or source.map(outside).fold(summarize, Summary.merge)
        data = Standardized.of(source.map(outside), summary, whole.precision, whole.intercept)
        data.products, data.has_offset = whole.products, whole.has_offset
        if design.family.classes and data.y.low == data.y.high:
            raise FoldError("One class has too few rows to cross-validate: a fold holds them all.")
        train = replace(
            design,
            features=features,
            unfilled=unfilled,
            rows=rows.map(outside),
            data=data,
            tally=design.tally._replace(by_fold=others, sample=()),
        )
        yield Split(fold, train, held, source.map(inside))


def _without(whole: Summary, held: Summary, rest: Summary) -> Summary | None:
    """The `rest`, a diagonal summary, with its cross-products. None where those would cancel."""
    varies = rest.low < rest.high
    is_plain = all((each.unit == 1).all() for each in (whole, held, rest))
    if not is_plain or (whole.squares / 16 > rest.squares)[varies].any():
        return None
    gap = (held.origin - rest.origin) + (held.offset - rest.offset)
    cross = plus_outer(gap, -held.weight / whole.weight * rest.weight, whole.cross - held.cross)
    cross[~varies], cross[:, ~varies] = 0.0, 0.0
    return rest._replace(cross=cross)


def fold_summaries(source: Source, count: int, diagonal: bool) -> list[Summary | None]:
    return source.fold(partial(_summarize_each, count, diagonal), _merge_each)


def _summarize_each(count: int, diagonal: bool, block: Block) -> list[Summary | None]:
    return [summarize(part, diagonal) if part.size else None for part in rows_by_fold(count, block)]


def _merge_each(a: list[Summary | None], b: list[Summary | None]) -> list[Summary | None]:
    return list(map(merge_summaries, a, b))
