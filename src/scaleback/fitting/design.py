"""The first pass: which rows and levels are in use, their summary, and the kind of target."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from scaleback.errors import ScalebackError
from scaleback.fitting.messages import column_names, out_of_range, too_many_gaps
from scaleback.fitting.target import Classes, Lost, classes_of, only_value
from scaleback.options import Options
from scaleback.phrases import listed
from scaleback.rows.block import Block, column_of, gather, select_columns
from scaleback.rows.devices import Floats, Indices, namespace
from scaleback.rows.folds import fold_of
from scaleback.rows.gaps import check_weights, filled, fills_of, find_gaps, without
from scaleback.rows.source import LocalSource, Source, pick
from scaleback.rows.summary import Summary, precision_of, summarize, summarize_around_gaps
from scaleback.solvers.standardized import Standardized
from scaleback.tables.dataset import Dataset
from scaleback.terms.column import Column
from scaleback.terms.features import Features, Term

SAMPLE_ROWS = 2000
"""Kept with a model, for its plots."""


@dataclass(eq=False, slots=True)
class Design:
    """Rows that are ready to fit."""

    features: Features
    unfilled: Source
    """Every row of the table, coded like `rows`, with its gaps."""
    rows: Source
    """The complete rows, as columns. A logistic target is 0 or 1."""
    standard: Standardized
    """The same rows as features, with their summary."""
    by_fold: list[Summary | None]
    counts: bool
    """Whether the weights, if any, are whole numbers."""
    missing: int
    weightless: int
    filled: int
    """Cells that took their column's mean."""
    classes: Classes | None
    sample: Block | None

    @property
    def summary(self) -> Summary:
        return self.standard.summary


class _Look(NamedTuple):
    """What the first pass learns from some rows."""

    by_fold: list[Summary | None]
    precision: Floats
    sample: list[Block]
    counts: bool = True
    missing: int = 0
    weightless: int = 0
    gaps: Any = 0
    """Per column, the gaps that cost a row."""
    filled: int = 0
    lost: Lost = Lost()

    def merge(self, other: "_Look") -> "_Look":
        return _Look(
            list(map(merge_summaries, self.by_fold, other.by_fold)),
            np.maximum(self.precision, other.precision),
            self.sample + other.sample,
            self.counts and other.counts,
            self.missing + other.missing,
            self.weightless + other.weightless,
            self.gaps + other.gaps,
            self.filled + other.filled,
            self.lost.merge(other.lost),
        )


def merge_summaries(a: Summary | None, b: Summary | None) -> Summary | None:
    return b if a is None else a if b is None else a.merge(b)


def prepare(dataset: Dataset, options: Options, alone: bool = True) -> Design:
    """With `alone` off, these rows are one batch of several, so the target is not judged."""
    raw, columns = dataset.source, dataset.columns
    folds = options.folds if "auto" in (options.ridge, options.lasso) else 1
    features = Features.of(columns, options.degree, options.intercept)
    if not features.terms:
        raise _no_features(dataset)
    if options.missing == "mean":
        features = with_fills(raw, features)
    wide = features.with_every_level() if features.categories else features
    look, summary = _first_pass(dataset, raw, wide, options, folds)
    dirty = bool(look.missing or look.weightless or look.filled)
    rows = complete_rows(raw, features) if dirty else raw

    if (only := only_value(dataset, summary, look.lost)) is not None:
        raise too_many_gaps(dataset, look.missing, look.gaps, only)
    classes = classes_of(dataset, options, rows, summary, look.lost) if alone else None
    if classes is not None and classes.codes != (0, 1):
        raw = raw.map(classes.relabel)
        look, summary = _first_pass(dataset, raw, wide, options, folds)
        rows = complete_rows(raw, features) if dirty else raw

    by_fold, sample = look.by_fold, None
    if look.sample:
        sample = look.sample[0] if len(look.sample) == 1 else gather(look.sample)
    if features.categories:
        features, kept, recode = _levels_in_use(wide, summary, options)
        if not features.terms:
            raise _no_features(dataset)
        summary = summary.select(kept)
        by_fold = [fold and fold.select(kept) for fold in by_fold]
        if recode is not None:
            raw, rows, sample = (
                raw.map(recode),
                rows.map(recode),
                sample and gather([recode(sample)]),
            )
    precision = look.precision
    if not features.are_columns:
        each = [precision[list(term.columns)].sum() for term in features.terms]
        precision = np.append(each, precision[-1])
    source = expanded(rows, features)
    if source is not dataset.source and _is_tiny(dataset.source, len(features.terms)):
        whole = source.sample(raw.count)  # made once, rather than on each pass
        assert whole is not None
        source = LocalSource([whole], raw.count)
    standard = Standardized.of(source, summary, precision, options.intercept)
    if options.degree > 1:
        standard.products = features.products
    tally = look.counts, look.missing, look.weightless, look.filled
    return Design(features, raw, rows, standard, by_fold, *tally, classes, sample)


