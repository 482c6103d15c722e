"""`scaleback.fit_scaling`: centres and spreads, with no model."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from scaleback.errors import ScalebackError
from scaleback.fitting.messages import column_names, naming_cells, warn_of_totals
from scaleback.fitting.screening.rows import screen
from scaleback.fitting.screening.suspects import name_findings
from scaleback.model.model import Suspect
from scaleback.model.scaling import Scaling
from scaleback.options import READING, Options
from scaleback.rows.block import Block, column_of
from scaleback.rows.devices import Floats, as_float64, namespace
from scaleback.rows.gaps import check_weights, find_gaps, without, without_numbered
from scaleback.rows.source import Source
from scaleback.rows.summary import Summary, precision_of, summarize_around_gaps
from scaleback.solvers.affine import CENTRING, center_and_spread, is_constant
from scaleback.tables.dataset import Dataset, Schema
from scaleback.tables.inputs import open_dataset
from scaleback.terms.features import Features

_COLUMNS = ("target", "features", "ignore", "categorical", "weights")
_KEYWORDS = (*_COLUMNS, *READING, "scale", "ddof", "intercept", "outliers", "cluster")


class Moments(NamedTuple):
    """All that a scaling needs of some rows, but for quartiles."""

    summary: Summary
    precision: Floats
    counts: bool

    def merge(self, other: "Moments") -> "Moments":
        precision = np.maximum(self.precision, other.precision)
        return Moments(self.summary.merge(other.summary), precision, self.counts and other.counts)


def fit_scaling(data: Any, **keywords: Any) -> Scaling:
    """The centre and spread of each numeric column. Each leaves out its own gaps.

    >>> fit_scaling([[1.0], [2.0], [6.0]], scale="mean").transform([[8.0]]).tolist()
    [[1.0]]
    """
    options = Options.among(_KEYWORDS, keywords)
    with open_dataset(data, None, options, target=False) as dataset:
        warn_of_totals(dataset.skipped_rows, stacklevel=2)
        return scale_dataset(dataset, options)[0]


def scale_dataset(
    dataset: Dataset, options: Options, skip_binary: bool = False
) -> tuple[Scaling, list[Suspect]]:
    """The scaling, and any suspects. With `skip_binary` it leaves 0/1 columns out."""
    rows, moments = dataset.source.map(_weighing), moments_of(dataset)
    suspects: list[Suspect] = []
    if options.outliers != "off":
        names, features = column_names(dataset), Features.of(dataset.columns)
        findings, _ = screen(rows, features, moments.summary, moments.precision, names, False)
        suspects = name_findings(dataset, findings)
        if suspects and options.outliers == "drop":
            rows = rows.map(partial(without_numbered, np.array([found.row for found in findings])))
            moments = moments_of(replace(dataset, source=rows))
    schema = Schema(
        dataset.columns, dataset.named, dataset.layout, None, tuple(options.missing_value)
    )
    scaling = scaling_from(moments, schema, options, rows)
    if skip_binary:
        scaling = _without_binary(scaling, rows, moments.summary)
    return scaling, suspects


def moments_of(dataset: Dataset) -> Moments:
    with naming_cells(dataset):
        moments = dataset.source.try_fold(_moments, Moments.merge)
    if moments is None:
        raise ScalebackError(
            "There are no rows to scale by: none was read, or every weight is zero."
        )
    return moments


def _weighing(block: Block) -> Block:
    return without(block, check_weights(block)[0])


def _moments(block: Block) -> Moments | None:
    weightless, counts = check_weights(block)
    block = without(block, weightless)
    if not block.size:
        return None
    summary = summarize_around_gaps(block)
    if not summary.is_finite():
        find_gaps(block)
        raise ScalebackError("Sums over a column pass float64's limit. Use larger units.")
    return Moments(summary, precision_of(block), counts)


def scaling_from(moments: Moments, schema: Schema, options: Options, rows: Source) -> Scaling:
    """Only `robust` needs the `rows`."""
    summary, method = moments.summary, options.scale
    empty = summary.low > summary.high
    summary = summary._replace(
        low=np.where(empty, 0.0, summary.low), high=np.where(empty, 0.0, summary.high)
    )
    constant = is_constant(summary, moments.precision)
    center, spread = center_and_spread(options, summary, constant, moments.counts, rows)
    if not options.intercept or method not in CENTRING:
        return Scaling(method, schema, center, spread)
    jitter = np.maximum(summary.high - center, center - summary.low) * constant
    return Scaling(method, schema, center, spread, jitter if jitter.any() else None)


def _without_binary(scaling: Scaling, rows: Source, summary: Summary) -> Scaling:
    maybe = np.flatnonzero((summary.low == 0) & (summary.high == 1))
    if not len(maybe):
        return scaling
    binary = maybe[rows.total(partial(_fractions_in, maybe.tolist())) == 0]
    kept = np.setdiff1d(np.arange(len(summary.low)), binary)
    schema = replace(scaling.schema, columns=tuple(scaling.schema.columns[j] for j in kept))
    jitter = None if scaling.jitter is None else scaling.jitter[kept]
    return Scaling(scaling.method, schema, scaling.center[kept], scaling.spread[kept], jitter)


def _fractions_in(columns: list[int], block: Block) -> Floats:
    xp, cells = namespace(block.example), (as_float64(column_of(block.x, j)) for j in columns)
    return np.array([float(xp.count_nonzero((values > 0) & (values < 1))) for values in cells])
