"""Whether a fit works from its features' Gram matrix, and whether it can fit in memory."""

from scaleback.options import Options
from scaleback.rows.source import Source
from scaleback.rows.wide import is_wide
from scaleback.terms.features import Features


def goes_wide(table: Source, features: Features, options: Options) -> bool:
    penalised = bool(options.ridge or options.lasso)
    return penalised and is_wide(table, len(features.columns), features.width)