def _is_tiny(source: Source, width: int) -> bool:
    local = isinstance(source, LocalSource) and source.threaded
    return local and source.count * width <= 1 << 17


def expanded(rows: Source, features: Features) -> Source:
    if features.are_columns:
        return rows
    return rows.map(features.expand, rows=features.rows_at_a_time)


def complete_rows(raw: Source, features: Features) -> Source:
    return raw.map(partial(_complete, fills_of([column.fill for column in features.columns])))


def _complete(fills: Floats | None, block: Block) -> Block:
    if fills is not None:
        block = filled(block, fills)
    return without(block, np.append(find_gaps(block).rows, check_weights(block)[0]))


def with_fills(raw: Source, features: Features) -> Features:
    """Each numeric column's mean, over the rows that filling makes usable."""
    usable = raw.map(partial(_fillable, [*features.categories, len(features.columns)]))
    summary = usable.try_fold(summarize_around_gaps, Summary.merge)
    if summary is None:
        return features
    known = np.broadcast_to(summary.weight > 0, len(summary.mean))
    columns = [
        column._replace(fill=mean if has and column.kind != "category" else None)
        for column, mean, has in zip(features.columns, summary.mean.tolist(), known, strict=False)
    ]
    return Features(tuple(columns), features.terms)


def _fillable(unfillable: list[int], block: Block) -> Block:
    gaps = find_gaps(block)
    lost = gaps.rows[np.isin(gaps.columns, unfillable)]
    return without(block, np.append(lost, check_weights(block)[0]))


def _first_pass(
    dataset: Dataset, raw: Source, features: Features, options: Options, folds: int
) -> tuple[_Look, Summary]:
    fills = None
    if options.missing == "mean":
        fills = fills_of([column.fill for column in features.columns])
    size = min(SAMPLE_ROWS, max(100, (1 << 16) // len(features.columns)))
    visit = partial(_look, features, fills, options.missing != "error", folds, size, raw.count)
    if not features.are_columns:
        raw = raw.map(_same, rows=features.rows_at_a_time)
    look = raw.try_fold(visit, _Look.merge)
    if look is not None and 2 * look.missing > dataset.source.count - look.weightless:
        raise too_many_gaps(dataset, look.missing, look.gaps)
    summary = look and reduce(merge_summaries, look.by_fold)
    if look is None or summary is None:
        cause = "Every weight is zero" if look is not None else "There are no data rows"
        raise ScalebackError(f"{cause}, so there is nothing to fit.")
    _check_range(dataset, features, summary)
    return look, summary


def _check_range(dataset: Dataset, features: Features, summary: Summary) -> None:
    if not summary.is_finite():
        names = [*features.names, column_names(dataset)[-1]]
        huge = [
            repr(names[j]) for j in np.flatnonzero(~np.isfinite(summary.mean + summary.squares))
        ]
        raise ScalebackError(
            f"Sums over {listed(huge)} pass float64's limit of 1.8e308. Use larger units, smaller "
            "weights or a lower --degree."
        )
    # Only weights can make the squares of a column that varies underflow.
    if (
        summary.weight != summary.rows
        and (summary.squares < 1e-290)[summary.low < summary.high].any()
    ):
        raise out_of_range()


def _same(block: Block) -> Block:
    return block


def _look(
    features: Features,
    fills: Floats | None,
    gaps_allowed: bool,
    folds: int,
    sample: int,
    count: int,
    block: Block,
) -> _Look:
    precision = precision_of(block)
    weightless, counts = check_weights(block)
    block = without(block, weightless)
    by_fold: list[Summary | None] = [None] * folds
    look = _Look(by_fold, precision, [], counts, weightless=len(weightless))
    if not block.size:
        return look
    # Most blocks have no gaps, and their summary proves it. Only a category's gap would not show.
    if fills is None and not _has_gaps(block, features.categories):
        by_fold = _by_fold(features, folds, block)
        if all(summary is None or summary.is_finite() for summary in by_fold):
            return _Look(by_fold, precision, pick(sample, count, block), counts, 0, len(weightless))
    gaps = find_gaps(block, gaps_allowed)
    fatal = np.ones(len(gaps.rows), dtype=bool)
    if fills is not None:
        block, fatal = filled(block, fills), np.isnan(np.append(fills, np.nan))[gaps.columns]
    complete = without(block, gaps.rows[fatal])
    look = look._replace(
        missing=block.size - complete.size,
        gaps=np.bincount(gaps.columns[fatal], minlength=block.width + 1),
        filled=int(np.count_nonzero(~np.isin(gaps.rows, gaps.rows[fatal]))),
        lost=Lost.of(block, gaps.rows[fatal]),
    )
    if not complete.size:
        return look
    return look._replace(
        by_fold=_by_fold(features, folds, complete), sample=pick(sample, count, complete)
    )


def _has_gaps(block: Block, columns: list[int]) -> bool:
    xp = namespace(block.example)
    return any(bool(xp.any(xp.isnan(column_of(block.x, j)))) for j in columns)


def _by_fold(features: Features, folds: int, block: Block) -> list[Summary | None]:
    if folds == 1:
        return [summarize(features.expand(block))]
    homes = fold_of(block.rows, folds)
    members = (block.take(np.flatnonzero(homes == fold)) for fold in range(folds))
    return [summarize(features.expand(rows)) if rows.size else None for rows in members]


def _levels_in_use(
    wide: Features, summary: Summary, options: Options
) -> tuple[Features, list[int], Callable[[Block], Block] | None]:
    """Features without baselines or unused levels, their places in `wide`, and new level codes."""
    place = {term: index for index, term in enumerate(wide.terms)}
    columns: list[Column] = list(wide.columns)
    used: dict[int, list[int]] = {}
    for j in wide.categories:
        levels = columns[j].levels
        used[j] = [k for k in range(len(levels)) if summary.high[place[Term((j,), k)]] > 0]
        columns[j] = columns[j]._replace(levels=tuple(levels[k] for k in used[j]))
    features = Features.of(columns, options.degree, options.intercept)
    kept = [
        place[term if term.level is None else Term(term.columns, used[term.columns[0]][term.level])]
        for term in features.terms
    ]
    tables = {}
    for j, codes in used.items():
        if len(codes) < len(wide.columns[j].levels):
            tables[j] = np.full(len(wide.columns[j].levels) + 1, np.nan)
            tables[j][codes] = np.arange(len(codes))
    return features, [*kept, len(wide.terms)], partial(_recode, tables) if tables else None


def _recode(tables: dict[int, Floats], block: Block) -> Block:
    parts, first = [], 0
    for j, table in tables.items():
        codes = column_of(block.x, j)
        at: Indices = np.where(np.isnan(codes), -1, codes).astype(np.intp)
        parts += [*select_columns(block.x, range(first, j)), table[at]]
        first = j + 1
    return block._replace(x=(*parts, *select_columns(block.x, range(first, block.width))))


def _no_features(dataset: Dataset) -> ScalebackError:
    reasons = [f"{name!r} ({reason})" for name, reason in dataset.ignored.items()]
    left_out = f" Left out: {listed(reasons)}." if reasons else ""
    return ScalebackError(
        f"There is no feature to fit on.{left_out} A fit needs a target and at least one column "
        "that varies; name it with --features or --categorical."
    )
